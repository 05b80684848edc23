"""Neurons, with the Add, Scale and Conv nodes that feed them, become a Layer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..graph import Add, Conv, Graph, Layer, Neurons, Node, Scale, Skip, Standardise, constant
from .folding import as_scale, scaled_before

Term = tuple[str, np.ndarray, np.ndarray]  # a node, with a gain and a shift for each channel


def fuse_layers(graph: Graph) -> Graph:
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
    """What adds up to `gain` times the node."""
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
    """A convolution of a sum of spikes is the sum of their convolutions."""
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
