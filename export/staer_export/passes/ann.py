"""Rewrites before and after a trained ANN's conversion to spikes, which need no samples."""

import math
from dataclasses import replace

import numpy as np

from ..graph import (
    INPUT,
    Add,
    Conv,
    Dense,
    Flatten,
    Graph,
    Layer,
    LinearHead,
    Neurons,
    Node,
    Norm,
    Pad,
    Pool,
    Scale,
    Skip,
    Standardise,
)
from ..graph.graph import needed_by
from .lowering import as_scale, drop_dropout, lower, padded_before

_GRID_BITS = 8  # the grid is 1/256 to 1/512 of a typical weight


def simplified(graph: Graph) -> Graph:
    """Drop dropout, make BN a fixed scale, join padding to convolutions, and pool after ReLU.

    Integer targets can take the maximum of spikes, but not of the real numbers before them.
    """

    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if isinstance(node, Norm | Standardise):
            return as_scale(node)
        source = before.get(node.inputs[0])
        if isinstance(node, Conv) and isinstance(source, Pad):
            return padded_before(node, source)
        if not isinstance(node, Neurons):
            return node
        rising: list[Node] = [node]  # none of these changes which of a window's values is largest
        while isinstance(source, Scale) and source.is_by_channel and np.min(source.gain) > 0:
            rising, source = [source, *rising], before.get(source.source)
        if not (isinstance(source, Pool) and source.kind == "max"):
            return node
        last = source.source
        for each in rising:
            name = graph.unused_name(f"{each.name}.unpooled")
            before[name], last = replace(each.reading(last), name=name), name
        return replace(source, name=node.name, source=last)

    return drop_dropout(graph).rewritten(rewrite)


def split_classifier(graph: Graph) -> tuple[Graph, np.ndarray]:
    """Make a simplified ANN's last linear layer the head. Return its bias too, which no head has.

    Without such a layer, the head is the identity.
    """
    whole = _ending_at(graph, graph.output)
    outputs = whole.shapes[whole.output][0]
    gain, bias, last = np.ones(outputs), np.zeros(outputs), whole.by_name.get(whole.output)
    while isinstance(last, Scale) and last.is_by_channel:
        gain, bias = gain * np.ravel(last.gain), bias + gain * np.ravel(last.shift)
        last = whole.by_name.get(last.source)
    if not isinstance(last, Conv | Dense) or last.source == INPUT or not _is_pointwise(last):
        identity = LinearHead(np.eye(outputs, dtype=np.float32))
        return replace(whole, head=identity), np.zeros(outputs)
    head = LinearHead((gain[:, None] * last.weight.reshape(outputs, -1)).astype(np.float32))
    bias = bias if last.bias is None else bias + gain * last.bias
    return replace(_ending_at(whole, last.source), head=head), bias


def _is_pointwise(node: Conv | Dense) -> bool:
    return isinstance(node, Dense) or (node.groups, *node.window) == (1, (1, 1), (1, 1), (0, 0))


def _ending_at(graph: Graph, name: str) -> Graph:
    """Cut the graph after `name`, or earlier if the head's mean over positions does the rest."""
    node = graph.by_name[name]
    while (source := node.inputs[0]) != INPUT and _is_mean_over_positions(node, graph):
        node = graph.by_name[source]
    head = LinearHead(np.empty((0, graph.shapes[node.name][0]), np.float32))
    return replace(graph, nodes=needed_by(node.name, graph.by_name), head=head)


def _is_mean_over_positions(node: Node, graph: Graph) -> bool:
    sides = graph.shapes[node.inputs[0]][1:]
    if isinstance(node, Pool):
        return node.kind == "average" and (node.window.size, node.window.padding) == (sides, (0, 0))
    return isinstance(node, Flatten) and sides == (1, 1)


def multiply_adds(graph: Graph) -> int:
    """Count the multiply-adds of an ANN's layers for one sample, those on the padding included."""
    weighted = (node for node in graph.nodes if isinstance(node, Conv | Dense))
    return sum(node.weight.size * math.prod(graph.shapes[node.name][1:]) for node in weighted)


def folded(graph: Graph) -> Graph:
    """Fold all scales into weights `on_grid`, but keep the nodes apart, so that they can train."""
    lowered = lower(graph)

    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if not isinstance(node, Layer):
            return node
        terms = []
        for index, each in enumerate(node.synapses):
            if isinstance(each, Skip):
                weight = np.full((len(node.bias), 1, 1, 1), each.gain)
                each = Conv("", each.source, weight, groups=len(weight))
            name = lowered.unused_name(f"{node.name}.weights{index or ''}")
            bias = on_grid(node.bias) if index == 0 and node.bias.any() else None
            before[name] = replace(each, name=name, weight=on_grid(each.weight), bias=bias)
            terms.append(name)
        if len(terms) > 1:
            name = lowered.unused_name(f"{node.name}.sum")
            before[name] = Add(name, tuple(terms))
        return Neurons(node.name, name, node.neuron)  # type: ignore[arg-type]

    return lowered.rewritten(rewrite)


def on_grid(weights: np.ndarray) -> np.ndarray:
    """Round weights to multiples of a power of two, so that fp32 sums their spikes exactly.

    Otherwise each runtime's order of adding would change a few counts by one. In a deep network,
    every such change causes more in the next layer, until the runtimes' answers differ.
    """
    _, exponent = math.frexp(math.sqrt(np.square(weights, dtype=np.float64).mean()))
    step = 2.0 ** (exponent - 1 - _GRID_BITS)
    return (np.rint(weights / step) * step).astype(np.float32)
