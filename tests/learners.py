"""A learner without a run or data around it."""

from staer_datasets import Split
from staer_neuro import Recipe
from staer_neuro.learning import machine
from staer_neuro.learning.learner import Learner
from staer_neuro.learning.method import Batch, Course
from staer_neuro.methods import method_named
from staer_neuro.networks.architectures import graph_for
from staer_neuro.recipe import Resolved


def new_learner(on=None, **settings):
    """What the data would decide is left neutral: one epoch, no scaling, no augmentation.

    `on` is a device that a recipe can't name.
    """
    asked = Recipe.load(**{"device": "cpu", "precision": "fp32"} | settings)
    method = method_named(asked.method)
    neutral = {"steps": 1, "epochs": 1, "mean": [0], "std": [255], "deploy": []}
    neutral |= {"selection": method.default_selection, "replay_batch_size": asked.batch_size}
    recipe = Recipe.load(**neutral | asked.stated())
    graph = graph_for(recipe, (1, 8, 8), recipe.seed)
    recipe = machine.choose(recipe, graph, samples=1)
    resolved = Resolved.of(recipe)
    return Learner(resolved.model_copy(update={"device": on}) if on else resolved, graph, method)


def batch_of(samples, targets, rng, task, notes=None):
    """The only batch of a task."""
    course = Course(Split.of(samples, targets), targets, 0, 1)
    return Batch(samples, targets, rng, True, task, notes or {}, course=course)
