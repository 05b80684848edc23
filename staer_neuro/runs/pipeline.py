"""Starting, resuming and extending runs."""

import os
from typing import Any

from staer_datasets import Dataset, load_dataset
from staer_datasets.load import Source
from staer_datasets.settings import DataSettings, PreparationSettings
from staer_datasets.tasks import Task, make_tasks
from staer_export.neurons import check_neuron
from staer_hardware.lava.environment import lava_python
from staer_hardware.lava.settings import LavaSettings
from staer_hardware.runtimes import SIMULATORS

from .. import defaults, machine
from ..errors import RecipeError, RunError, TrainingDiverged
from ..methods import method_named
from ..networks.lowering import exported_neuron
from ..recipe import FREE_ON_RESUME, NetworkSettings, Recipe
from .stages import learn_stage
from .store import Plan, Run, Stage, locked

_CHOSEN_ONCE = ("kernel", "compiled", "precision")
# The checkpoint and the memory were made with these.
_FIXED_BY_TRAIN = {
    *NetworkSettings.model_fields,
    *PreparationSettings.model_fields,
    *_CHOSEN_ONCE,
    *("method", "buffer", "seed"),
} - {"stride"}


def train(
    data: Source,
    out: str | os.PathLike[str],
    recipe: Recipe | str | os.PathLike[str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Learn `data` task by task in the folder `out`, and return its `metrics.json`.

    `settings` override the recipe. The same call again resumes, or does nothing if it is done.
    """
    asked = Recipe.load(recipe, **settings)
    method_named(asked.method)
    Run(out).check_usable()
    _check_deployable(asked)
    return train_on(load_for(data, asked), out, asked)


def load_for(data: Source, recipe: Recipe) -> Dataset:
    return load_dataset(data, recipe, steps=defaults.steps_for(recipe, are_images=False))


def resolve_for(asked: Recipe, dataset: Dataset, tasks: list[Task]) -> Recipe:
    """Every default filled in, but those that depend on the machine."""
    selection = asked.selection or method_named(asked.method).default_selection
    return Recipe.load(defaults.resolve(asked, dataset, tasks), selection=selection)


def train_on(dataset: Dataset, out: str | os.PathLike[str], asked: Recipe) -> dict[str, Any]:
    run = Run(out)
    tasks = make_tasks(dataset, asked)
    resolved = resolve_for(asked, dataset, tasks)
    stage = _stage(dataset, tasks, asked.stated())
    fresh = not (run.exists and run.recipe_file.is_file())
    if fresh:  # before the folder is made, so that a refusal leaves nothing behind
        pixels = dataset.preparation.height * dataset.preparation.width
        resolved = machine.choose(resolved, pixels, len(dataset.train))
    with locked(run.path):
        if fresh and not run.recipe_file.is_file():
            run.create(resolved, Plan(input=dataset.preparation, stages=[stage]))
        started = run.plan.stages[0]
        _check_same_settings(run, resolved, stage, started)
        if stage.fingerprint != started.fingerprint:
            raise RunError(
                f"{run.path}: was started on other data: the samples of {stage.data} are not "
                f"those that {started.data} had. Give the same data to resume it, `staer learn` "
                "to add to it, or another --out."
            )
        learn_stage(run, _with_free_settings(run.recipe, stage), tasks, earlier=0)
    return run.metrics


def learn(run: str | os.PathLike[str], data: Source, **settings: Any) -> dict[str, Any]:
    """Teach a finished run more tasks, from its checkpoint and its memory alone.

    It inherits the run's recipe. The same data again resumes, or does nothing if it is done.
    """
    stored = Run(run)
    first, inherited = stored.plan.stages[0], stored.recipe
    if method_named(inherited.method).learns_jointly:
        raise RunError(
            f"{run}: `joint` needs all the data at once, so it can't learn more. "
            "Train a new run on all of it."
        )
    stated = Recipe.load(**settings).stated()
    now, then = Recipe.load(inherited, **stated).flat(), inherited.flat()
    if fixed := sorted(key for key in _FIXED_BY_TRAIN if now[key] != then[key]):
        raise RecipeError(f"`{fixed[0]}` was fixed when {run} was trained. Leave it out.")
    asked = Recipe.load(inherited.model_copy(update={"tasks": None}), **stated)
    _check_deployable(asked)
    dataset = load_dataset(data, asked, preparation=stored.plan.input)
    tasks = make_tasks(dataset, asked)
    stage = _stage(dataset, tasks, stated)
    if "epochs" not in first.settings | stated:
        stage.chosen = {"epochs": defaults.epochs_for(asked, tasks)}

    with locked(stored.path):
        stored = Run(run)  # as it is now that we hold the lock
        stages = stored.plan.stages
        index = next((i for i, s in enumerate(stages) if s.fingerprint == stage.fingerprint), None)
        if index is None:
            if stored.tasks_scored < len(stored.plan.tasks):
                raise RunError(
                    f"{run}: has not finished learning {stages[-1].data}. Run that command again "
                    "first."
                )
            index, stages = len(stages), [*stages, stage]
            stored.save_plan(Plan(input=stored.plan.input, stages=stages))
        earlier = sum(len(s.tasks) for s in stages[:index])
        if stored.tasks_scored < earlier + len(stages[index].tasks):
            _check_same_settings(stored, stored.recipe_of(stage), stage, stages[index])
        recipe = _with_free_settings(stored.recipe_of(stages[index]), stage)
        tasks = make_tasks(dataset, _dividing(recipe, stages[index]))
        try:
            learn_stage(stored, recipe, tasks, earlier)
        except TrainingDiverged:
            if index and stored.tasks_learnt == earlier:  # or the run could never learn again
                stored.drop_last_stage()
            raise
    return stored.metrics


def demo(out: str | os.PathLike[str] = "staer-demo", events: bool = False) -> dict[str, Any]:
    """The whole loop on the 8×8 digits that scikit-learn ships. It needs no network.

    With `events`, it runs on recordings simulated from those digits.
    """
    return train("simulated-digits" if events else "digits", out)


def _stage(dataset: Dataset, tasks: list[Task], stated: dict[str, Any]) -> Stage:
    return Stage(
        data=dataset.name,
        fingerprint=dataset.fingerprint(),
        scored_on=dataset.scored_on,
        clipped=dataset.clipped,
        tasks=[task.labels for task in tasks],
        domains=[task.domain for task in tasks],
        settings=stated,
    )


def _dividing(recipe: Recipe, stage: Stage) -> DataSettings:
    """Settings that give the stage's own tasks again."""
    return recipe if recipe.domains else DataSettings(tasks=stage.tasks)


def _with_free_settings(recipe: Recipe, stage: Stage) -> Recipe:
    keys = (*FREE_ON_RESUME, "deploy")
    free = {k: v for k, v in stage.settings.items() if k in keys and v != "auto"}
    return Recipe.load(recipe, **free)


def _check_deployable(recipe: Recipe) -> None:
    """What can't be deployed is refused now, and not after the first task."""
    check_neuron(exported_neuron(recipe), recipe.deploy or ())
    if set(recipe.deploy or ()) & set(SIMULATORS):
        lava_python(LavaSettings.from_environment())
    if recipe.tensorboard:
        import tensorboard  # noqa: F401


def _check_same_settings(run: Run, recipe: Recipe, stage: Stage, started: Stage) -> None:
    """Only settings that were stated, now or then, are compared: a default may have changed."""
    now, then = recipe.flat(), run.recipe_of(started).flat()
    if set(now["deploy"]) <= set(then["deploy"]):  # a runtime that fails can be given up
        now["deploy"] = then["deploy"]
    changed = [
        f"`{key}` was {then[key]!r} and is now {now[key]!r}"
        for key in sorted({*stage.settings, *started.settings} - {*FREE_ON_RESUME})
        if now[key] != then[key] and not (key in _CHOSEN_ONCE and now[key] in ("auto", None))
    ]
    if changed:
        raise RunError(
            f"{run.path}: was started with another recipe: {'; '.join(changed)}. "
            "Give the same settings to resume it, or start another run."
        )
