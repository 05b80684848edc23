"""From the trained graph to a bundle with each target's files."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from staer_export import Bundle, ExportError
from staer_export.graph import Graph
from staer_export.manifest import Description
from staer_export.passes.rounding import RoundingOptions, round_graph
from staer_export.support import check_nodes
from staer_export.write import Kept, write_bundle

from ..calibration import Rounded
from ..self_check import own_logits
from . import IN_EVERY_BUNDLE, target_named
from .integer import INTEGER
from .record import TORCH, Destination, Lowered, Target

_ROUNDING = (round_graph,)


def lower(
    graph: Graph, names: Iterable[str], rounded: Rounded | RoundingOptions | None = None
) -> dict[str, Lowered]:
    """The graph after the passes of each named target, and of its reference.

    The targets that are in every bundle are added if they take it. Those that start by rounding
    get the graph that is `rounded` already, or else round with those options.
    """
    # By the passes that made them, so that what targets share, such as rounding, is done once.
    graphs: dict[tuple[object, ...], Lowered] = {(): graph}

    if isinstance(rounded, Rounded):
        graphs[_ROUNDING] = rounded.graph

    def lowered(target: Target) -> Lowered:
        check_nodes(graph, target.refusal)
        if target.passes[:1] == _ROUNDING:
            if _ROUNDING not in graphs and not isinstance(rounded, Rounded):
                graphs[_ROUNDING] = round_graph(graph, rounded)
            check_nodes(graphs[_ROUNDING], target.refusal)
        for count, apply in enumerate(target.passes, 1):
            if (done := target.passes[:count]) not in graphs:
                graphs[done] = apply(graphs[done[:-1]])
        return graphs[target.passes]

    asked = [target_named(name) for name in names]
    asked += [target_named(target.reference) for target in asked if target.reference != TORCH]
    by_name = {target.name: lowered(target) for target in asked}
    for target in IN_EVERY_BUNDLE:
        with suppress(ExportError):
            by_name[target.name] = lowered(target)
    return by_name


def export_graph(
    path: Path,
    graph: Graph,
    names: Iterable[str],
    description: Description,
    *,
    probes: dict[str, np.ndarray],
    kept: Kept,
    dt: float,
    rounded: Rounded | RoundingOptions | None = None,
) -> Bundle:
    """`probes` holds the `samples` that the bundle checks itself by, and their float `logits`."""
    graphs = lower(graph, names, rounded)

    def write_targets(folder: Path) -> None:
        for name, lowered in graphs.items():
            target_named(name).write(lowered, Destination(folder, description, dt))

    costs = rounded.costs if isinstance(rounded, Rounded) else []
    return write_bundle(
        path,
        graph,
        graphs.get(INTEGER.name),
        {**description.model_dump(), "targets": sorted(graphs), "dt": dt, "rounding": costs},
        kept=kept,
        probes=probes | own_logits(graphs, probes["samples"]),
        write_targets=write_targets,
    )
