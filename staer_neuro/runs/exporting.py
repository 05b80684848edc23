"""A network in torch, such as a run's checkpoint, to a bundle."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from staer_datasets import Split
from staer_datasets.preparation import parse_preparation
from staer_export import Bundle, BundleError, ExportError, open_bundle
from staer_export.bundle import INTEGER_GRAPH
from staer_export.bundle.manifest import Description, Teaching, read_manifest
from staer_export.bundle.statistics import Statistics
from staer_export.bundle.writing import Kept
from staer_export.graph import Graph
from staer_export.integer import IntegerGraph
from staer_export.passes.feature_layer import Graphs
from staer_export.quantize import QuantizationOptions
from staer_hardware.backends.integer import INTEGER
from staer_hardware.calibration import Quantized, quantize_on_samples
from staer_hardware.calibration.checking import Check, checked, integer_logits
from staer_hardware.evaluate import LEARNT_WHOLE
from staer_hardware.exporting import (
    TargetGraphs,
    lower_for_targets,
    with_number_formats,
    write_bundle,
)
from staer_hardware.self_check import probes_for
from staer_hardware.targets import TargetSettings, target_named, with_settings
from staer_hardware.teach.head import Discriminant

from ..learning.machine import thread_count
from ..networks.build import Arrays, part_of
from ..networks.rounded import quantization_options
from ..networks.runtime import FeatureHeadRuntime, TorchRuntime, trained_runtime
from ..recipe import keys_that_are
from ..recipe.settings import MAX_QUANTIZATION_LOSS
from .converting import export_bundle, step_length
from .errors import RunError
from .integrity import check_network, fitting, network_of, read_checkpoint
from .store import Run
from .task_statistics import TaskTeaching

_TASK_SAMPLES = 100


class Teachable(Protocol):
    """The statistics that a bundle carries for `teach`, and whether their head is deployed."""

    def statistics(self, graph: IntegerGraph) -> Statistics | None: ...
    def deploys(self, statistics: Statistics) -> bool: ...


def export_run(
    run: Run,
    task: int | None,
    out: Path,
    formats: Collection[str],
    dt: float | None,
    asked: TargetSettings,
    max_loss: float | None,
) -> Bundle:
    """From the task's checkpoint, or from its bundle once the checkpoint has been dropped."""
    if not (learnt := run.last_task):
        raise RunError(
            f"{run.path}: has finished no task yet. Run `staer train` again to resume it."
        )
    task = learnt if task is None else task
    if task == learnt or run.checkpoint(task).is_file():
        with thread_count(run.recipe.threads):
            return export_task(run, task, out, formats, dt, asked, max_loss=max_loss)
    if not run.bundle(task).is_dir():
        raise RunError(
            f"{run.path}: has no checkpoint for task {task}. The last is for task {learnt}."
        )
    bundle = open_bundle(run.bundle(task))
    check_network(run, bundle.path, bundle.manifest.network)
    return export_bundle(bundle, out, formats, dt, asked)


def export_task(
    run: Run,
    task: int,
    out: Path,
    formats: Collection[str],
    dt: float | None = None,
    asked: TargetSettings | None = None,
    train: Split | None = None,
    max_loss: float | None = None,
) -> Bundle:
    """`train` holds the task's samples, if they are still at hand. `max_loss` is in points."""
    recipe, plan, state = run.recipe, run.plan, read_checkpoint(run, task)
    weights, memory = deployed_weights(state), part_of(state, "memory")
    del state  # its optimiser and its other networks are large
    with fitting(run.checkpoint(task)):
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
    )
    return export_network(
        out,
        reference,
        with_settings(description, asked or {}),
        formats,
        weights=weights,
        own=run.own_graph,
        options=quantization_options(recipe),
        samples=_calibration_samples(memory, description.classes, train),
        max_loss=recipe.max_quantization_loss if max_loss is None else max_loss,
        stored=_stored_integers(run.bundle(task)) if train is None else None,
        dt=dt,
        teaching=TaskTeaching(run, task, memory, train),
    )


def export_network(
    out: Path,
    reference: TorchRuntime,
    description: Description,
    formats: Collection[str],
    *,
    weights: Arrays,
    own: Graph | None,
    options: QuantizationOptions,
    samples: Split | None,
    max_loss: float = MAX_QUANTIZATION_LOSS,
    stored: Quantized | None = None,
    dt: float | None = None,
    teaching: Teachable | None = None,
) -> Bundle:
    """Quantization is calibrated and checked on `samples`; `stored` is an earlier export's.

    `own` is a user's network, which `weights` belong to.
    """
    graph, is_own = reference.graph, own is not None
    check = Check.on(samples, description.classes, reference, graph, max_loss) if samples else None
    lowered = partial(lower_for_targets, names=formats, samples=check.samples if check else None)
    lower_once = cache(lambda quantized: lowered(reference.graph, quantized=quantized))
    rounded = _quantize(reference, with_number_formats(options, formats), check, stored, lower_once)
    graphs = None
    kept = Kept(weights, own)
    if teaching and isinstance(rounded, Quantized):
        statistics, classes = teaching.statistics(rounded.graph), description.classes
        kept = replace(kept, statistics=statistics)
        if statistics and teaching.deploys(statistics):
            kept = replace(kept, trained=(trained := Graphs(graph, rounded.graph)))
            graph, integer = Discriminant(statistics).deployed(trained, classes)
            reference = FeatureHeadRuntime(reference.network, graph, statistics.tap)
            graphs = lowered(graph, quantized=replace(rounded, graph=integer))
            record = Teaching(trained_classes=classes, trained_with_lda=True)
            description = description.model_copy(update={"teaching": record})
            if check:
                check = replace(check, reference=reference)
                loss = check.loss(integer_logits(integer))
                check.require(loss, INTEGER.name, 'With `head = "lda"`, try another `head_grid`.')
    graphs = graphs or lower_once(rounded)
    if check:
        _check_own_quantizers(check, graphs)
    shape = parse_preparation(description.input).sample_shape
    return write_bundle(
        out,
        graphs,
        description,
        probes=probes_for(reference, shape, graph.input_rms, until_firing=is_own),
        kept=kept,
        dt=dt or step_length(description),
    )


def _quantize(
    reference: TorchRuntime,
    options: QuantizationOptions,
    check: Check | None,
    stored: Quantized | None,
    lower_for: Callable[[Quantized], TargetGraphs],
) -> Quantized | QuantizationOptions:
    """Without an integer form, return the options, so that a target that needs one says why."""

    def is_taken(quantized: Quantized) -> bool:
        with suppress(ExportError):
            return bool(lower_for(quantized))
        return False

    stored = stored if stored and is_taken(stored) else None
    with suppress(ExportError):
        if check:
            return checked(reference.graph, options, check, is_taken, stored)
        return stored or quantize_on_samples(reference.graph, options, None, reference)
    return replace(options, worst_case=check is None)


def _check_own_quantizers(check: Check, graphs: TargetGraphs) -> None:
    """Check the targets that quantize the float network in a way of their own."""
    for name, lowered in graphs.by_target.items():
        if name != INTEGER.name and (logits_of := target_named(name).own_logits):
            cause = (
                "Its numbers are too coarse for this network, as they are when few neurons fire. "
                "Train longer, or with a larger `width`."
            )
            check.require(check.loss(partial(logits_of, lowered)), name, cause)


def _calibration_samples(memory: Arrays, classes: list[str], train: Split | None) -> Split | None:
    """The memory stands for the earlier tasks, and a method may have none."""
    parts = [] if train is None else [train.spread(_TASK_SAMPLES)]
    if len(memory.get("targets", ())):
        parts.append(Split.of(memory["samples"], np.array(classes)[memory["targets"]]))
    return Split.joined(parts) if parts else None


def _stored_integers(path: Path) -> Quantized | None:
    with suppress(BundleError):
        if INTEGER_GRAPH in (bundle := open_bundle(path)).manifest.files:
            return Quantized(bundle.trained.integer, bundle.manifest.rounding)
    return None


def deployed_weights(state: Arrays) -> Arrays:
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
