"""The data and settings of one `learn`, and whether a run has been given them before."""

from contextlib import suppress
from typing import Any

from staer_datasets import DataError, Dataset, load_dataset
from staer_datasets.load import Source
from staer_datasets.progress import quiet
from staer_datasets.settings import DataSettings, ReadingSettings
from staer_datasets.tasks import Task, make_tasks

from ..methods import method_named
from ..recipe import NetworkSettings, Recipe, defaults, keys_that_are
from ..recipe.errors import RecipeError
from ..recipe.inheriting import warn_of_idle, without_idle
from .errors import RunError
from .planning import changed_settings, check_names, new_stage
from .store import Plan, Run, Stage

_FIXED_BY_TRAIN = {*NetworkSettings.model_fields, *keys_that_are("fixed", "chosen once")}
_DECIDING_THE_SAMPLES = set(DataSettings.model_fields) - keys_that_are("tasks")


def stated_for(run: Run, settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` by dotted key, once it is clear that the run can learn more with them."""
    _, inherited = run.plan, run.recipe  # the plan says if the folder is no run
    if method_named(inherited.method).learns_jointly:
        raise RunError(
            f"{run.path}: `{inherited.method}` needs all the data at once, so it can't learn more. "
            "Train a new run on all of it."
        )
    changes = Recipe.load(**settings).named_short()
    warn_of_idle(changes, inherited)
    changes = without_idle(changes, inherited)
    asked = Recipe.load(inherited, **changes.stated())
    now, then = asked.flat(), inherited.flat()
    if fixed := sorted(key for key in _FIXED_BY_TRAIN if now.get(key) != then.get(key)):
        raise RecipeError(f"`{fixed[0]}` was fixed when {run.path} was trained. Leave it out.")
    check_names(asked)
    return changes.without_tables_but(inherited.method).stated()


class Lesson:
    def __init__(self, run: Run, data: Source, stated: dict[str, Any]) -> None:
        self._run, self._data = run, data
        inherited = run.recipe.model_copy(update={"tasks": None})
        chosen = defaults.dividing_for_learn(inherited, stated)
        asked = _reading_as_stated(Recipe.load(inherited, **chosen | stated), stated)
        self._dataset = load_dataset(data, asked, preparation=run.plan.input)
        tasks = make_tasks(self._dataset, asked)
        epochs_are_set = "epochs" in run.plan.stages[0].settings
        chosen |= defaults.training_for_learn(asked, tasks, stated, epochs_are_set)
        self.stage = new_stage(self._dataset, tasks, stated)
        self.stage.chosen = {key: value for key, value in chosen.items() if key not in stated}
        self._loaded = {_sample_settings(asked): (self._dataset, self.stage.fingerprint)}

    def stage_in(self, plan: Plan) -> int | None:
        """The stage that took some of these classes from these samples, however it divided them."""
        ours = set(self.stage.labels)
        for index, stage in enumerate(plan.stages):
            if stage.fingerprint and ours.intersection(stage.labels):
                with suppress(DataError):  # what can't be read as that stage's data was is not it
                    if self._loaded_as(stage)[1] == stage.fingerprint:
                        return index
        return None

    def divided_as(self, stage: Stage) -> tuple[Dataset, list[Task]]:
        """The samples and tasks of a stage on this data, though a default may have changed."""
        dataset, recipe = self._loaded_as(stage)[0], self._run.recipe_of(stage)
        with quiet():
            settings = recipe if recipe.domains else DataSettings(tasks=stage.tasks)
            return dataset, make_tasks(dataset, settings)

    def changes_from(self, run: Run, index: int) -> str:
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
                dataset = load_dataset(self._data, recipe, preparation=self._run.plan.input)
            self._loaded[key] = dataset, dataset.fingerprint()
        return self._loaded[key]


def _reading_as_stated(recipe: Recipe, stated: dict[str, Any]) -> Recipe:
    """How the run's first files were read must not override what these say of themselves."""
    return recipe.model_copy(update={key: stated.get(key) for key in ReadingSettings.model_fields})


def _sample_settings(recipe: Recipe) -> str:
    return recipe.model_dump_json(include=_DECIDING_THE_SAMPLES)
