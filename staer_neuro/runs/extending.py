"""Teaching a finished run more: in its own folder or in a copy, from its last task or another."""

import os
from typing import Any

from staer_datasets.load import Source
from staer_export import BundleError

from ..learning.errors import TrainingDiverged
from .checkpoints import load_learner
from .errors import RunError
from .history import copy_until, go_back, set_aside
from .integrity import read_checkpoint, read_partial_checkpoint
from .lesson import Lesson, stated_for
from .planning import with_free_settings
from .stages import learn_stage
from .store import Plan, Run, locked
from .survey import announce, listed


def learn(
    run: str | os.PathLike[str],
    data: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    from_task: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Teach a finished run more tasks, from its checkpoint and its memory alone.

    It inherits the run's recipe. The same call again resumes, or does nothing if it is done.
    With `out`, a copy in that folder learns. With `from_task`, the tasks after that one are
    replaced, and the run as it was is kept in its folder `replaced/`.
    """
    source, target = Run(run), Run(run if out is None else out)
    is_copy = target.path.resolve() != source.path.resolve()
    stated = stated_for(source, settings)
    start = _checked_start(source, from_task)
    target.check_usable()
    if is_copy and from_task is None:
        _check_finished(source)
    lesson = Lesson(source, data, stated)
    kept = source.plan.until(start)
    if (is_copy or from_task) and (index := lesson.stage_in(kept)) is not None:
        raise _already_learnt(source, index, lesson)

    with locked(target.path):
        target = Run(target.path)  # as it is now that we hold the lock
        if is_copy:
            _copy(source, kept, target, lesson)
        elif (
            from_task and from_task < len(target.plan.tasks) and not _resumes(target, kept, lesson)
        ):
            set_aside(target)
            go_back(target, from_task)
        _learn_in(target, lesson)
    return target.metrics


def _learn_in(run: Run, lesson: Lesson) -> None:
    stages, index = run.plan.stages, lesson.stage_in(run.plan)
    if index is None:
        _check_finished(run)
        index = len(stages)
        run.save_plan(Plan(input=run.plan.input, stages=[*stages, lesson.stage]))
    elif changed := lesson.changes_from(run, index):
        raise _already_learnt(run, index, lesson, f" with other settings: {changed}")
    stage, earlier = run.plan.stages[index], run.plan.tasks_before(index)
    recipe = with_free_settings(run.recipe_of(stage), lesson.stage.settings)
    dataset, tasks = lesson.divided_as(stage)
    announce(dataset, tasks)
    try:
        learn_stage(run, recipe, tasks, earlier)
    except TrainingDiverged:
        if index and run.tasks_learnt == earlier:  # or the run could never learn again
            go_back(run, earlier)
        raise


def _checked_start(run: Run, from_task: int | None) -> int:
    """The task to go on from. All that is stored of it is tried now, before any work."""
    if from_task is not None and not 1 <= from_task <= run.tasks_scored:
        raise RunError(
            f"{run.path}: can't go back to task {from_task}, as it has finished "
            f"{run.tasks_scored}. Tasks count from 1."
        )
    start = from_task or run.last_task
    load_learner(run, run.recipe, start)
    for task in range(1, start + 1):
        run.kept_test(task)
    return start


def _copy(source: Run, kept: Plan, copy: Run, lesson: Lesson) -> None:
    """Make the copy, unless an earlier try of this call has."""
    if copy.exists and copy.plan != kept and not _follows(copy, kept, lesson):
        raise RunError(f"{copy.path}: holds another run. Choose a new folder for --out.")
    if not copy.recipe_file.is_file():
        copy_until(source, len(kept.tasks), copy)


def _follows(run: Run, kept: Plan, lesson: Lesson) -> bool:
    """Whether the run is the stages of `kept`, and then one on the lesson's data."""
    return run.plan.stages[:-1] == kept.stages and lesson.stage_in(run.plan) == len(kept.stages)


def _resumes(run: Run, kept: Plan, lesson: Lesson) -> bool:
    """Whether an earlier try of this call has gone back already, and left sound checkpoints."""
    if not _follows(run, kept, lesson) or lesson.changes_from(run, len(kept.stages)):
        return False
    if run.plan.stages[-1].chosen != lesson.stage.chosen:  # it was learnt with older defaults
        return False
    try:
        read_checkpoint(run, run.last_task)
        read_partial_checkpoint(run)
    except (BundleError, RunError):
        return False
    return True


def _check_finished(run: Run) -> None:
    if (scored := run.tasks_scored) < len(run.plan.tasks):
        way_out = f", or give it up with --from-task {scored}" if scored else ""
        raise RunError(
            f"{run.path}: has not finished learning {run.plan.stages[-1].data}. Run that command "
            f"again first{way_out}."
        )


def _already_learnt(run: Run, index: int, lesson: Lesson, how: str = "") -> RunError:
    earlier = run.plan.tasks_before(index)
    remedy = f"give --from-task {earlier}" if earlier else "start a new run with `staer train`"
    if others := lesson.classes_beyond(run.plan.stages[index]):
        remedy += f". To add only {listed(others)}, name them in `tasks`"
    return RunError(
        f"{run.path}: was already given {lesson.stage.data}, from task {earlier + 1} on{how}. "
        f"To learn it afresh, {remedy}."
    )
