"""A pass is a function from a graph to a graph that computes the same, up to rounding."""

from collections.abc import Callable, Iterable
from typing import Any

from ..graph import Graph
from .chain import as_chain, relay_shortcuts
from .dense import dense_as_conv
from .ends import fed, without_readout
from .folding import fold_after_conv, fold_before_conv
from .fusing import fuse_layers
from .moving import drop_dropout, move_linear_last
from .narrowing import narrow_convs
from .pooling import fold_pooling
from .rounding import round_graph

__all__ = [
    "Pass",
    "apply",
    "as_chain",
    "fed",
    "fold_pooling",
    "lower",
    "narrow_convs",
    "relay_shortcuts",
    "round_graph",
    "without_readout",
]

Pass = Callable[[Any], Any]


def apply(passes: Iterable[Pass], graph: Any) -> Any:
    for each in passes:
        graph = each(graph)
    return graph


def lower(graph: Graph) -> Graph:
    """A trained graph as a bundle holds it, and as every target's own passes take it."""
    folding = fold_after_conv, move_linear_last, fold_before_conv
    return apply((drop_dropout, dense_as_conv, *folding, fuse_layers), graph)
