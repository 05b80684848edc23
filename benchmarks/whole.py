"""A whole run at width 32, from the data to the report, and where its time goes."""

import tempfile
import time
from collections import Counter

import staer_neuro as staer
from staer_neuro import training

from .trained import SETTINGS

STAGES = {"_learn": "training", "_deploy": "exporting and scoring", "write_report": "the report"}


def timed_run(data, run, **settings):
    """The metrics, and the seconds of each stage."""
    seconds, originals = Counter(), {name: getattr(training, name) for name in STAGES}

    def timed(name):
        def call(*arguments):
            started = time.perf_counter()
            originals[name](*arguments)
            seconds[STAGES[name]] += time.perf_counter() - started

        return call

    vars(training).update({name: timed(name) for name in STAGES})
    started = time.perf_counter()
    metrics = staer.train(data, run, **settings)
    seconds["loading and planning"] = time.perf_counter() - started - seconds.total()
    vars(training).update(originals)
    return metrics, seconds


def main(options):
    with tempfile.TemporaryDirectory() as run:
        _, seconds = timed_run(options.data, run, width=32, device=options.device, **SETTINGS)
    whole = seconds.total()
    print(f"\nA whole run: {whole:.0f} s\n| | s | share |\n|---|---|---|")
    for stage, spent in seconds.items():
        print(f"| {stage} | {spent:.1f} | {spent / whole:.0%} |")
