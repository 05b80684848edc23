"""The statistics that a task's bundle carries for `teach`, and whether their head is deployed."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import log
from staer_export import BundleError, ExportError, open_bundle
from staer_export.integer import IntegerGraph
from staer_export.passes.tapping import tap_of
from staer_export.statistics import Statistics
from staer_hardware.teaching.features import shift_for
from staer_hardware.teaching.gathering import trained_statistics

from ..networks.build import Arrays
from ..recipe import Recipe
from .store import Run
from .wording import listed

_SAMPLES = 100  # of a class


@dataclass(frozen=True)
class TaskTeaching:
    run: Run
    task: int
    memory: Arrays
    train: Split | None  # the task's samples, which are gone once it has been deployed

    @property
    def _recipe(self) -> Recipe:
        return self.run.recipe_of(self.run.plan.stage_of(self.task))

    def statistics(self, graph: IntegerGraph) -> Statistics | None:
        """None where there is no sample, or no layer that a head could read."""
        if self.train is None:
            with suppress(BundleError):
                if held := open_bundle(self.run.bundle(self.task)).statistics:
                    return held
        recipe = self._recipe
        try:
            tap = tap_of(graph, recipe.head_layer, recipe.head_grid)
        except ExportError:  # `teach` says why, and training has refused what was asked for
            return None
        samples, shift = self._samples(), shift_for(recipe.augment.shift or 0)
        return trained_statistics(graph, tap, shift, samples) if samples else None

    def deploys(self, statistics: Statistics) -> bool:
        if self._recipe.head != "lda":
            return False
        classes = self.run.plan.classes(self.task)
        if missing := [label for label in classes if label not in statistics.classes]:
            log.warning(
                f"The memory holds no sample of {listed(missing)} for the `lda` head, so the "
                "network's own is deployed. Train with a method that has a memory, a larger "
                '`buffer`, or `selection = "balanced"`.'
            )
        return not missing

    def _samples(self) -> Split | None:
        """The memory has a known class's samples in proportion; the task has more of a new one."""
        plan, parts = self.run.plan, []
        labels = np.array(plan.classes(self.task))[self.memory.get("targets", [])]
        fresh: set[str] = set()
        if self.train is not None:
            fresh = set(self.train.classes) - set(plan.classes(self.task - 1)).intersection(labels)
            parts.append(self.train.of_classes(fresh))
        if len(labels):
            parts.append(Split.of(self.memory["samples"], labels).of_classes(set(labels) - fresh))
        return Split.joined(part.limit(_SAMPLES) for part in parts) if parts else None
