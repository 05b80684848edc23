"""One run of a sweep, in a process of its own. Its task comes from the sweep, on standard input."""

import pickle
import sys

from staer_datasets import Dataset

from ..runs.failures import explanation
from ..runs.pipeline import train, train_on

if __name__ == "__main__":
    data, folder, recipe = pickle.load(sys.stdin.buffer)
    try:
        (train_on if isinstance(data, Dataset) else train)(data, folder, recipe)
    except Exception as error:
        if (message := explanation(error)) is None:
            raise
        sys.exit(message)
