"""Why the last step's weights swing: JOINT under the thesis's protocol, on a validation split.

    python -m benchmarks.last_step --data mnist

Each run is scored at five points of its last 80 steps, with BN's running statistics and with
statistics estimated anew for the weights as they stand.
"""

import argparse
import copy
import json
import math
from pathlib import Path

import numpy as np

from staer_datasets import load_dataset
from staer_datasets.tasks import make_tasks
from staer_neuro.learning import machine
from staer_neuro.learning.learner import Learner, learn_task, steps_in_task
from staer_neuro.methods import method_named
from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.build import estimate_norms, latents_of
from staer_neuro.recipe import Recipe, Resolved
from staer_neuro.runs.planning import resolve_for

THESIS = Path(__file__).parents[1] / "recipes" / "thesis-mnist.toml"
REDUCED = {"method": "joint", "width": 16, "validation": 0.1, "test_limit": 100}
VARIANTS = ("thesis", "annealed", "identity")


def accuracy(network, split, classes):
    logits = latents_of(network, split.read()).mean(axis=1) @ network.head.detach().numpy().T
    return round(100 * float(np.mean(logits.argmax(axis=1) == split.targets(classes))), 2)


def last_scores(data, variant, seed, limit):
    init = "identity" if variant == "identity" else "plain"
    recipe = Recipe.load(THESIS, **REDUCED, seed=seed, limit=limit, init=init, device="cpu")
    dataset = load_dataset(data, recipe)
    train, classes = dataset.train, dataset.train.classes
    filled = resolve_for(recipe, dataset, make_tasks(dataset, recipe))
    graph = graph_for(filled, (1, 28, 28), seed)
    recipe = Resolved.of(machine.choose(filled, graph, len(train)))
    learner = Learner(recipe, graph, method_named(recipe.method))
    steps, scores = steps_in_task(recipe, len(train)), {"running": [], "estimated": []}
    for done, _ in enumerate(learn_task(learner, train, classes), 1):
        if variant == "annealed":  # at each step: stepped by epoch, one epoch has a constant rate
            share = (1 + math.cos(math.pi * done / steps)) / 2
            learner.optimiser.param_groups[0]["lr"] = share * recipe.learning_rate
        if steps - done in range(0, 100, 20):
            network = copy.deepcopy(learner.network)
            scores["running"].append(accuracy(network, dataset.test, classes))
            estimate_norms(network, train.spread(500).read(), np.random.default_rng(seed))
            scores["estimated"].append(accuracy(network, dataset.test, classes))
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="mnist", help="MNIST's name or folder")
    parser.add_argument("--limit", type=int, default=1200, help="training images of each class")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    machine.keep_freed_memory()
    for variant in options.variants:
        for seed in options.seeds:
            scores = last_scores(options.data, variant, seed, options.limit)
            row = {"variant": variant, "seed": seed, "limit": options.limit, **scores}
            print(json.dumps(row), flush=True)
