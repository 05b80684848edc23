"""Passes that are not particular to one target. A pass maps a graph to an equivalent graph."""

from collections.abc import Callable, Iterable
from typing import Any

from ..backends import number_formats
from ..graph import Graph
from ..integer import IntegerGraph
from ..quantize import QuantizationOptions, quantize
from .lowering import lower

__all__ = ["Pass", "apply", "lower", "round_graph"]

Pass = Callable[..., Any]


def apply(passes: Iterable[Pass], graph: Any) -> Any:
    for each in passes:
        graph = each(graph)
    return graph


def round_graph(
    graph: Graph | IntegerGraph, options: QuantizationOptions | None = None
) -> IntegerGraph:
    """Quantize a lowered graph without samples.

    As a target's first pass, it stands for the bundle's own calibrated integer network.
    """
    if isinstance(graph, IntegerGraph):
        return graph
    options = options or QuantizationOptions()
    return quantize(graph, number_formats(graph, options), options).graph
