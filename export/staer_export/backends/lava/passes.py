"""Rewrites the integer network for Lava and netx: no pools, small kernels, and for netx a chain.

A sum pool or a Flatten is folded into the synapses that read it. That fails if the windows overlap,
or if a padded reader would reach rows that the pool drops. The pool then becomes relays: a neuron
for each position in each window, whose spikes the reader adds up. A max pool becomes one neuron for
each window.

A head that weighs positions differently reads one last Flatten. An aligned head runs on the host,
and keeps the sum pools before it.
"""

from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from ...errors import ExportError
from ...graph import INPUT, Conv, Flatten, IntegerLif, Layer, Node, Pair, Pool, Shape, Skip, Window
from ...integer import FULL_LEAK, IntegerGraph, IntegerHead
from ...passes.weights import as_conv, copies, placed, regrouped, relay_shortcuts
from ...support import check_nodes
from .support import refused_by_lava

# With weights of 2, this neuron fires in exactly the steps in which a spike reaches it.
_RELAY = IntegerLif(FULL_LEAK - 1, 1, "hard")
_HEAD = ""  # the head's temporary name while pools are folded into it as into a layer
# Lava's Conv keeps its geometry in int8s, and past their range it silently computes wrong sums.
MAX_GEOMETRY = 127


def fold_pooling(graph: IntegerGraph) -> IntegerGraph:
    if all(isinstance(node, Layer) for node in graph.nodes):
        return graph  # building a new graph would check every weight again
    if not all(isinstance(node, Layer | Pool | Flatten) for node in graph.nodes):
        check_nodes(graph, refused_by_lava)
    nodes = {node.name: _any_spike(node, graph) for node in graph.nodes}
    last = list(takewhile(lambda node: not isinstance(node, Layer), reversed(nodes.values())))
    if last and isinstance(graph.head, IntegerHead):
        by_position = graph.head.weight[..., None, None] * np.ones(
            graph.shapes[graph.output][1:], np.int16
        )
        nodes[_HEAD] = _relays(Conv(_HEAD, graph.output, by_position))
        last = []
    on_host = {node.name for node in last}
    # Going backwards, all of a node's readers are layers by the time it is reached.
    for node in reversed(list(nodes.values())):
        if isinstance(node, Pool | Flatten) and node.name not in on_host:
            _remove(node, nodes, graph)

    if not isinstance(layer := nodes.pop(_HEAD, None), Layer):
        return replace(graph, nodes=tuple(nodes.values()))
    assert isinstance(layer.conv, Conv)
    weight, source = layer.conv.weight, layer.conv.source
    if (weight == weight[..., :1, :1]).all():
        weight = weight[..., :1, :1]
    else:
        name = f"{source}_flat"
        while name in nodes:
            name += "_"
        nodes[name] = Flatten(name, source)
    head = replace(graph.head, weight=weight.reshape(len(weight), -1))
    return replace(graph, nodes=tuple(nodes.values()), head=head)


def _any_spike(node: Node, graph: IntegerGraph) -> Node:
    """Turn a max pool into neurons that fire when any spike is in their window."""
    if not (isinstance(node, Pool) and node.kind == "max"):
        return node
    channels, (size, stride, padding) = graph.shapes[node.name][0], node.window
    weight = np.full((channels, 1, *size), 2, np.int16)
    return _relays(Conv(node.name, node.source, weight, None, stride, padding, channels))


def _relays(conv: Conv) -> Layer:
    return Layer(conv.name, (conv,), np.zeros(len(conv.weight), np.int16), _RELAY)


def _remove(node: Pool | Flatten, nodes: dict[str, Node], graph: IntegerGraph) -> None:
    """Fold the node into all its readers, or else make it relays, so branches stay level."""
    source, shape = graph.shapes[node.source], graph.shapes[node.name]
    readers = [n for n in nodes.values() if isinstance(n, Layer) and node.name in n.inputs]
    convs = {
        (layer.name, index): _simplified(as_conv(synapses, shape), shape)
        for layer in readers
        for index, synapses in enumerate(layer.synapses)
        if synapses.source == node.name
    }
    if all(_folds(conv, node, source) for conv in convs.values()):
        del nodes[node.name]
        convs = {key: _folded(conv, node, source) for key, conv in convs.items()}
    elif graph.max_values[node.source] > 1:
        raise ExportError(
            f"Node {node.name} can't become part of the synapses that read it, and Lava has no "
            "other way to pool the input, or counts. Pool in windows that don't overlap and leave "
            "no row or column over, put neurons before it, or deploy on integer or onnx."
        )
    else:
        is_pool = isinstance(node, Pool)
        window = node.window if isinstance(node, Pool) else Window.of(source[1:], 1, 0)
        weight = 2 * copies(source[0], window.size)
        nodes[node.name] = _relays(
            Conv(node.name, node.source, weight, None, *window[1:], source[0])
        )
        for key, conv in convs.items():
            convs[key] = replace(conv, weight=conv.weight.repeat(window.area if is_pool else 1, 1))
    for layer in readers:
        synapses = (convs.get((layer.name, index), s) for index, s in enumerate(layer.synapses))
        nodes[layer.name] = replace(layer, synapses=tuple(synapses))


def _simplified(conv: Conv, source: Shape) -> Conv:
    """Turn a Conv that has one output position into a dense layer."""
    if conv.window.positions(source) != (1, 1):
        return conv
    top, left = conv.window.padding
    weight = placed(regrouped(conv).weight, (-top, -left), source[1:])
    return Conv(conv.name, conv.source, weight)


def _folds(conv: Conv, node: Pool | Flatten, source: Shape) -> bool:
    """Whether `node` can be folded into `conv`. Only shapes decide, so training can't change it."""
    shape = node.output_shape(source)
    if isinstance(node, Flatten):
        return conv.covers(shape)
    size, stride, padding = map(np.array, node.window)
    pooled, reader = np.array(shape[1:]), conv.window
    overlaps = (size > stride) & (pooled > 1)  # the sum of two weights may not fit in 8 bits
    reach = (np.array(reader.positions(shape)) - 1) * reader.stride + reader.size - reader.padding
    leftover = pooled * _stride(node) - padding < source[1:]
    return not (overlaps | leftover & (reach > pooled)).any()


def _folded(conv: Conv, node: Pool | Flatten, source: Shape) -> Conv:
    if isinstance(node, Flatten):
        return Conv(conv.name, node.source, conv.weight.reshape(-1, *source))
    pool, reader, step = node.window, conv.window, np.array(_stride(node))
    size = np.subtract(reader.size, 1) * step + pool.size
    weight = np.zeros((*conv.weight.shape[:2], *size), conv.weight.dtype)
    for y, x in np.ndindex(pool.size):
        weight[..., y :: step[0], x :: step[1]][..., : reader.size[0], : reader.size[1]] = (
            conv.weight
        )
    stride, padding = step * reader.stride, step * reader.padding + pool.padding
    geometry = tuple(stride.tolist()), tuple(padding.tolist())
    return _simplified(Conv(conv.name, node.source, weight, None, *geometry, conv.groups), source)


def _stride(pool: Pool) -> Pair:
    """The stride, raised to the window's size. That only matters along a side with one window."""
    (rows, columns), (down, across), _ = pool.window
    return max(rows, down), max(columns, across)


def narrow_convs(graph: IntegerGraph) -> IntegerGraph:
    """Merge groups until their count fits `MAX_GEOMETRY`, and refuse windows beyond it."""

    def narrowed(synapses: Conv | Skip, layer: str) -> Conv | Skip:
        if isinstance(synapses, Skip) or synapses.covers(graph.shapes[synapses.source]):
            return synapses
        if (largest := max(map(max, synapses.window))) > MAX_GEOMETRY:
            raise ExportError(
                f"Layer {layer} has a kernel, stride or padding of {largest}, with its pooling, "
                f"and Lava's go up to {MAX_GEOMETRY}. Shrink it, or deploy on integer or onnx."
            )
        return within_groups(synapses)

    def rewrite(node: Node, _: dict[str, Node]) -> Node:
        if not isinstance(node, Layer):
            return node
        return replace(node, synapses=tuple(narrowed(s, node.name) for s in node.synapses))

    return graph.rewritten(rewrite)


def within_groups(conv: Conv) -> Conv:
    return regrouped(conv, max(n for n in range(1, MAX_GEOMETRY + 1) if conv.groups % n == 0))


def as_chain(graph: IntegerGraph) -> IntegerGraph:
    graph, previous = relay_shortcuts(graph), INPUT
    for node in graph.nodes:
        if node.inputs != (previous,):
            raise ExportError(
                f"Layer {node.name} reads {' and '.join(node.inputs)}, and netx runs only a chain. "
                "A shortcut fits in one if it carries spikes past a single layer of IF or LIF "
                "neurons, from within that layer's kernel. Export it to lava instead."
            )
        previous = node.name
    return graph


def depths(graph: IntegerGraph) -> dict[str, int]:
    """By node, how many steps its response lags the input. On Lava, synapses take one step."""
    found = {INPUT: 0}
    for node in graph.nodes:
        before = max(found.get(name, 0) for name in node.inputs)  # a delay's source may come later
        found[node.name] = before + isinstance(node, Layer)
    return found


def loader_settings(graph: IntegerGraph) -> dict[str, Any]:
    """The settings that a loader needs, which lava-dl's file format has no place for."""
    head = graph.head
    return {
        "input_limit": graph.input_limit,
        "input_shift": graph.input_shift,
        "input_message_bits": 8,
        "reset_interval": graph.steps,
        "reset_offset": 1,
        "depth": depths(graph)[graph.output] + isinstance(head, IntegerHead),
        "logit_scale": head.scale if isinstance(head, IntegerHead) else None,
    }
