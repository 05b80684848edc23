"""The plan of a `train`: a new run, or the rest of one that was started the same way."""

from dataclasses import dataclass

from staer_datasets import Dataset
from staer_datasets.progress import log
from staer_datasets.tasks import Task, make_tasks

from ..learning import machine
from ..recipe import Recipe
from .errors import RunError
from .history import forget_scores
from .integrity import read_checkpoint
from .planning import Work, changed_settings, check_feasible, new_stage, recipe_for, resolve_for
from .store import Plan, Run, Stage
from .survey import check_scorable


@dataclass(frozen=True)
class Start:
    dataset: Dataset
    tasks: list[Task]
    stage: Stage
    recipe: Recipe  # filled in from the data, and for a new run from the machine too
    is_new: bool


def plan_start(run: Run, dataset: Dataset, asked: Recipe) -> Start:
    """It writes nothing, so that a refusal leaves no folder behind."""
    tasks, shape = make_tasks(dataset, asked), dataset.preparation.sample_shape[1:]
    recipe = resolve_for(asked, dataset, tasks)
    stage = new_stage(dataset, tasks, asked.without_tables_but(asked.method).stated())
    if is_new := not (run.exists and run.recipe_file.is_file()):
        check_scorable(dataset, tasks)
        recipe = machine.choose(recipe, shape[1] * shape[2], len(dataset.train))
        check_feasible(recipe, shape)
    return Start(dataset, tasks, stage, recipe, is_new)


def open_start(run: Run, start: Start) -> Work:
    """Under the run's lock."""
    if start.is_new and not run.recipe_file.is_file():
        run.create(start.recipe, Plan(input=start.dataset.preparation, stages=[start.stage]))
    _check_same_start(run, start.recipe, start.stage)
    recipe = recipe_for(run, run.plan.stages[0], start.stage.settings)
    if not start.is_new:
        check_feasible(recipe, run.plan.input.sample_shape[1:])
    _redo_lost_tasks(run)
    return Work(recipe, start.dataset, start.tasks, earlier=0)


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
