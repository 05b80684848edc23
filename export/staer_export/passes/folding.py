"""Linear nodes next to a Conv become part of it. Sums are made in float64."""

from dataclasses import replace

import numpy as np

from ..graph import (
    Constant,
    Conv,
    Graph,
    LevelNorm,
    Node,
    Norm,
    Pad,
    Pool,
    Scale,
    Shape,
    Standardise,
)
from ..graph.base import pair


def fold_after_conv(graph: Graph) -> Graph:
    """Conv → a norm, Scale, a sum or an average becomes Conv. Any other Norm becomes a Scale."""

    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if not isinstance(conv := before.get(node.inputs[0]), Conv):
            return as_scale(node) if isinstance(node, Norm) else node
        if isinstance(node, Norm | Scale) and (scale := as_scale(node)).is_by_channel:
            gain, shift = np.ravel(scale.gain), np.ravel(scale.shift)
            weight = conv.weight * gain[:, None, None, None]
            return replace(conv, name=node.name, weight=weight, bias=shift + _bias(conv) * gain)
        if isinstance(node, LevelNorm):
            gain, shift = (each[:, None, None, None] for each in node.as_norm().as_affine())
            weight = conv.weight * gain + shift / conv.weight[0].size
            return replace(conv, name=node.name, weight=weight)
        if isinstance(node, Pool) and node.kind != "max" and node.window.padding == (0, 0):
            return _pooled(conv, node)
        return node

    return graph.rewritten(rewrite)


def fold_before_conv(graph: Graph) -> Graph:
    """Standardise → Conv, Scale → Conv and Pad → Conv become Conv."""

    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if not isinstance(node, Conv):
            return node
        match before.get(node.source):
            case Pad(source=source, padding=more):
                rows, columns = np.add(node.window.padding, pair(more)).tolist()
                padding = rows if rows == columns else (rows, columns)
                return rewrite(replace(node, source=source, padding=padding), before)
            case Standardise() | Scale() as scaling:
                if folded := scaled_before(node, as_scale(scaling), graph):
                    return rewrite(folded, before)
        return node

    return graph.rewritten(rewrite)


def as_scale(node: Norm | Standardise | Scale) -> Scale:
    if isinstance(node, Scale):
        return node
    if isinstance(node, Norm):
        gain, shift = node.as_affine()
    else:
        gain = 1 / node.std.astype(np.float64)
        shift = -node.mean * gain
    return Scale(node.name, node.source, gain[:, None, None], shift[:, None, None])


def scaled_before(conv: Conv, scale: Scale, graph: Graph) -> Conv | None:
    """The two as one Conv, where there is one."""
    shape = graph.shapes[scale.source]
    if np.any(scale.shift) and conv.window.padding != (0, 0):  # the border would see another bias
        return None
    if not (scale.is_by_channel or conv.covers(shape)):
        return None
    weight = conv.weight.astype(np.float64)
    bias = _bias(conv) + (weight * _by_input(conv, scale.shift, shape)).sum(axis=(1, 2, 3))
    weight = weight * _by_input(conv, scale.gain, shape)
    return replace(conv, source=scale.source, weight=weight, bias=bias)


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


def _by_input(conv: Conv, values: Constant, source: Shape) -> np.ndarray:
    """A constant of the source, laid out like the weights."""
    values = np.ones((source[0], 1, 1)) * values
    groups = values.reshape(conv.groups, -1, *values.shape[1:])
    return groups.repeat(len(conv.weight) // conv.groups, axis=0) if conv.groups > 1 else groups
