"""Other ways to spell the same integer synapses, which passes and writers share."""

from dataclasses import replace

import numpy as np

from ..graph import Conv, Flatten, Layer, Pair, Shape, Skip, Topology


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
    """The dense layers and Flatten nodes that nothing reads as a map.

    In netx and NIR, a vector can't become a map again.
    """
    found: set[str] = set()
    for node in reversed(graph.nodes):
        is_dense = isinstance(node, Layer) and all(
            regrouped(as_conv(s, shape := graph.shapes[s.source])).covers(shape)
            for s in node.synapses
        )
        as_vector = all(reader.name in found for reader in graph.readers(node.name))
        if as_vector and (is_dense or isinstance(node, Flatten)):
            found.add(node.name)
    return found
