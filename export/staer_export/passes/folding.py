"""Linear nodes next to a Conv become part of it. Sums are made in float64."""

from dataclasses import replace

import numpy as np

from ..graph import Conv, Graph, Node, Norm, Pad, Pool, Standardise
from ..graph.base import pair


def fold_after_conv(graph: Graph) -> Graph:
    """Conv → Norm, and Conv → a sum or an average, become Conv."""

    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if isinstance(node, Norm | Pool) and isinstance(conv := before.get(node.source), Conv):
            if isinstance(node, Norm):
                return _normalised(conv, node)
            if node.kind != "max" and node.window.padding == (0, 0):
                return _pooled(conv, node)
        return node

    return graph.rewritten(rewrite)


def fold_before_conv(graph: Graph) -> Graph:
    """Standardise → Conv, Norm → Conv and Pad → Conv become Conv."""

    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if not isinstance(node, Conv):
            return node
        match before.get(node.source):
            case Pad(source=source, padding=more):
                rows, columns = np.add(node.window.padding, pair(more)).tolist()
                padding = rows if rows == columns else (rows, columns)
                return rewrite(replace(node, source=source, padding=padding), before)
            case Standardise(source=source, mean=mean, std=std):
                pass
            case Norm(source=source) as norm if norm.weight.all():
                scale, shift = norm.as_affine()
                mean, std = -shift / scale, 1 / scale
            case _:
                return node
        if mean.any() and node.window.padding != (0, 0):  # the border would see another bias
            return node
        weight = node.weight.astype(np.float64) / _by_input(node, std)
        bias = _bias(node) - (weight * _by_input(node, mean)).sum(axis=(1, 2, 3))
        return rewrite(replace(node, source=source, weight=weight, bias=bias), before)

    return graph.rewritten(rewrite)


def _normalised(conv: Conv, norm: Norm) -> Conv:
    scale, shift = norm.as_affine()
    weight = conv.weight * scale[:, None, None, None]
    return replace(conv, name=norm.name, weight=weight, bias=shift + _bias(conv) * scale)


def _pooled(conv: Conv, pool: Pool) -> Conv:
    """The sum of the kernel at each place in the pool's window."""
    (rows, columns), (down, across), _ = conv.window
    extra = np.subtract(pool.window.size, 1) * (down, across)
    weight = np.zeros((*conv.weight.shape[:2], rows + extra[0], columns + extra[1]))
    for y, x in np.ndindex(pool.window.size):
        weight[..., y * down :, x * across :][..., :rows, :columns] += conv.weight
    share = 1 / pool.window.area if pool.kind == "average" else 1
    stride = down * pool.window.stride[0], across * pool.window.stride[1]
    bias = _bias(conv) * (share * pool.window.area)
    return replace(conv, name=pool.name, weight=weight * share, bias=bias, stride=stride)


def _bias(conv: Conv) -> np.ndarray:
    return np.zeros(len(conv.weight)) if conv.bias is None else conv.bias.astype(np.float64)


def _by_input(conv: Conv, values: np.ndarray) -> np.ndarray:
    """One value for each input channel, laid out like the weights."""
    groups = values.reshape(conv.groups, -1)
    return groups.repeat(len(conv.weight) // conv.groups, axis=0)[..., None, None]
