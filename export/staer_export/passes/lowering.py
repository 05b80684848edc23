"""Lowering: linear nodes are folded into convolutions, and those are fused with their neurons."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..graph import (
    Add,
    Constant,
    Conv,
    Delay,
    Dense,
    Dropout,
    Flatten,
    Graph,
    Layer,
    LevelNorm,
    Neurons,
    Node,
    Norm,
    Pad,
    Pool,
    Scale,
    Shape,
    Skip,
    Standardise,
    constant,
)
from ..graph.base import pair

Term = tuple[str, np.ndarray, np.ndarray]  # a node, with a gain and a shift for each channel


def lower(graph: Graph) -> Graph:
    """Turn a trained graph into the form that a bundle holds and every target starts from."""
    graph = dense_as_conv(drop_dropout(graph))
    graph = fold_before_conv(move_linear_last(fold_after_conv(graph)))
    return fuse_layers(graph)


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
    # The loop is bounded, because nodes in a cycle without neurons could be swapped for ever.
    for _ in range(len(graph.nodes) ** 2):
        if not (swap := next(filter(None, (_swap(node, graph) for node in graph.nodes)), None)):
            break
        place = list(graph.by_name).index(swap[1].name)
        nodes = *graph.nodes[:place], *swap, *graph.nodes[place + 1 :]
        graph = replace(graph, nodes=nodes).rewritten(lambda node, _: node)
    return graph


def _swap(node: Node, graph: Graph) -> tuple[Node, Node] | None:
    """Swap `node` with its source if possible. The later of the two takes `node`'s name."""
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
    """Adjust `linear` to follow `node`. A shift can't move past a delay or past padding."""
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


def dense_as_conv(graph: Graph) -> Graph:
    """Dense becomes a Conv that covers its source, so that later passes handle only Conv."""

    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if not isinstance(node, Dense):
            return node
        source = node.source
        while isinstance(flatten := before.get(source), Flatten):
            source = flatten.source
        return Conv(node.name, source, node.weight.reshape(-1, *graph.shapes[source]), node.bias)

    return graph.rewritten(rewrite)


def fold_after_conv(graph: Graph) -> Graph:
    """Fold a norm, Scale, sum or average into the Conv before it. Other Norms become Scales."""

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
            case Pad() as pad:
                return rewrite(padded_before(node, pad), before)
            case Standardise() | Scale() as scaling:
                if folded := scaled_before(node, as_scale(scaling), graph):
                    return rewrite(folded, before)
        return node

    return graph.rewritten(rewrite)


def padded_before(conv: Conv, pad: Pad) -> Conv:
    """Fold `pad` into the Conv that reads it."""
    rows, columns = np.add(conv.window.padding, pair(pad.padding)).tolist()
    return replace(conv, source=pad.source, padding=rows if rows == columns else (rows, columns))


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
    """Fold `scale` into the Conv that reads it, or return None if that would change the result."""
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
    """Fold a sum or average pool into the Conv before it, by adding up shifted kernels."""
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
    """Lay out a constant of the source so that it broadcasts against the Conv's weights."""
    values = np.ones((source[0], 1, 1)) * values
    groups = values.reshape(conv.groups, -1, *values.shape[1:])
    return groups.repeat(len(conv.weight) // conv.groups, axis=0) if conv.groups > 1 else groups


def fuse_layers(graph: Graph) -> Graph:
    """Neurons, with the Add, Scale and Conv nodes that feed them, become a Layer."""

    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if not isinstance(node, Neurons):
            return node
        synapses: list[Conv | Skip] = []
        bias = np.zeros(graph.shapes[node.name][0])
        for name, gain, shift in _terms(node.source, before, np.ones_like(bias)):
            bias = bias + shift
            if not isinstance(conv := before.get(name), Conv):
                synapses.append(_skip(name, gain))
                continue
            bias = bias if conv.bias is None else bias + gain * conv.bias
            for part in _parts(replace(conv, bias=None), before, graph):
                bias = bias if part.bias is None else bias + gain * part.bias
                weight = np.ascontiguousarray(part.weight * gain[:, None, None, None], np.float32)
                synapses.append(replace(part, weight=weight, bias=None))
        synapses.sort(key=lambda each: isinstance(each, Skip))
        return Layer(node.name, tuple(synapses), bias.astype(np.float32), node.neuron)

    return graph.rewritten(rewrite)


def _terms(name: str, nodes: dict[str, Node], gain: np.ndarray) -> Iterator[Term]:
    """Expand `gain` times the node `name` into a sum of terms, through Add and Scale nodes."""
    node = nodes.get(name)
    if isinstance(node, Add):
        for source in node.terms:
            yield from _terms(source, nodes, gain)
    elif isinstance(node, Scale | Standardise) and (scale := as_scale(node)).is_by_channel:
        more = gain * np.ravel(scale.shift)
        for source, inner, shift in _terms(scale.source, nodes, gain * np.ravel(scale.gain)):
            yield source, inner, shift + more
            more = 0 * more
    else:
        yield name, gain, 0 * gain


def _parts(conv: Conv, nodes: dict[str, Node], graph: Graph) -> list[Conv]:
    """Split a convolution of a sum into one convolution for each term."""
    node = nodes.get(conv.source)
    if isinstance(node, Add):
        first, *rest = (replace(conv, source=source) for source in node.terms)
        convs = [first, *(replace(each, bias=None) for each in rest)]
    elif isinstance(node, Scale) and (folded := scaled_before(conv, node, graph)):
        convs = [folded]
    else:
        return [conv]
    return [part for each in convs for part in _parts(each, nodes, graph)]


def _skip(source: str, gain: np.ndarray) -> Conv | Skip:
    if isinstance(alike := constant(gain[:, None, None], (len(gain), 1, 1)), float):
        return Skip(source, alike)
    return Conv(source, source, gain.reshape(-1, 1, 1, 1).astype(np.float32), groups=len(gain))
