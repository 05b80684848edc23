"""Lowers a graph for each target, and writes the bundle with every target's files."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from staer_export import Bundle, formats, open_bundle
from staer_export.backends import NUMBER_FORMATS
from staer_export.bundle import GRAPH, PROBES
from staer_export.bundle.manifest import Description, write_manifest
from staer_export.bundle.writing import BundleExtras, check_is_bundle, check_nothing_lost
from staer_export.errors import ExportError
from staer_export.formats import write_tensors
from staer_export.graph import Graph
from staer_export.passes import Pass, round_graph
from staer_export.quantize import QuantizationOptions
from staer_export.storage import save_graph
from staer_export.support import check_nodes
from staer_files import locked, new_folder, recover

from .backends import BUILT_IN, IN_EVERY_BUNDLE
from .backends.integer import INTEGER
from .calibration import Quantized
from .self_check import own_logits
from .target import Destination, Lowered, Target
from .targets import TORCH, target_named


@dataclass(frozen=True)
class TargetGraphs:
    """One network in the form that each of its targets writes."""

    graph: Graph
    by_target: dict[str, Lowered]
    report: list[dict[str, Any]]  # by layer, what quantization cost


def with_number_formats(options: QuantizationOptions, names: Iterable[str]) -> QuantizationOptions:
    """Add the formats that the named targets declare, unless the quantizer tries them anyway."""
    declared = (target_named(name).number_format for name in names)
    return replace(options, formats=tuple(f for f in declared if f and f not in NUMBER_FORMATS))


def lower_for_targets(
    graph: Graph,
    names: Iterable[str],
    quantized: Quantized | QuantizationOptions | None = None,
    samples: np.ndarray | None = None,
) -> TargetGraphs:
    """Run the passes of each named target and of its reference, or raise ExportError.

    The targets of `IN_EVERY_BUNDLE` are added if they support the graph. `quantized` is either the
    integer network that targets share, or the options with which to quantize the graph. A pass that
    has a parameter named `samples` is given the calibration samples.
    """
    # Each graph is cached under the passes that made it, so shared passes run only once.
    graphs: dict[tuple[Pass, ...], Lowered] = {(): graph}
    if isinstance(quantized, Quantized):
        graphs[round_graph,] = quantized.graph

    def lowered(target: Target) -> Lowered:
        check_nodes(graph, target.refusal)
        if target.shares_integers:
            if (round_graph,) not in graphs and not isinstance(quantized, Quantized):
                graphs[round_graph,] = round_graph(graph, quantized)
            check_nodes(graphs[round_graph,], target.refusal)
        for count, each in enumerate(target.passes, 1):
            if (done := target.passes[:count]) not in graphs:
                takes_samples = "samples" in inspect.signature(each).parameters
                more = {"samples": samples} if takes_samples else {}
                graphs[done] = each(graphs[done[:-1]], **more)
        return graphs[target.passes]

    asked = [target_named(name) for name in names]
    asked += [target_named(target.reference) for target in asked if target.reference != TORCH]
    by_target = {target.name: lowered(target) for target in asked}
    for target in IN_EVERY_BUNDLE:
        with suppress(ExportError):
            by_target[target.name] = lowered(target)
    report = quantized.costs if isinstance(quantized, Quantized) else []
    return TargetGraphs(graph, by_target, report)


def write_bundle(
    path: Path,
    graphs: TargetGraphs,
    description: Description,
    *,
    probes: dict[str, np.ndarray],
    kept: BundleExtras,
    dt: float,
) -> Bundle:
    """Write the bundle atomically.

    `probes` holds the `samples` of the bundle's self-check, and their float `logits`. A bundle that
    can't be made again is overwritten only within `replacing(path, True)`.
    """
    manifest = description.model_dump()
    manifest |= {"targets": sorted(graphs.by_target), "dt": dt, "rounding": graphs.report}
    for target in BUILT_IN.values():
        manifest |= target.manifest_entries(graphs.by_target.get(INTEGER.name))
    probes = probes | own_logits(graphs.by_target, probes["samples"])
    with locked(path):
        recover(path)
        check_is_bundle(path)
        with new_folder(path) as folder:
            kept.write(folder)
            write_tensors(folder / PROBES, formats.PROBES, probes)
            save_graph(graphs.graph, folder / GRAPH)
            trained = kept.trained and kept.trained.integer
            destination = Destination(folder, description, dt, kept.statistics, trained)
            for name, lowered in graphs.by_target.items():
                target_named(name).write(lowered, destination)
            write_manifest(folder, manifest)
            # Open the new bundle before the move, so a faulty writer can't destroy the old one.
            check_nothing_lost(path, open_bundle(folder))
        return open_bundle(path)
