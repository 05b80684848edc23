"""A whole run at width 32, from the data to the report, and where its time goes."""

import tempfile
import time
from collections import Counter

import staer_neuro as staer
from staer_neuro.runs import pipeline

from .trained import SETTINGS

STAGES = {"_learn": "training", "_deploy": "exporting and scoring", "write_report": "the report"}


def main(options):
    seconds, originals = Counter(), {name: getattr(pipeline, name) for name in STAGES}

    def timed(name):
        def call(*arguments):
            started = time.perf_counter()
            originals[name](*arguments)
            seconds[STAGES[name]] += time.perf_counter() - started

        return call

    vars(pipeline).update({name: timed(name) for name in STAGES})
    with tempfile.TemporaryDirectory() as run:
        started = time.perf_counter()
        staer.train(options.data, run, width=32, device=options.device, **SETTINGS)
        whole = time.perf_counter() - started
    vars(pipeline).update(originals)
    seconds["loading and planning"] = whole - seconds.total()
    print(f"\nA whole run: {whole:.0f} s\n| | s | share |\n|---|---|---|")
    for stage, spent in seconds.items():
        print(f"| {stage} | {spent:.1f} | {spent / whole:.0%} |")
