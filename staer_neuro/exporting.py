"""Writing a bundle from a network in torch, or from another bundle, which needs no torch."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from staer_datasets import Split
from staer_datasets.preprocessing import SignalInput, parse_preprocessing
from staer_datasets.progress import log
from staer_export import Bundle, ExportError
from staer_export.bundle import GRAPH, INTEGER_GRAPH
from staer_export.bundle.detector import Detector
from staer_export.bundle.manifest import MANIFEST, Description, Teaching
from staer_export.bundle.statistics import Statistics
from staer_export.bundle.writing import BundleExtras
from staer_export.graph import Graph
from staer_export.integer import IntegerGraph, IntegerHead
from staer_export.passes.feature_layer import Graphs
from staer_export.quantize import QuantizationOptions
from staer_files import recover
from staer_hardware.backends.integer import INTEGER
from staer_hardware.calibration import Quantized, quantize_on_samples
from staer_hardware.calibration.accuracy import AccuracyCheck, quantize_and_check
from staer_hardware.detect.detector import detector_of
from staer_hardware.exporting import (
    TargetGraphs,
    lower_for_targets,
    with_number_formats,
    write_bundle,
)
from staer_hardware.self_check import probes_for, stored_probes
from staer_hardware.targets import TargetSettings, target_named, with_settings
from staer_hardware.teach.bundle import deployed_by_lda, deployed_by_rule

from .recipe.settings import MAX_QUANTIZATION_LOSS

if TYPE_CHECKING:
    from .networks.runtime import TorchRuntime


def export_network(
    out: Path,
    reference: "TorchRuntime",
    description: Description,
    formats: Collection[str],
    *,
    weights: dict[str, np.ndarray],
    own: Graph | None,
    options: QuantizationOptions,
    samples: Split | None,
    max_loss: float = MAX_QUANTIZATION_LOSS,
    stored: Quantized | None = None,
    dt: float | None = None,
    threads: int = 1,
    statistics_of: Callable[[IntegerGraph], Statistics | None],
    deploys_lda: Callable[[], bool] = lambda: False,
    detector_for: Callable[[IntegerGraph, IntegerGraph | None], Detector | None] = lambda *_: None,
) -> Bundle:
    """Quantize the network that `reference` runs, lower it for `formats`, and write the bundle.

    Quantization is calibrated on `samples`, where it may cost `max_loss` points of accuracy.
    `stored` is an earlier export's integer network. `own` is the graph that `weights` belong to,
    if the user supplied it. `statistics_of` computes the class statistics for `teach`, and
    `deploys_lda` says whether the LDA head that is fitted to them replaces the trained head.
    `detector_for` calibrates a detector for the deployed integer network, and for the same with
    the head that it would have once it is taught.
    """
    graph, classes = reference.graph, description.classes
    check = None
    if samples:
        check = AccuracyCheck.on(samples, classes, reference, graph, max_loss, threads)
    lower = partial(lower_for_targets, names=formats, samples=check.samples if check else None)
    # The quantizer lowers each candidate to see if the targets accept it, so keep the results.
    lower_trained = cache(lambda quantized, graph=graph: lower(graph, quantized=quantized))
    options = with_number_formats(options, formats)
    quantized = _quantize(reference, options, check, stored, lower_trained)

    statistics = statistics_of(quantized.graph) if isinstance(quantized, Quantized) else None
    kept, by_rule = BundleExtras(weights, own, statistics=statistics), None
    if isinstance(quantized, Quantized) and statistics:
        trained = Graphs(graph, quantized.graph)
        by_rule = deployed_by_rule(statistics, trained, statistics.classes).integer
    if isinstance(quantized, Quantized) and statistics and deploys_lda():
        from .networks.runtime import FeatureHeadRuntime

        # The bundle also keeps the network with its trained head, which `teach` starts from.
        kept = replace(kept, trained=trained)
        graph, integer = deployed_by_lda(statistics, trained, classes)
        reference = FeatureHeadRuntime(reference.network, graph, statistics.feature_layer)
        graphs = lower(graph, quantized=replace(quantized, graph=integer))
        record = Teaching(trained_classes=classes, trained_with_lda=True)
        description = description.model_copy(update={"teaching": record})
        if check:
            check = replace(check, reference=reference)
            loss = check.integer_loss(integer)
            check.require(loss, INTEGER.name, 'With `head = "lda"`, try another `head_grid`.')
    else:
        graphs = lower_trained(quantized)
    if check:
        _check_own_quantizers(check, graphs)

    deployed = graphs.by_target.get(INTEGER.name)
    if deployed is not None and isinstance(deployed.head, IntegerHead):
        description = description.model_copy(update={"detector": detector_for(deployed, by_rule)})

    shape = parse_preprocessing(description.input).sample_shape
    probes = probes_for(reference, shape, graph.input_rms, until_firing=own is not None)
    dt = dt or step_length(description)
    return write_bundle(out, graphs, description, probes=probes, kept=kept, dt=dt)


def _quantize(
    reference: "TorchRuntime",
    options: QuantizationOptions,
    check: AccuracyCheck | None,
    stored: Quantized | None,
    lower_for: Callable[[Quantized], TargetGraphs],
) -> Quantized | QuantizationOptions:
    """Return the integer network or, if there is none, the options, so a target can say why."""

    def is_taken(quantized: Quantized) -> bool:
        with suppress(ExportError):
            return bool(lower_for(quantized))
        return False

    stored = stored if stored and is_taken(stored) else None
    with suppress(ExportError):
        if check:
            return quantize_and_check(reference.graph, options, check, is_taken, stored)
        return stored or quantize_on_samples(reference.graph, options, None, reference)
    return replace(options, worst_case=check is None)


def _check_own_quantizers(check: AccuracyCheck, graphs: TargetGraphs) -> None:
    """Check the targets that quantize the float network in a way of their own."""
    for name, lowered in graphs.by_target.items():
        if name != INTEGER.name and (logits_of := target_named(name).own_logits):
            cause = (
                "Its numbers are too coarse for this network, as they are when few neurons fire. "
                "Train longer, or with a larger `width`."
            )
            check.require(check.loss(partial(logits_of, lowered)), name, cause)


def export_bundle(
    bundle: Bundle,
    out: Path,
    formats: Collection[str],
    dt: float | None,
    asked: TargetSettings,
    false_alarms_per_hour: float | None = None,
) -> Bundle:
    """Write a bundle with other formats. Its integers stay: the calibration samples are gone."""
    manifest, settings = bundle.manifest, bundle.manifest.network
    quantized: Quantized | QuantizationOptions
    if INTEGER_GRAPH in manifest.files:
        quantized = Quantized(bundle.integer_graph, manifest.rounding)
    else:
        bits = settings.get("weight_bits") or 8
        options = QuantizationOptions(bits, settings.get("round_by"), worst_case=True)
        quantized = with_number_formats(options, formats)
    description = with_settings(manifest.description, asked)
    if false_alarms_per_hour:
        detector = detector_of(bundle, false_alarms_per_hour)
        description = description.model_copy(update={"detector": detector})
    written = write_bundle(
        out,
        lower_for_targets(bundle.graph, formats, quantized),
        description,
        probes=stored_probes(bundle),
        kept=BundleExtras.of(bundle),
        dt=dt or exported_step_length(bundle),
    )
    gone = sorted(set(manifest.files) - set(written.manifest.files))
    if gone and out.resolve() == bundle.path.resolve():
        log.warning(f"{out}: no longer has {', '.join(gone)}. To keep a format, name it in `--to`.")
    return written


def exported_step_length(bundle: Bundle) -> float:
    """The `dt` that a bundle was written with. Early bundles hold it only in their NIR file."""
    if bundle.manifest.dt is None and "model.nir" in bundle.manifest.files:
        import h5py

        with h5py.File(bundle.file("model.nir")) as file:
            return float(file["node/metadata/dt"][()])
    return bundle.manifest.dt or step_length(bundle.manifest)


def step_length(description: Description) -> float:
    """A step's length in seconds: the network's `dt`, or its share of the window, or 1 ms."""
    how, window = parse_preprocessing(description.input), description.input.get("window")
    if isinstance(how, SignalInput) and how.step_seconds:
        return how.step_seconds
    return description.network.get("dt") or (window / description.steps if window else 1) / 1000


def is_bundle(path: Path) -> bool:
    """Whether `path` holds a bundle or a part of one. Opening a part says what is missing."""
    recover(path)
    return (path / MANIFEST).exists() or (path / GRAPH).exists()
