"""Our own training loop, set down in the middle of a run."""

import numpy as np
import torch

from staer_datasets import Split
from staer_neuro.learning import machine
from staer_neuro.learning.learner import Learner, learn_task
from staer_neuro.learning.method import Course
from staer_neuro.methods import Batch, method_named
from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.runtime import full_fp32, repeatable
from staer_neuro.recipe import Recipe, Resolved

CLASSES = list("0123456789")
# At this point of a stream, a reservoir of 200 admits samples at its mean rate over all of MNIST.
OFFERED = 10_000


def finished(device):
    if device != "cpu":
        torch.cuda.synchronize(device)


def new_learner(shape=(1, 28, 28), **settings):
    defaults = {"steps": 2, "augment.shift": 2, "augment.rotate": 10, "augment.zoom": 0.1}
    asked = Recipe.load(**defaults | settings)
    method = method_named(asked.method)
    from_data = {"epochs": 1, "mean": [0], "std": [255], "replay_batch_size": asked.batch_size}
    from_data |= {"selection": method.default_selection, "deploy": []}
    recipe = Recipe.load(**from_data | asked.stated())
    graph = graph_for(recipe, shape, recipe.seed)
    recipe = machine.choose(recipe, graph, samples=60_000)
    machine.keep_freed_memory()
    learner = Learner(Resolved.of(recipe), graph, method)
    learner.begin_task(len(CLASSES))
    return learner


def variants(device):
    """Our contenders, with the settings of each."""
    fp32 = {"precision": "fp32"}
    found = {"ours, bf16": {"precision": "bf16"}} if machine.has_bf16(device) else {}
    found["ours, fp32"] = fp32
    if device == "cpu":
        found["fp32, torch's convolutions"] = fp32 | {"torch_convolves": True}
        found["fp32, no compiler"] = fp32 | {"compiled": False}
    else:
        for name, settings in list(found.items()):
            found[f"{name}, no Triton"] = settings | {"compiled": False}
    return found


def steps_of(learner, samples, targets):
    """Each call is a whole step: replay, augmenting, loss, optimiser, traces and the average."""
    method, rng = learner.method, np.random.default_rng(0)
    some = rng.permutation(len(samples))[:20]
    course = Course(Split.of(samples, targets), targets, 0, 1)
    method.remember(Batch(samples[some], targets[some], rng, True, 1, course=course))
    slots = np.arange(method.memory.capacity)
    method.memory.replace({k: v[slots % 20] for k, v in method.memory.draw(20, rng).items()})
    stored = rng.integers(len(samples), size=len(slots))
    method.memory["samples"][:], method.memory["targets"][:] = samples[stored], targets[stored]
    method.memory.count(np.arange(OFFERED * len(slots) // 200) % 10, 10)
    rows = np.arange(20_000) % len(samples)
    steps = learn_task(learner, Split.of(samples, targets.astype(str)).select(rows), CLASSES)

    def step():
        with full_fp32(), repeatable():  # as in `train`
            next(steps)  # which waits for the step before, so a GPU can't fall further behind

    return step
