"""The whole loop: learn each task, export the network, and score it on the runtimes."""

import os
from typing import Any

from staer_datasets import Dataset, Split, load_dataset
from staer_datasets.load import Source
from staer_datasets.progress import log, track
from staer_datasets.tasks import Task, make_tasks

from .. import defaults, machine
from ..errors import RunError
from ..methods import method_named
from ..recipe import Recipe
from ..training import learn_task, steps_in_task
from .checkpoints import resume_learner, run_with_checkpoints
from .deploying import deploy
from .store import Plan, Run, Stage

# These change where and how often, not what, so a resumed run may be given others.
_FREE_ON_RESUME = ("device", "threads", "checkpoint_minutes")
_CHOSEN_ONCE = ("kernel", "compiled", "precision")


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
    run = Run(out)
    run.check_usable()
    dataset = load_dataset(data, asked, steps=asked.steps or defaults.EVENT_STEPS)
    tasks = make_tasks(dataset, asked)
    resolved = defaults.resolve(asked, dataset, tasks)
    stage = Stage(
        data=dataset.name,
        fingerprint=dataset.fingerprint(),
        scored_on=dataset.scored_on,
        tasks=[task.labels for task in tasks],
        settings=asked.stated(),
    )
    fresh = not (run.exists and run.recipe_file.is_file())
    if fresh:  # before the folder is made, so that a refusal leaves nothing behind
        resolved = machine.choose(resolved, _neuron_updates(resolved, dataset))
    with run.writing():
        if fresh and not run.recipe_file.is_file():
            run.create(resolved, Plan(input=dataset.preparation, stages=[stage]))
        _check_same(run, resolved, stage)
        free = {k: v for k, v in stage.settings.items() if k in _FREE_ON_RESUME and v != "auto"}
        _learn_stage(run, Recipe.load(run.recipe, **free), tasks, earlier_tests=[])
    return run.metrics


def demo(out: str | os.PathLike[str] = "staer-demo") -> dict[str, Any]:
    """The whole loop on the 8×8 digits that scikit-learn ships. It needs no network."""
    return train("digits", out)


def _learn_stage(run: Run, recipe: Recipe, tasks: list[Task], earlier_tests: list[Split]) -> None:
    """Do whatever is still to do for a stage's tasks."""
    first = len(earlier_tests) + 1
    tests = [*earlier_tests, *(task.test for task in tasks)]
    if run.tasks_scored >= len(tests):
        log.info(f"{run.path} has already learnt this data.")
        return
    with machine.thread_count(recipe.threads):
        learner = resume_learner(run, recipe)
        for number, task in enumerate(tasks, first):
            if number > learner.tasks_done:
                done = learner.step if learner.task == number else 0
                steps = learn_task(learner, task.train, run.plan.classes(number))
                total = steps_in_task(recipe, len(task.train))
                title = f"Task {number} of {len(tests)}"
                run_with_checkpoints(run, learner, track(steps, title, total, done))
            if number > run.tasks_scored:
                deploy(run, recipe, number, tests[:number])


def _check_same(run: Run, recipe: Recipe, stage: Stage) -> None:
    """Refuse to resume with other settings or other data.

    Only settings that were stated, now or then, are compared: a default may have changed since.
    """
    started = run.plan.stages[0]
    now, then = recipe.flat(), run.recipe.flat()
    changed = [
        f"`{key}` was {then[key]!r} and is now {now[key]!r}"
        for key in sorted({*stage.settings, *started.settings} - {*_FREE_ON_RESUME})
        if now[key] != then[key] and not (key in _CHOSEN_ONCE and now[key] in ("auto", None))
    ]
    if changed:
        raise RunError(
            f"{run.path}: was started with another recipe: {'; '.join(changed)}. "
            "Give the same settings to resume it, or another --out."
        )
    if stage.fingerprint != started.fingerprint:
        raise RunError(
            f"{run.path}: was started on other data: the samples of {stage.data} are not those "
            f"that {started.data} had. Give the same data to resume it, or another --out."
        )


def _neuron_updates(recipe: Recipe, dataset: Dataset) -> float:
    """Roughly, over the whole run."""
    neurons = 11 * recipe.width * dataset.preparation.height * dataset.preparation.width
    return 2.0 * len(dataset.train) * (recipe.epochs or 1) * (recipe.steps or 1) * neurons
