"""A pass is a function from a graph to a graph that computes the same, up to rounding."""

from collections.abc import Callable, Iterable
from typing import Any

from ..graph import Graph
from .chain import as_chain
from .dense import dense_as_conv
from .folding import fold_after_conv, fold_before_conv
from .fusing import fuse_layers
from .rounding import round_graph

__all__ = ["Pass", "apply", "as_chain", "lower", "round_graph"]

Pass = Callable[[Any], Any]


def apply(passes: Iterable[Pass], graph: Any) -> Any:
    for each in passes:
        graph = each(graph)
    return graph


def lower(graph: Graph) -> Graph:
    """A trained graph as a bundle holds it, and as every target's own passes take it."""
    return apply((dense_as_conv, fold_after_conv, fold_before_conv, fuse_layers), graph)
