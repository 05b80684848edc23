"""Starting and resuming runs."""

import os
from typing import Any

from staer_datasets import Dataset, load_dataset
from staer_datasets.load import Source
from staer_datasets.progress import log
from staer_datasets.tasks import Task, make_tasks

from ..learning import machine
from ..methods import method_named
from ..recipe import Recipe, defaults
from .errors import RunError
from .history import forget_scores
from .integrity import read_checkpoint
from .planning import changed_settings, check_deployable, new_stage, with_free_settings
from .stages import learn_stage
from .store import Plan, Run, Stage, locked
from .survey import announce, check_scorable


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
    check_deployable(asked)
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
    stage = new_stage(dataset, tasks, asked.stated())
    fresh = not (run.exists and run.recipe_file.is_file())
    if fresh:  # before the folder is made, so that a refusal leaves nothing behind
        check_scorable(dataset, tasks)
        pixels = dataset.preparation.height * dataset.preparation.width
        resolved = machine.choose(resolved, pixels, len(dataset.train))
    with locked(run.path):
        if fresh and not run.recipe_file.is_file():
            run.create(resolved, Plan(input=dataset.preparation, stages=[stage]))
        _check_same_start(run, resolved, stage)
        _redo_lost_tasks(run)
        announce(dataset, tasks)
        learn_stage(run, with_free_settings(run.recipe, stage.settings), tasks, earlier=0)
    return run.metrics


def demo(out: str | os.PathLike[str] = "staer-demo", events: bool = False) -> dict[str, Any]:
    """The whole loop on the 8×8 digits that scikit-learn ships. It needs no network.

    With `events`, it runs on recordings simulated from those digits.
    """
    return train("simulated-digits" if events else "digits", out)


def _check_same_start(run: Run, recipe: Recipe, stage: Stage) -> None:
    started = run.plan.stages[0]
    if changed := changed_settings(run.recipe, recipe, {*stage.settings, *started.settings}):
        raise RunError(
            f"{run.path}: was started with another recipe: {changed}. "
            "Give the same settings to resume it, or start another run."
        )
    if not started.fingerprint:
        raise RunError(
            f"{run.path}: was taken back to task {len(started.tasks)} by `staer learn "
            "--from-task`, so `train` can't resume it. Give another --out."
        )
    if stage.fingerprint != started.fingerprint:
        raise RunError(
            f"{run.path}: was started on other data: the samples of {stage.data} are not "
            f"those that {started.data} had. Give the same data to resume it, `staer learn` "
            "to add to it, or another --out."
        )


def _redo_lost_tasks(run: Run) -> None:
    """With their data at hand, tasks whose checkpoints are gone can be learnt again."""
    if len(run.plan.stages) == 1 and 0 < (learnt := run.tasks_learnt) < run.tasks_scored:
        read_checkpoint(run, learnt)
        log.warning(f"{run.checkpoint(learnt + 1)}: is missing. Going on from task {learnt}.")
        run.partial_checkpoint.unlink(missing_ok=True)
        forget_scores(run, learnt)
