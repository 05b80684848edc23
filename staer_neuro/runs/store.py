"""A run's folder. Only `Run.graph` needs torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from staer_datasets import Split
from staer_datasets.preparation import Preparation
from staer_export import BundleError
from staer_export.bundle import NETWORK
from staer_export.bundle.writing import allowing
from staer_export.formats import read_json, read_tensors, write_json, write_tensors
from staer_export.graph import Graph
from staer_export.storage import load_graph, save_graph
from staer_files import write_file

from ..recipe import Recipe
from . import formats
from .errors import RunError

SWEEP_SUMMARY = "summary.json"


class Stage(BaseModel):
    """The tasks learnt from one data set."""

    data: str
    fingerprint: str  # empty once some of its tasks have been taken back
    scored_on: str
    scored_as: dict[str, str] = {}  # classes for which that doesn't hold, as in a `Dataset`
    clipped: float  # the share of events lost by counts stopping at 255
    tasks: list[list[str]]
    domains: list[str]  # one for each task; empty outside Domain-IL
    settings: dict[str, Any]  # what was stated for this stage, by dotted key
    chosen: dict[str, Any] = {}  # what was chosen for it, where that is not the run's recipe

    @property
    def labels(self) -> list[str]:
        return [label for labels in self.tasks for label in labels]

    def scoring_of(self, label: str) -> str:
        return self.scored_as.get(label, self.scored_on)


class OriginRecord(BaseModel):
    """Of a user's network."""

    classes: list[str]  # those of the rows that its head came with
    mark: str  # a hash of what it was made from


class Plan(BaseModel):
    """`run.json`."""

    input: Preparation
    stages: list[Stage]
    origin: OriginRecord | None = None

    @property
    def tasks(self) -> list[list[str]]:
        return [labels for stage in self.stages for labels in stage.tasks]

    @property
    def domains(self) -> list[str]:
        return [domain for stage in self.stages for domain in stage.domains]

    def stage_of(self, task: int) -> Stage:
        return [stage for stage in self.stages for _ in stage.tasks][task - 1]

    def tasks_before(self, stage: int) -> int:
        return sum(len(earlier.tasks) for earlier in self.stages[:stage])

    def until(self, task: int) -> "Plan":
        """The plan of the first `task` tasks."""
        stages = []
        for index, stage in enumerate(self.stages):
            if (left := task - self.tasks_before(index)) >= len(stage.tasks):
                stages.append(stage)
            elif left > 0:
                cut = {"tasks": stage.tasks[:left], "domains": stage.domains[:left]}
                stages.append(stage.model_copy(update=cut | {"fingerprint": ""}))
        return self.model_copy(update={"stages": stages})

    def classes(self, task: int) -> list[str]:
        """In logit order, after `task` tasks."""
        return list(dict.fromkeys(label for labels in self.tasks[:task] for label in labels))


class Run:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.plan_file = self.path / "run.json"
        self.recipe_file = self.path / "recipe.toml"
        self.network_file = self.path / NETWORK
        self.metrics_file = self.path / "metrics.json"
        self.report_file = self.path / "report.html"
        self.partial_checkpoint = self.path / "checkpoints" / "partial.safetensors"

    @property
    def exists(self) -> bool:
        return self.plan_file.is_file()

    @property
    def is_started(self) -> bool:
        """The recipe is written last, so a folder without it holds nothing worth keeping."""
        return self.exists and self.recipe_file.is_file()

    @cached_property
    def plan(self) -> Plan:
        if not self.exists:
            raise RunError(f"{self.path}: is not a run. Give the folder that `staer train` wrote.")
        try:
            return Plan.model_validate(read_json(self.plan_file, formats.PLAN))
        except ValidationError as error:
            raise RunError(f"{self.plan_file}: is damaged. Restore it from a copy.") from error

    @property
    def recipe(self) -> Recipe:
        return Recipe.load(self.recipe_file).named_short()

    @cached_property
    def own_graph(self) -> Graph | None:
        """A user's network as it was before any training. What it came from is never read again."""
        if not self.recipe.is_own:
            return None
        in_bundles = f"Each bundle of the run has a copy of {NETWORK}."
        if not self.network_file.is_file():
            raise RunError(f"{self.network_file}: is missing. Restore it. {in_bundles}")
        try:
            return load_graph(self.network_file, Graph)
        except BundleError as error:
            raise RunError(f"{error} {in_bundles}") from error

    @cached_property
    def graph(self) -> Graph:
        """What is trained, and what each checkpoint's weights belong to."""
        from ..networks.build import graph_for  # these load torch
        from ..networks.origin import headless

        if self.own_graph is not None:
            return headless(self.own_graph)
        recipe = self.recipe
        return graph_for(recipe, self.plan.input.sample_shape[1:], recipe.seed)

    @property
    def known_rows(self) -> dict[str, np.ndarray]:
        """By label, the rows of the head that a user's network came with."""
        if self.own_graph is None or self.plan.origin is None:
            return {}
        return dict(zip(self.plan.origin.classes, self.own_graph.head.weight, strict=False))

    def recipe_of(self, stage: Stage) -> Recipe:
        """The run's own for its first stage, and with what `learn` changed for the others."""
        if stage is self.plan.stages[0]:
            return self.recipe
        stated = {key: value for key, value in stage.settings.items() if value != "auto"}
        return Recipe.load(self.recipe, **stage.chosen | stated)

    @property
    def metrics(self) -> dict[str, Any]:
        if not self.metrics_file.is_file():
            return {"tasks": [], "runtimes": {}}
        return read_json(self.metrics_file, formats.METRICS)

    @property
    def tasks_scored(self) -> int:
        return len(self.metrics["tasks"])

    def checkpoint(self, task: int) -> Path:
        return self.path / "checkpoints" / f"task-{task:02}.safetensors"

    def bundle(self, task: int) -> Path:
        return self.path / "bundles" / f"task-{task:02}"

    def kept_file(self, task: int) -> Path:
        return self.path / "kept" / f"task-{task:02}.safetensors"

    def keep_test(self, task: int, test: Split) -> None:
        """So that the task can still be scored when its data is gone."""
        if len(test) and not (path := self.kept_file(task)).is_file():
            path.parent.mkdir(exist_ok=True)
            write_tensors(path, formats.KEPT, {"samples": test.read()}, labels=test.labels.tolist())

    def kept_test(self, task: int) -> Split:
        if not self.kept_file(task).is_file():
            return Split.of(np.empty((0, *self.plan.input.sample_shape), np.uint8), [])
        tensors, details = read_tensors(self.kept_file(task), formats.KEPT)
        return Split.of(tensors["samples"], details["labels"])

    def examples_file(self, task: int) -> Path:
        return self.path / "kept" / f"train-{task:02}.safetensors"

    def keep_examples(self, task: int, train: Split) -> None:
        """So that later bundles have statistics of a class that the memory has lost."""
        if len(train):
            (path := self.examples_file(task)).parent.mkdir(exist_ok=True)
            tensors = {"samples": train.read(), "origins": train.origins}
            write_tensors(path, formats.KEPT, tensors, labels=train.labels.tolist())

    def examples(self, task: int) -> Split | None:
        if not self.examples_file(task).is_file():
            return None
        tensors, details = read_tensors(self.examples_file(task), formats.KEPT)
        return Split.of(tensors["samples"], details["labels"], tensors["origins"])

    @property
    def tasks_learnt(self) -> int:
        tasks = range(1, len(self.plan.tasks) + 1)
        return max((task for task in tasks if self.checkpoint(task).is_file()), default=0)

    @property
    def last_task(self) -> int:
        """The last that was finished, whether or not its checkpoint is still there."""
        return max(self.tasks_scored, self.tasks_learnt)

    def create(self, recipe: Recipe, plan: Plan, own_graph: Graph | None = None) -> None:
        # The plan comes first: it marks the folder as ours, should we be killed in between.
        self.save_plan(plan)
        self.network_file.unlink(missing_ok=True)  # a killed start may have had another
        if own_graph is not None:
            save_graph(own_graph, self.network_file)
        write_file(self.recipe_file, recipe.to_toml().encode())

    def save_plan(self, plan: Plan) -> None:
        write_json(self.plan_file, formats.PLAN, plan.model_dump(mode="json"))
        self.plan = plan

    def check_usable(self) -> None:
        """A run is only ever started in an empty folder."""
        if self.exists or not self.path.exists():
            return
        if not self.path.is_dir() or any(not p.name.startswith(".") for p in self.path.iterdir()):
            raise RunError(f"{self.path}: holds something other than a run. Choose a new folder.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One writer at a time, which may write the run's own bundles again."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise RunError(
            f"{folder}: another process is writing here. Wait for it, or stop it."
        ) from None
    with lock, allowing(folder):
        yield
