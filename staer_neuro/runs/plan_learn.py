"""Planning a `learn`: in the run's folder or in a copy, from its last task or an earlier one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from staer_datasets import DataError, Dataset, load_dataset
from staer_datasets.load import Source
from staer_datasets.playback import check_has_time
from staer_datasets.progress import quiet
from staer_datasets.settings import DataSettings, ReadingSettings
from staer_datasets.tasks import Task, make_tasks
from staer_export import BundleError

from ..errors import RunError, listed
from ..methods import method_named
from ..recipe import NetworkSettings, Recipe, RecipeError, defaults, keys_that_are
from ..recipe.defaults import warn_of_unused, without_unused
from .checkpoints import copy_until, go_back, load_learner, set_aside
from .planning import (
    TrialExport,
    Work,
    changed_settings,
    check_feasible,
    check_names,
    new_stage,
    recipe_for,
)
from .store import Plan, Run, Stage, locked, read_checkpoint, read_partial_checkpoint

_FIXED_BY_TRAIN = {*NetworkSettings.model_fields, *keys_that_are("fixed", "chosen once")}
_DECIDING_THE_SAMPLES = set(DataSettings.model_fields) - keys_that_are("tasks")


class LearnRequest:
    """The data and settings of one `learn`, which can tell if a run has been given them before."""

    def __init__(self, run: Run, data: Source, stated: dict[str, Any]) -> None:
        self._run, self._data = run, data
        inherited = run.recipe.model_copy(update={"tasks": None})
        chosen = defaults.dividing_for_learn(inherited, stated)
        asked = _reading_as_stated(Recipe.load(inherited, **chosen | stated), stated)
        self._dataset = load_dataset(data, asked, preprocessing=run.plan.input)
        tasks = make_tasks(self._dataset, asked)
        epochs_are_set = "epochs" in run.plan.stages[0].settings
        if method_named(inherited.method).trains_weights:
            chosen |= defaults.training_for_learn(asked, tasks, stated, epochs_are_set)
        self.stage = new_stage(self._dataset, tasks, stated)
        self.stage.chosen = {key: value for key, value in chosen.items() if key not in stated}
        self._loaded = {_sample_settings(asked): (self._dataset, self.stage.fingerprint)}

    def stage_in(self, plan: Plan) -> int | None:
        """The index of the stage that learnt any of these classes from the same samples, if any."""
        ours = set(self.stage.labels)
        for index, stage in enumerate(plan.stages):
            if stage.fingerprint and ours.intersection(stage.labels):
                with suppress(DataError):  # data that this stage couldn't read is other data
                    if self._loaded_as(stage)[1] == stage.fingerprint:
                        return index
        return None

    def divided_as(self, stage: Stage) -> tuple[Dataset, list[Task]]:
        """Split the data into tasks as `stage` did, even if a default has changed since."""
        dataset, recipe = self._loaded_as(stage)[0], self._run.recipe_of(stage)
        with quiet():
            settings = recipe if recipe.domains else DataSettings(tasks=stage.tasks)
            return dataset, make_tasks(dataset, settings)

    def changes_from(self, run: Run, index: int) -> str:
        """Describe how these settings differ from those of stage `index`. Empty if they don't."""
        started = run.plan.stages[index]
        chosen = self.stage.chosen | started.chosen if index else {}
        if self.classes_beyond(started):
            chosen["tasks"] = self.stage.tasks
        again = self.stage.model_copy(update={"chosen": chosen})
        stated = {*again.settings, *started.settings}
        return changed_settings(run.recipe_of(started), run.recipe_of(again), stated)

    def classes_beyond(self, stage: Stage) -> list[str]:
        theirs = set(stage.labels)
        return [label for label in self.stage.labels if label not in theirs]

    def _loaded_as(self, stage: Stage) -> tuple[Dataset, str]:
        if stage.fingerprint == self.stage.fingerprint:
            return self._dataset, stage.fingerprint
        recipe = _reading_as_stated(self._run.recipe_of(stage), stage.settings)
        if (key := _sample_settings(recipe)) not in self._loaded:
            with quiet():
                dataset = load_dataset(self._data, recipe, preprocessing=self._run.plan.input)
            self._loaded[key] = dataset, dataset.fingerprint()
        return self._loaded[key]


def _reading_as_stated(recipe: Recipe, stated: dict[str, Any]) -> Recipe:
    """Drop the run's settings for reading files, which would override what new files state."""
    return recipe.model_copy(update={key: stated.get(key) for key in ReadingSettings.model_fields})


def _sample_settings(recipe: Recipe) -> str:
    return recipe.model_dump_json(include=_DECIDING_THE_SAMPLES)


@contextmanager
def open_for_learn(
    source: Run, target: Run, data: Source, from_task: int | None, settings: dict[str, Any]
) -> Iterator[Work]:
    """Check a `learn`, then lock `target` and add the stage. A refusal changes no file."""
    stated, is_copy = _stated_for(source, settings), target.path.resolve() != source.path.resolve()
    if from_task is not None and not 1 <= from_task <= source.tasks_scored:
        raise RunError(
            f"{source.path}: can't go back to task {from_task}, as it has finished "
            f"{source.tasks_scored}. Tasks count from 1."
        )
    target.check_usable()
    if is_copy and from_task is None:
        _check_finished(source)

    request, start = LearnRequest(source, data, stated), from_task or source.last_task
    recipe = recipe_for(source, request.stage, request.stage.settings)
    learner = load_learner(source, recipe, start)
    for task in range(1, start + 1):  # find a damaged file now, and not after training
        source.kept_test(task)
        source.examples(task)
    kept = source.plan.until(start)
    if (is_copy or from_task) and (index := request.stage_in(kept)) is not None:
        raise _already_learnt(source, index, request)
    classes = {*source.plan.classes(start), *request.stage.labels}
    defaults.check_augmentation(recipe, source.plan.input)
    check_feasible(recipe, TrialExport(recipe, source.graph, len(classes)))

    with locked(target.path):
        run = Run(target.path)  # read again, as it may have changed before we got the lock
        if is_copy:
            _copy(source, kept, run, request)
        elif from_task and start < len(run.plan.tasks) and not _resumes(run, kept, request):
            set_aside(run)
            go_back(run, start)
        index = _stage_for(run, request)
        stage = run.plan.stages[index]
        recipe = recipe_for(run, stage, request.stage.settings)
        # An earlier try of this call may have got further, or have begun with older defaults.
        is_current = (run.last_task, run.plan.until(start), recipe) == (start, kept, learner.recipe)
        dataset, tasks = request.divided_as(stage)
        earlier = run.plan.tasks_before(index)
        yield Work(run, recipe, dataset, tasks, earlier, learner if is_current else None)


def _stage_for(run: Run, request: LearnRequest) -> int:
    """Return the index of the stage that learns the requested data, adding it if there is none."""
    stages, index = run.plan.stages, request.stage_in(run.plan)
    if index is None:
        _check_finished(run)
        run.save_plan(run.plan.model_copy(update={"stages": [*stages, request.stage]}))
        return len(stages)
    if changed := request.changes_from(run, index):
        raise _already_learnt(run, index, request, f" with other settings: {changed}")
    return index


def _copy(source: Run, kept: Plan, copy: Run, request: LearnRequest) -> None:
    """Make the copy, unless an earlier try of this call has."""
    if copy.exists and copy.plan != kept and not _follows(copy, kept, request):
        raise RunError(f"{copy.path}: holds another run. Choose a new folder for --out.")
    if not copy.recipe_file.is_file():
        copy_until(source, len(kept.tasks), copy)


def _follows(run: Run, kept: Plan, request: LearnRequest) -> bool:
    """Whether the run consists of the stages of `kept`, and then one on the requested data."""
    return run.plan.stages[:-1] == kept.stages and request.stage_in(run.plan) == len(kept.stages)


def _resumes(run: Run, kept: Plan, request: LearnRequest) -> bool:
    """Whether the same command has already rewound the run, and left readable checkpoints."""
    if not _follows(run, kept, request) or request.changes_from(run, len(kept.stages)):
        return False
    if run.plan.stages[-1].chosen != request.stage.chosen:  # it was learnt with older defaults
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


def _already_learnt(run: Run, index: int, request: LearnRequest, how: str = "") -> RunError:
    earlier = run.plan.tasks_before(index)
    remedy = f"give --from-task {earlier}" if earlier else "start a new run with `staer train`"
    if others := request.classes_beyond(run.plan.stages[index]):
        remedy += f". To add only {listed(others)}, name them in `tasks`"
    return RunError(
        f"{run.path}: was already given {request.stage.data}, from task {earlier + 1} on{how}. "
        f"To learn it afresh, {remedy}."
    )


def _stated_for(run: Run, settings: dict[str, Any]) -> dict[str, Any]:
    """Check that the run can learn more with `settings`, and return them by dotted key."""
    _, inherited = run.plan, run.recipe  # reading the plan refuses a folder that is no run
    if method_named(inherited.method).learns_jointly:
        raise RunError(
            f"{run.path}: `{inherited.method}` needs all the data at once, so it can't learn more. "
            "Train a new run on all of it."
        )
    changes = Recipe.load(**settings).named_short()
    warn_of_unused(changes, inherited)
    changes = without_unused(changes, inherited)
    asked = Recipe.load(inherited, **changes.stated())
    now, then = asked.flat(), inherited.flat()
    if fixed := sorted(key for key in _FIXED_BY_TRAIN if now.get(key) != then.get(key)):
        raise RecipeError(f"`{fixed[0]}` was fixed when {run.path} was trained. Leave it out.")
    check_names(asked)
    if asked.play:
        check_has_time(run.plan.input)
    return changes.without_tables_but(inherited.method).stated()
