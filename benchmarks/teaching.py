"""`staer teach` and `staer learn` as whole commands, on the same recordings and one core.

    python -m benchmarks.teaching RUN nmnist.npz DEVICE/bin/python

The last is a Python with the base install alone, which `teach` is run in. Linux only.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from .few_samples import drawn, new_labels

# A child's peak starts at the size of its parent, so a small one starts it.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measured(python, *arguments, folder):
    """Seconds and peak MB."""
    command = [python, "-m", "staer_neuro", *arguments, "--data", "new.npz", "--out", "out"]
    started = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-Sc", _MEASURE, *command], cwd=folder)
    return time.perf_counter() - started, float(peak)


def in_turn(commands, samples, rounds):
    found = {name: [] for name in commands}
    for name in list(commands) * rounds:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(Path(folder, "new.npz"), x=samples[0], y=samples[1])
            found[name].append(measured(*commands[name], folder=folder))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=os.path.abspath, help="one that has learnt some of the digits")
    parser.add_argument("data", help="an .npz with every digit")
    parser.add_argument("python", type=os.path.abspath)
    parser.add_argument("--count", type=int, default=5, help="of each new class")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    has_torch = "import importlib.util as u; print(bool(u.find_spec('torch')), end='')"
    if subprocess.check_output([options.python, "-c", has_torch]) != b"False":
        parser.error(f"{options.python} has torch")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    arrays = dict(np.load(options.data))
    new = new_labels(options.run, arrays)
    commands = {
        "teach": (options.python, "teach", options.run),
        "learn": (sys.executable, "learn", options.run),
    }
    samples = drawn(arrays, new, options.count, 0)
    print(f"{len(samples[1])} recordings\n| | seconds | range | peak MB |\n|---|---|---|---|")
    for name, rounds in in_turn(commands, samples, options.rounds).items():
        seconds, peaks = zip(*rounds, strict=True)
        print(
            f"| {name} | {statistics.median(seconds):.2f} | "
            f"{min(seconds):.2f}–{max(seconds):.2f} | {max(peaks):.0f} |"
        )
