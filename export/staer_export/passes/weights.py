"""Other ways to spell the same integer synapses, which passes and writers share."""

from dataclasses import replace

import numpy as np

from ..graph import Conv, Delay, Flatten, Layer, Node, Pair, Shape, Skip, Topology


def as_conv(synapses: Conv | Skip, source: Shape) -> Conv:
    if isinstance(synapses, Conv):
        return synapses
    weight = np.full((source[0], 1, 1, 1), synapses.gain, np.int16)
    return Conv("skip", synapses.source, weight, groups=source[0])


def regrouped(conv: Conv, groups: int = 1) -> Conv:
    """With fewer groups, a divisor of its own. Weights between its own groups are zero."""
    merged, (outputs, inputs, *size) = conv.groups // groups, conv.weight.shape
    weight = np.zeros((outputs, merged, inputs, *size), conv.weight.dtype)
    rows = np.arange(outputs)
    weight[rows, rows // (outputs // conv.groups) % merged] = conv.weight
    return replace(conv, weight=weight.reshape(outputs, -1, *size), groups=groups)


def copies(channels: int, size: Pair) -> np.ndarray:
    """Weights, a group a channel, that give each place in a window a channel of its own."""
    return np.tile(
        np.eye(size[0] * size[1], dtype=np.int16).reshape(-1, 1, *size), (channels, 1, 1, 1)
    )


def placed(weight: np.ndarray, corner: Pair, size: Pair) -> np.ndarray:
    """A kernel of `size` that has `weight` from `corner` on. What sticks out is dropped."""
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
