"""Rewrites integer synapses into equivalent forms, and removes shortcuts, for several targets."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..graph import Conv, Delay, Flatten, IntegerLif, Layer, Node, Pair, Shape, Skip, Topology
from ..integer import MAX_WEIGHT, IntegerGraph


def as_conv(synapses: Conv | Skip, source: Shape) -> Conv:
    if isinstance(synapses, Conv):
        return synapses
    weight = np.full((source[0], 1, 1, 1), synapses.gain, np.int16)
    return Conv("skip", synapses.source, weight, groups=source[0])


def regrouped(conv: Conv, groups: int = 1) -> Conv:
    """The same Conv with fewer groups, filled up with zeros. `groups` must divide its own count."""
    merged, (outputs, inputs, *size) = conv.groups // groups, conv.weight.shape
    weight = np.zeros((outputs, merged, inputs, *size), conv.weight.dtype)
    rows = np.arange(outputs)
    weight[rows, rows // (outputs // conv.groups) % merged] = conv.weight
    return replace(conv, weight=weight.reshape(outputs, -1, *size), groups=groups)


def copies(channels: int, size: Pair) -> np.ndarray:
    """Depthwise weights that copy each position of a window to an output channel of its own."""
    return np.tile(
        np.eye(size[0] * size[1], dtype=np.int16).reshape(-1, 1, *size), (channels, 1, 1, 1)
    )


def placed(weight: np.ndarray, corner: Pair, size: Pair) -> np.ndarray:
    """A kernel of `size` with `weight` at `corner` and zeros elsewhere. Overhang is dropped."""
    before = np.maximum(corner, 0)
    row, column = before - corner
    kernel = weight[..., row:, column:]
    after = np.maximum(np.subtract(size, before) - kernel.shape[2:], 0)
    return np.pad(kernel, [(0, 0), (0, 0), *zip(before, after, strict=True)])[
        ..., : size[0], : size[1]
    ]


def vectors(graph: Topology) -> set[str]:
    """The dense layers, Flatten nodes and their delays that nothing reads as a map.

    In netx and NIR, a vector can't become a map again.
    """

    def is_dense(layer: Layer) -> bool:
        sources = (graph.shapes[name] for name in layer.inputs)
        pairs = zip(layer.synapses, sources, strict=True)
        return all(regrouped(as_conv(synapses, shape)).covers(shape) for synapses, shape in pairs)

    def is_map(node: Node) -> bool:
        neighbours = {reader.name for reader in graph.readers(node.name)}
        return not found >= neighbours | ({node.source} if isinstance(node, Delay) else set())

    found = {node.name for node in graph.nodes if isinstance(node, Flatten | Delay)}
    found |= {layer.name for layer in graph.layers if is_dense(layer)}
    while maps := {name for name in found if is_map(graph.by_name[name])}:
        found -= maps
    return found


def relay_shortcuts(graph: IntegerGraph) -> IntegerGraph:
    """Remove the shortcuts of residual blocks where possible, for formats that can't run branches.

    A block's first layer gets extra channels, after its own, that repeat the shortcut's input. The
    second layer reads those channels with the shortcut's weights.
    """
    nodes = dict(graph.by_name)
    for first, second in pairwise(graph.layers):
        if second.shortcut and (block := _relayed(first, second, graph)):
            nodes[first.name], nodes[second.name] = block
    return replace(graph, nodes=tuple(nodes.values()))


def _relayed(first: Layer, second: Layer, graph: IntegerGraph) -> tuple[Layer, Layer] | None:
    """A block's two layers with the shortcut relayed through the first, or None if it can't be."""
    neuron, source = first.neuron, first.conv.source
    if not isinstance(neuron, IntegerLif) or neuron.varies or graph.max_values[source] > 1:
        return None
    lift = (int(neuron.threshold) + 2) // 2 * 2  # an even weight at which one spike fires a relay
    alone = not first.shortcut and len(graph.readers(first.name)) == 1
    is_block = alone and set(second.inputs) == {source, first.name}
    forgets = neuron.reset == "hard" and not (neuron.keeps_current or neuron.reset_to)
    if not (is_block and forgets) or lift > MAX_WEIGHT:
        return None

    a, *reading = (
        regrouped(as_conv(s, graph.shapes[s.source])) for s in (first.conv, *second.synapses)
    )
    (b,) = (conv for conv in reading if conv.source == first.name)
    relays, taps = [a.weight], [b.weight]
    for shortcut in (conv for conv in reading if conv is not b):
        if not _lines_up(a, b, shortcut, graph):
            return None
        channels, (size, _, (top, left)) = graph.shapes[source][0], shortcut.window
        repeat = regrouped(Conv("relays", source, lift * copies(channels, size), groups=channels))
        corner = a.window.padding[0] - top, a.window.padding[1] - left
        relays.append(placed(repeat.weight, corner, a.window.size))
        weight = shortcut.weight.reshape(len(b.weight), -1, 1, 1)
        taps.append(placed(weight, b.window.padding, b.window.size))
    a = replace(a, weight=np.concatenate(relays).astype(np.int16))
    b = replace(b, weight=np.concatenate(taps, axis=1).astype(np.int16))
    bias = np.pad(first.bias, (0, len(a.weight) - len(first.bias)))
    return replace(first, synapses=(a,), bias=bias), replace(second, synapses=(b,))


def _lines_up(a: Conv, b: Conv, shortcut: Conv, graph: IntegerGraph) -> bool:
    """Whether some tap of `b` reads a position of `a` whose window contains the shortcut's."""
    between = graph.shapes[a.source][0], *a.window.positions(graph.shapes[a.source])
    last = np.subtract(b.window.positions(between), 1)
    corner = np.subtract(a.window.padding, shortcut.window.padding)
    in_step = np.multiply(a.window.stride, b.window.stride) == shortcut.window.stride
    within = (corner >= 0) & (corner + shortcut.window.size <= a.window.size)
    has_tap = np.less(b.window.padding, b.window.size) & (last * b.window.stride < between[1:])
    return bool(((in_step | (last == 0)) & within & has_tap).all())
