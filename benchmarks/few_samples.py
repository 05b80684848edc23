"""`teach` and `learn`, with no settings, on the same few recordings of each digit that is new.

    python -m benchmarks.few_samples RUN nmnist.npz

Each draw is scored on the file's test split, on `integer`. The first line is the run as it is.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import staer_neuro as staer


def new_labels(run, arrays):
    known = {label for task in staer.inspect(run)["tasks"] for label in task}
    return [label for label in np.unique(arrays["y_train"]) if str(label) not in known]


def drawn(arrays, new, count, draw):
    rng, labels = np.random.default_rng([count, draw]), arrays["y_train"]
    rows = [rng.choice(np.flatnonzero(labels == label), count, replace=False) for label in new]
    return arrays["x_train"][np.concatenate(rows)], labels[np.concatenate(rows)]


def scores(bundle, arrays, new):
    """Percentages. Before teaching, the new digits are the ones that should be unknown."""
    truth = arrays["y_test"].astype(str)
    is_new = np.isin(arrays["y_test"], new)
    found = staer.predict(bundle, arrays["x_test"], "integer", unknown=True)
    hits = np.array([each.nearest or each.label for each in found]) == truth
    alarms = np.array([each.nearest is not None for each in found])
    shares = {
        "accuracy": hits.mean(),
        "old": hits[~is_new].mean(),
        "new": hits[is_new].mean(),
        "old_called_unknown": alarms[~is_new].mean(),
        "new_called_unknown": alarms[is_new].mean(),
        "auroc": roc_auc_score(is_new, [each.novelty for each in found]),
    }
    return {key: round(100 * float(share), 2) for key, share in shares.items()}


def after_teach(run, samples, out):
    taught = staer.teach(run, samples, out)
    return {"left_out": round(taught.accuracy, 2), "confused": len(taught.confused)}


def after_learn(run, samples, out):
    staer.learn(run, samples, out=out)
    return {}


COMMANDS = {"teach": after_teach, "learn": after_learn}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="one that has learnt some of the digits")
    parser.add_argument("data", help="an .npz with a test split and every digit")
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--counts", nargs="+", type=int, default=[5, 20], help="of each new class")
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    arrays = dict(np.load(options.data))
    new = new_labels(options.run, arrays)
    print(json.dumps({"command": None, **scores(options.run, arrays, new)}), flush=True)
    for command in options.commands:
        for count, draw in ((c, d) for c in options.counts for d in range(options.draws)):
            with tempfile.TemporaryDirectory() as folder:
                out = Path(folder, "out")
                said = COMMANDS[command](options.run, drawn(arrays, new, count, draw), out)
                row = {"command": command, "count": count, "draw": draw, **said}
                print(json.dumps(row | scores(out, arrays, new)), flush=True)
