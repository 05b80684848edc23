"""Whole runs, from the data to the report, and where their time goes."""

import tempfile
import time
from collections import Counter

import staer_neuro as staer
from staer_neuro import training

from .trained import SETTINGS

RUNS = {"A short run at width 32": {"width": 32, **SETTINGS}, "A run with the defaults": {}}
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
    for title, settings in RUNS.items():
        with tempfile.TemporaryDirectory() as run:
            _, seconds = timed_run(options.data, run, device=options.device, **settings)
        whole = seconds.total()
        print(f"\n{title}: {whole:.0f} s\n| | s | share |\n|---|---|---|")
        for stage, spent in seconds.items():
            print(f"| {stage} | {spent:.1f} | {spent / whole:.0%} |", flush=True)
