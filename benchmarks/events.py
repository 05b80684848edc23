"""The `speck` runtime one event at a time, on one core, beside the time that the recordings last.

python -m benchmarks.events BUNDLE RECORDINGS
"""

import argparse
import time

import numpy as np

import staer_neuro as staer
from staer_hardware.evaluate import load_test_split

ROUNDS = 5


def seconds_to_play(runtime, events):
    started = time.perf_counter()
    runtime.run_events(events)
    return time.perf_counter() - started


def main(options):
    bundle = staer.open_bundle(options.bundle)
    runtime = staer.load_runtime(bundle, "speck")
    samples, lengths = zip(*load_test_split(bundle, options.data).raw_events(), strict=True)
    runtime.run_events(samples[0])  # which compiles it
    taken = np.array([[seconds_to_play(runtime, each) for each in samples] for _ in range(ROUNDS)])
    ratios = sum(lengths) / taken.sum(axis=1)
    print(
        f"{len(samples)} recordings of {1000 * np.mean(lengths):.0f} ms and "
        f"{np.mean([len(each) for each in samples]):,.0f} events take {1000 * taken.mean():.2f} ms "
        f"each: {sum(lengths) / taken.mean(axis=0).sum():.1f}× as fast as they play "
        f"({ratios.min():.1f}–{ratios.max():.1f}), and the slowest one "
        f"{(lengths / taken.mean(axis=0)).min():.1f}×."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", help="one with model.speck.nir")
    parser.add_argument("data", help="a folder of raw recordings")
    main(parser.parse_args())
