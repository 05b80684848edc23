"""One run of a sweep, in a process of its own.

Its task comes from the sweep, on standard input. Its last line of output is its peak memory.
"""

import json
import pickle
import sys

from staer_datasets import Dataset
from staer_hardware.watch import peak_memory_mb

from ..runs.failures import explanation
from ..runs.origins import load_for
from ..runs.pipeline import train_on
from ..runs.store import Run

if __name__ == "__main__":
    data, folder, recipe, origin = pickle.load(sys.stdin.buffer)
    try:
        Run(folder).check_usable()
        dataset = data if isinstance(data, Dataset) else load_for(data, recipe, origin)
        train_on(dataset, folder, recipe, origin)
    except Exception as error:
        if (message := explanation(error)) is None:
            raise
        sys.exit(message)
    print(f"\n{json.dumps(peak_memory_mb())}")
