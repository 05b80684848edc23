"""The statistics that a task's bundle carries for `teach`, and whether their head is deployed."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import log
from staer_export import Bundle, BundleError, ExportError, open_bundle
from staer_export.bundle.statistics import Statistics
from staer_export.integer import IntegerGraph
from staer_export.passes.feature_layer import choose_feature_layer
from staer_hardware.teach.statistics import shift_for, trained_statistics

from ..networks.build import Arrays
from ..recipe import Recipe
from .store import Run
from .wording import listed

_SAMPLES = 100  # of a class
_EXAMPLES = 20  # of a class, which the run keeps beside its memory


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
        if self._exported and _same_layers(graph, self._exported.trained.integer):
            return self._exported.statistics
        recipe = self._recipe
        try:
            tap = choose_feature_layer(graph, recipe.head_layer, recipe.head_grid)
        except ExportError:  # `teach` says why, and training has refused what was asked for
            return None
        if self.train:
            self.run.keep_examples(self.task, _evenly(self.train, min(_EXAMPLES, recipe.keep_test)))
        samples, shift = self._remembered, shift_for(recipe.augment.shift or 0)
        # A head that is scored as the method's may use no more old samples than the memory has.
        if recipe.head != "lda" or self._missing:
            samples = self._with_examples(samples)
        return trained_statistics(graph, tap, shift, samples) if samples else None

    def deploys(self, statistics: Statistics) -> bool:
        if self._recipe.head != "lda":
            return False
        if self._exported:
            return self._exported.manifest.history.trained_with_lda
        if self._missing:
            log.warning(
                f"The memory holds no sample of {listed(self._missing)} for the `lda` head, so the "
                "network's own is deployed. Train with a method that has a memory, a larger "
                '`buffer`, or `selection = "balanced"`.'
            )
        return not self._missing

    @cached_property
    def _exported(self) -> Bundle | None:
        """The task's own bundle, whose statistics are of samples that may be gone."""
        if self.train is None:
            with suppress(BundleError):
                bundle = open_bundle(self.run.bundle(self.task))
                if bundle.statistics and not bundle.manifest.history.ancestors:
                    return bundle
        return None

    @property
    def _missing(self) -> list[str]:
        held = self._remembered.classes if self._remembered else []
        return [label for label in self.run.plan.classes(self.task) if label not in held]

    @cached_property
    def _remembered(self) -> Split | None:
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

    def _with_examples(self, samples: Split | None) -> Split | None:
        """Each class from the run's examples, where those are more than its `samples`."""
        parts = [part for task in range(1, self.task + 1) if (part := self.run.examples(task))]
        if not parts:
            return samples
        examples = Split.joined(parts).limit(_SAMPLES)
        if not samples:
            return examples
        scarce = Counter(examples.labels) - Counter(samples.labels)
        plenty = set(samples.classes) - set(scarce)
        return Split.joined([samples.of_classes(plenty), examples.of_classes(scarce)])


def _evenly(split: Split, count: int) -> Split:
    """From all over each class: its first samples are often of one writer or one recording."""
    members = (np.flatnonzero(split.labels == label) for label in split.classes)
    chosen = [rows[np.linspace(0, len(rows) - 1, count, dtype=int)] for rows in members]
    return split.select(np.unique(np.concatenate(chosen)))


def _same_layers(first: IntegerGraph, second: IntegerGraph) -> bool:
    """An export may have quantized the network anew, and its spikes are then other ones."""
    pairs = zip(first.layers, second.layers, strict=True)
    return all(np.array_equal(a.bias, b.bias) for a, b in pairs)
