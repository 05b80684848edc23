"""What `train` and `learn` both settle before any work."""

from typing import Any

from staer_datasets import Dataset
from staer_datasets.tasks import Task
from staer_hardware.lava.environment import lava_python
from staer_hardware.lava.settings import LavaSettings
from staer_hardware.runtimes import SIMULATORS
from staer_hardware.targets.lowering import lower

from ..networks.build import untrained_graph
from ..recipe import FREE_ON_RESUME, Recipe
from .store import Stage

CHOSEN_ONCE = ("kernel", "compiled", "precision")


def new_stage(dataset: Dataset, tasks: list[Task], stated: dict[str, Any]) -> Stage:
    labels = {label for task in tasks for label in task.labels}
    return Stage(
        data=dataset.name,
        fingerprint=dataset.fingerprint(),
        scored_on=dataset.scored_on,
        scored_as={label: kind for label, kind in dataset.scored_as.items() if label in labels},
        clipped=dataset.clipped,
        tasks=[task.labels for task in tasks],
        domains=[task.domain for task in tasks],
        settings=stated,
    )


def with_free_settings(recipe: Recipe, stated: dict[str, Any]) -> Recipe:
    keys = (*FREE_ON_RESUME, "deploy")
    return Recipe.load(recipe, **{k: v for k, v in stated.items() if k in keys and v != "auto"})


def check_deployable(recipe: Recipe) -> None:
    """What can't be deployed is refused now, and not after the first task."""
    lower(untrained_graph(Recipe.load(recipe, mean=[0], std=[255]), (1, 8, 8)), recipe.deploy or ())
    if set(recipe.deploy or ()) & set(SIMULATORS):
        lava_python(LavaSettings.from_environment())
    if recipe.tensorboard:
        import tensorboard  # noqa: F401


def changed_settings(before: Recipe, after: Recipe, stated: set[str]) -> str:
    """Only settings that were stated, now or then, are compared: a default may have changed."""
    now, then = after.flat(), before.flat()
    if set(now["deploy"]) <= set(then["deploy"]):  # a runtime that fails can be given up
        now["deploy"] = then["deploy"]
    return "; ".join(
        f"`{key}` was {then[key]!r} and is now {now[key]!r}"
        for key in sorted(stated - {*FREE_ON_RESUME})
        if now[key] != then[key] and not (key in CHOSEN_ONCE and now[key] in ("auto", None))
    )
