"""What each selection leaves in the memory, judged by a classifier that has no part in it.

    python -m benchmarks.memories DATA

The selection needs no network, so none is trained. A fifth of the training data is held out.
"""

import argparse
import json

import numpy as np
from sklearn.model_selection import KFold, cross_val_score
from sklearn.svm import SVC

from staer_datasets import load_dataset
from staer_datasets.tasks import make_tasks
from staer_neuro.learning.method import Course
from staer_neuro.methods import Batch
from staer_neuro.recipe import Recipe

from .ours import new_learner

VARIANTS = {
    "reservoir": {},
    "equal": {"selection": "influence", "influence.new_weight": "equal"},
    "authors": {"selection": "influence", "influence.new_weight": "authors"},
}
BUFFER, BATCH = 300, 32


def remembered(tasks, classes, seed, settings):
    learner = new_learner(method="er", width=1, buffer=BUFFER, device="cpu", **settings)
    rng = np.random.default_rng(seed)
    for number, task in enumerate(tasks, 1):
        for positions in np.array_split(rng.permutation(len(task.train)), len(task.train) // BATCH):
            part = task.train.select(positions)
            course = Course(part, targets := part.targets(classes), 0, 1)
            learner.method.remember(Batch(part.read(), targets, rng, True, number, course=course))
    return learner.method.memory


def judged(memory, held_out, classes):
    stored, targets = memory["samples"].reshape(len(memory), -1), memory["targets"]
    fitted, folds = SVC(C=10).fit(stored, targets), KFold(10, shuffle=True, random_state=0)
    teaches = fitted.score(held_out.read().reshape(len(held_out), -1), held_out.targets(classes))
    agrees = cross_val_score(SVC(C=10), stored, targets, cv=folds).mean()
    return {"held_out": round(100 * teaches, 2), "within": round(100 * agrees, 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set of ten classes, by name or path")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    recipe = Recipe.load(limit=1000, test_limit=200, validation=0.2, classes_per_task=2)
    dataset = load_dataset(options.data, recipe)
    tasks, classes = make_tasks(dataset, recipe), dataset.train.classes
    for variant, settings in VARIANTS.items():
        for seed in options.seeds:
            scores = judged(remembered(tasks, classes, seed, settings), dataset.test, classes)
            print(json.dumps({"variant": variant, "seed": seed, **scores}), flush=True)
