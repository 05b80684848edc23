"""Our own training loop, set down in the middle of a run on random samples."""

import numpy as np
import torch

from staer_datasets import Split
from staer_neuro.learning import machine
from staer_neuro.learning.learner import Learner
from staer_neuro.learning.loop import learn_task
from staer_neuro.methods import Batch, method_named
from staer_neuro.networks.build import graph_for
from staer_neuro.recipe import Recipe, Resolved

CLASSES = list("0123456789")
# At this point of a stream, a reservoir of 200 admits samples at its mean rate over all of MNIST.
OFFERED = 10_000


def random_images(count, shape=(1, 28, 28)):
    return np.random.default_rng(0).integers(0, 256, (count, 1, *shape), np.uint8)


def finished(device):
    if device != "cpu":
        torch.cuda.synchronize()


def new_learner(shape=(1, 28, 28), **settings):
    defaults = {"steps": 2, "augment.shift": 2, "augment.rotate": 10, "augment.zoom": 0.1}
    asked = Recipe.load(**defaults | settings)
    method = method_named(asked.method)
    from_data = {"epochs": 1, "mean": [0], "std": [255], "replay_batch_size": asked.batch_size}
    from_data |= {"selection": method.default_selection, "deploy": []}
    recipe = machine.choose(Recipe.load(**from_data | asked.stated()), 28 * 28, samples=60_000)
    machine.keep_freed_memory()
    learner = Learner(Resolved.of(recipe), graph_for(recipe, shape, recipe.seed), method)
    learner.begin_task(len(CLASSES))
    return learner


def training_step(shape=(1, 28, 28), **settings):
    """A whole step: replay, augmenting, the loss, the optimiser, traces and the average."""
    learner, samples = new_learner(shape, **settings), random_images(500, shape)
    method, rng = learner.method, np.random.default_rng(0)
    method.remember(Batch(samples[:10], np.arange(10), rng, True, 1))
    slots = np.arange(method.memory.capacity)
    method.memory.replace({k: v[slots % 10] for k, v in method.memory.draw(10, rng).items()})
    method.memory["samples"][:] = samples[slots % len(samples)]
    method.memory.count(np.arange(OFFERED * len(slots) // 200) % 10, 10)
    rows = np.arange(20_000)
    train = Split.of(samples, np.resize(CLASSES, len(samples))).select(rows % len(samples))
    steps = learn_task(learner, train, CLASSES)
    return lambda: (next(steps), finished(learner.recipe.device))
