"""Exporting one task of a run: its checkpoint, its calibration samples and its class statistics."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from staer_datasets import Split
from staer_datasets.preprocessing import ImageInput
from staer_datasets.progress import log
from staer_export import Bundle, BundleError, ExportError, open_bundle
from staer_export.backends import number_formats
from staer_export.bundle import INTEGER_GRAPH, WEIGHTS
from staer_export.bundle.detector import Detector
from staer_export.bundle.manifest import Description, read_manifest
from staer_export.bundle.statistics import Statistics
from staer_export.bundle.writing import belongs_to_run
from staer_export.graph import Graph, LinearHead
from staer_export.integer import IntegerGraph
from staer_export.passes.ann import on_grid
from staer_export.passes.feature_layer import choose_feature_layer
from staer_export.quantize import QuantizationOptions
from staer_export.quantize.network import quantize_head
from staer_hardware.calibration import Quantized
from staer_hardware.detect.calibration import calibrate
from staer_hardware.evaluate import LEARNT_WHOLE
from staer_hardware.targets import TargetSettings, with_settings
from staer_hardware.teach.statistics import shift_for, trained_statistics

from ..errors import RunError, listed
from ..exporting import export_network
from ..learning.augment import augment
from ..methods import method_named
from ..networks.build import Arrays, part_of
from ..networks.origin import digest
from ..networks.quantization import quantization_options
from ..networks.runtime import trained_runtime
from ..recipe import Recipe, ResolvedAugmentation, keys_that_are
from ..recipe.detector_defaults import detects
from .store import Run, check_network, misfit_reported, network_of, read_checkpoint

_TASK_SAMPLES = 100  # samples of the current task that quantization is calibrated on
_SAMPLES = 100  # per class, for the statistics of `teach`
_EXAMPLES = 20  # training samples per class that the run stores beside its replay memory


def export_task(
    run: Run,
    task: int,
    out: Path,
    formats: Collection[str],
    dt: float | None = None,
    asked: TargetSettings | None = None,
    train: Split | None = None,
    max_loss: float | None = None,
    false_alarms_per_hour: float | None = None,
) -> Bundle:
    """Write the network as it was after `task` to a bundle, from that task's checkpoint.

    `train` holds the task's samples, if they are still at hand. `max_loss` is the accuracy that
    quantization may cost, in points. It and `false_alarms_per_hour` override the recipe's.
    """
    recipe, plan, state = run.recipe, run.plan, read_checkpoint(run, task)
    weights, memory = deployed_weights(state), part_of(state, "memory")
    del state  # free the optimiser and the other networks, which are large
    if plan.conversion:
        weights |= {key: on_grid(each) for key, each in weights.items() if key.startswith("nodes.")}
    with misfit_reported(run.checkpoint(task)):
        reference = trained_runtime(run.graph, weights)
    description = Description(
        classes=plan.classes(task),
        tasks=plan.tasks[:task],
        domains=plan.domains[:task],
        steps=reference.steps,
        input=plan.input.model_dump(mode="json"),
        split=_split_of(run, task),
        network=network_of(recipe),
        method=recipe.method,
        previous=_hash_of(run.bundle(task - 1)),
        conversion=plan.conversion,
    )
    threads = torch.get_num_threads()  # while a run trains, this is its setting
    teaching = TaskTeaching(run, task, memory, train, threads)
    samples = _calibration_samples(memory, description.classes, train)
    options = quantization_options(recipe)
    stored = _stored_integers(run.bundle(task)) if train is None else None
    if not stored and (recipe.freeze or not method_named(recipe.method).trains_weights):
        stored = _unchanged_integers(run.bundle(task - 1), reference.graph, options)
    return export_network(
        out,
        reference,
        with_settings(description, asked or {}),
        formats,
        weights=weights,
        own=run.own_graph,
        options=options,
        samples=samples,
        max_loss=recipe.max_quantization_loss if max_loss is None else max_loss,
        stored=stored,
        dt=dt,
        threads=threads,
        statistics_of=teaching.statistics,
        deploys_lda=teaching.deploys_lda,
        detector_for=partial(_detector, run, task, samples, train is None, false_alarms_per_hour),
    )


def _detector(
    run: Run,
    task: int,
    samples: Split | None,
    is_again: bool,
    false_alarms_per_hour: float | None,
    graph: IntegerGraph,
    by_rule: IntegerGraph | None,
) -> Detector | None:
    """Calibrate the task's detector. Exporting again reuses it, since the task's data is gone."""
    recipe, how = run.recipe_of(run.plan.stage_of(task)), run.plan.input
    with suppress(BundleError):
        stored = open_bundle(run.bundle(task)) if is_again else None
        if stored and stored.manifest.detector and _same_layers(graph, stored.integer_graph):
            return stored.manifest.detector.allowing(false_alarms_per_hour)
    if isinstance(how, ImageInput) or not (samples and detects(recipe, how)):
        if false_alarms_per_hour:
            raise ExportError(f"{run.path}: has no detector. Leave out `false_alarms_per_hour`.")
        return None
    found = calibrate(graph, how, samples.read(), run.background(task), recipe.event_ms, by_rule)
    return found.allowing(false_alarms_per_hour or recipe.false_alarms_per_hour)


def bundle_without_checkpoint(run: Run, task: int) -> Bundle | None:
    """Return the task's bundle if its checkpoint has been dropped, and otherwise None."""
    if not (learnt := run.last_task):
        raise RunError(
            f"{run.path}: has finished no task yet. Run `staer train` again to resume it."
        )
    if task == learnt or run.checkpoint(task).is_file():
        return None
    if not run.bundle(task).is_dir():
        raise RunError(
            f"{run.path}: has no checkpoint for task {task}. The last is for task {learnt}."
        )
    bundle = open_bundle(run.bundle(task))
    check_network(run, bundle.path, bundle.manifest.network)
    return bundle


def is_export_of(run: Run, path: Path) -> bool:
    """Whether the bundle at `path` holds one of the run's tasks, so the run can make it again."""
    with suppress(BundleError):
        old = read_manifest(path)
        if not (old.history.ancestors or belongs_to_run(path)):
            own = read_manifest(run.bundle(len(old.tasks)))
            return own.files[WEIGHTS] == old.files.get(WEIGHTS)
    return False


def _calibration_samples(memory: Arrays, classes: list[str], train: Split | None) -> Split | None:
    """Join some samples of the task with the replay memory, which stands for the earlier tasks."""
    parts = [] if train is None else [train.spread(_TASK_SAMPLES)]
    if len(memory.get("targets", ())):
        parts.append(Split.of(memory["samples"], np.array(classes)[memory["targets"]]))
    return Split.joined(parts) if parts else None


def _stored_integers(path: Path) -> Quantized | None:
    with suppress(BundleError):
        if INTEGER_GRAPH in (bundle := open_bundle(path)).manifest.files:
            return Quantized(bundle.trained.integer, bundle.manifest.rounding)
    return None


def _unchanged_integers(path: Path, graph: Graph, options: QuantizationOptions) -> Quantized | None:
    """If only the head has learnt since the bundle at `path`, keep that bundle's integer layers."""
    with suppress(BundleError, ExportError):
        if INTEGER_GRAPH in (bundle := open_bundle(path)).manifest.files:
            floats, integer = bundle.trained
            if isinstance(graph.head, LinearHead) and digest(floats.nodes) == digest(graph.nodes):
                limit = number_formats(graph, options)[0].max_head_sum
                read = integer.shapes[integer.output], integer.max_values[integer.output]
                head = quantize_head(graph.head, *read, integer.output_unit, limit)
                return Quantized(replace(integer, head=head), bundle.manifest.rounding)
    return None


def deployed_weights(state: Arrays) -> Arrays:
    """Pick from a checkpoint the weights to export: the moving average, and the method's head."""
    return part_of(state, "average") | part_of(state, "readout")


def _split_of(run: Run, task: int) -> dict[str, Any]:
    split = run.recipe_of(run.plan.stage_of(task)).model_dump(include=keys_that_are("split"))
    stages = run.plan.until(task).stages
    whole = {c for stage in stages for c, kind in stage.scored_as.items() if kind == "training"}
    return split | ({LEARNT_WHOLE: sorted(whole)} if whole else {})


def _hash_of(bundle: Path) -> str | None:
    try:
        return read_manifest(bundle).hash
    except BundleError:  # the first task, or a bundle that has been moved away
        return None


@dataclass(frozen=True)
class TaskTeaching:
    """Computes the class statistics that one task's bundle stores for `teach`."""

    run: Run
    task: int
    memory: Arrays
    train: Split | None  # the task's samples, which are gone once it has been deployed
    threads: int

    @property
    def _recipe(self) -> Recipe:
        return self.run.recipe_of(self.run.plan.stage_of(self.task))

    def statistics(self, graph: IntegerGraph) -> Statistics | None:
        """Return None if there is no sample, or no layer that a head could read."""
        if self._exported and _same_layers(graph, self._exported.trained.integer):
            return self._exported.statistics
        recipe = self._recipe
        try:
            feature_layer = choose_feature_layer(
                graph, recipe.head_layer, recipe.head_grid, recipe.head == "lda"
            )
        except ExportError:  # no layer suits a head, which `teach` will explain
            return None
        if self.train:
            self.run.keep_examples(self.task, _evenly(self.train, min(_EXAMPLES, recipe.keep_test)))
        pixels = 0 if recipe.augment.signal else recipe.augment.shift or 0  # a signal's is in time
        samples, shift = self._remembered, shift_for(pixels)
        # A deployed head counts as the method's result, so it may use only the replay memory.
        if recipe.head != "lda" or self._missing:
            samples = self._with_examples(samples)
        settings = ResolvedAugmentation(**recipe.augment.model_dump(exclude_none=True))
        vary = None
        if method_named(recipe.method).trains_weights:
            vary = partial(augment, settings=settings, rng=np.random.default_rng(0))
        if not samples:
            return None
        return trained_statistics(graph, feature_layer, shift, samples, vary, self.threads)

    def deploys_lda(self) -> bool:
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
        """The task's earlier bundle, whose statistics are reused since the samples may be gone."""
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
        """Samples of each class: from the task for a new class, else from the replay memory."""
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
        """Replace a class's `samples` with the run's stored examples, where those are more."""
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
    """Pick `count` samples evenly from each class, whose first ones often share a source."""
    members = (np.flatnonzero(split.labels == label) for label in split.classes)
    chosen = [rows[np.linspace(0, len(rows) - 1, count, dtype=int)] for rows in members]
    return split.select(np.unique(np.concatenate(chosen)))


def _same_layers(first: IntegerGraph, second: IntegerGraph) -> bool:
    """Whether two quantizations agree. If not, their spikes differ, and so do the statistics."""
    pairs = zip(first.layers, second.layers, strict=True)
    return all(np.array_equal(a.bias, b.bias) for a, b in pairs)
