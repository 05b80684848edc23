"""`learn` with no settings, on a few recordings each of two new classes.

    python -m benchmarks.few_samples RUN nmnist.npz

Each draw is learnt in a copy of the run, and scored on the file's test split, on `integer`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import staer_neuro as staer

NEW_CLASSES = (6, 7)


def scores_after_learning(run, data, count, draw):
    with np.load(data) as arrays:
        samples, labels = arrays["x_train"], arrays["y_train"]
    rng = np.random.default_rng([count, draw])
    rows = np.concatenate(
        [rng.choice(np.flatnonzero(labels == new), count, replace=False) for new in NEW_CLASSES]
    )
    with tempfile.TemporaryDirectory() as copy:
        metrics = staer.learn(run, (samples[rows], labels[rows]), out=copy)
        bundle = Path(copy, "bundles", f"task-{len(metrics['tasks']):02}")
        scores = staer.evaluate(bundle, data, "integer")
    per_class = {label: round(accuracy, 2) for label, accuracy in scores.per_class.items()}
    return {"accuracy": round(scores.accuracy, 2), "per_class": per_class}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="one that has learnt the digits 0 to 5")
    parser.add_argument("data", help="an .npz with a test split and every digit")
    parser.add_argument("--counts", nargs="+", type=int, default=[5, 20], help="of each new class")
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    limit = staer.Recipe.load(Path(options.run, "recipe.toml")).limit
    for count in options.counts:
        for draw in range(options.draws):
            scores = scores_after_learning(options.run, options.data, count, draw)
            print(json.dumps({"limit": limit, "count": count, "draw": draw, **scores}), flush=True)
