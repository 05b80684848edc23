"""Nodes that only pass values on go before those that weigh them, so that they carry spikes."""

from dataclasses import replace

import numpy as np

from ..graph import Conv, Delay, Dropout, Flatten, Graph, Node, Pool, Scale, Standardise, constant
from .folding import as_scale


def drop_dropout(graph: Graph) -> Graph:
    def passed_on(name: str) -> str:
        node = graph.by_name.get(name)
        return passed_on(node.source) if isinstance(node, Dropout) else name

    graph = graph.rewritten(lambda node, _: node.reading(*map(passed_on, node.inputs)))
    *rest, last = graph.nodes
    if not isinstance(last, Dropout):
        return graph
    follows = rest and rest[-1].name == last.source
    return replace(graph, nodes=(*rest, *[Scale(last.name, last.source, 1.0)] * (not follows)))


def move_linear_last(graph: Graph) -> Graph:
    """Conv → Delay becomes Delay → Conv, and a scaling goes after a Delay, a Pool or a Flatten."""
    # The count has a bound, since a cycle without neurons could be turned for ever.
    for _ in range(len(graph.nodes) ** 2):
        if not (swap := next(filter(None, (_swap(node, graph) for node in graph.nodes)), None)):
            break
        place = list(graph.by_name).index(swap[1].name)
        nodes = *graph.nodes[:place], *swap, *graph.nodes[place + 1 :]
        graph = replace(graph, nodes=nodes).rewritten(lambda node, _: node)
    return graph


def _swap(node: Node, graph: Graph) -> tuple[Node, Node] | None:
    """`node` and its source in the other order. The second takes the name that is read."""
    if not isinstance(node, Delay | Pool | Flatten):
        return None
    linear = graph.by_name.get(node.source)
    if not isinstance(linear, Conv | Scale | Standardise):
        return None
    if (last := _after(node, linear, graph)) is None:
        return None
    first = replace(node, name=graph.unused_name(node.name), source=linear.source)
    if isinstance(first, Delay):
        first = replace(first, shape=graph.shapes[linear.source])
    return first, replace(last, name=node.name, source=first.name)


def _after(
    node: Delay | Pool | Flatten, linear: Conv | Scale | Standardise, graph: Graph
) -> Conv | Scale | None:
    """What `linear` is once it follows `node`. No shift passes a delay's zeros, or padding."""
    if isinstance(linear, Conv):
        has_bias = linear.bias is not None and linear.bias.any()
        return linear if isinstance(node, Delay) and not has_bias else None
    scale = as_scale(linear)
    if isinstance(node, Delay):
        return None if np.any(scale.shift) else scale
    if isinstance(node, Flatten):
        source, flat = graph.shapes[node.source], graph.shapes[node.name]
        gain, shift = (
            constant(np.broadcast_to(each, source).reshape(flat), flat)
            for each in (scale.gain, scale.shift)
        )
        return replace(scale, gain=gain, shift=shift)
    if not scale.is_by_channel or (node.kind == "max" and np.min(scale.gain) < 0):
        return None
    if np.any(scale.shift) and node.window.padding != (0, 0):
        return None
    return replace(scale, shift=scale.shift * (node.window.area if node.kind == "sum" else 1))
