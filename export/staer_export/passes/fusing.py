"""Neurons, with the Add and Conv nodes that feed them, become a Layer."""

from dataclasses import replace

import numpy as np

from ..graph import Add, Conv, Graph, Layer, Neurons, Node, Skip


def fuse_layers(graph: Graph) -> Graph:
    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if not isinstance(node, Neurons):
            return node
        synapses: list[Conv | Skip] = []
        bias = np.zeros(graph.shapes[node.name][0])
        for term in _terms(node.source, before):
            if not isinstance(conv := before.get(term), Conv):
                synapses.append(Skip(term))
                continue
            bias = bias if conv.bias is None else bias + conv.bias
            weight = np.ascontiguousarray(conv.weight, np.float32)
            # A convolution of a sum of spikes is the sum of their convolutions.
            for source in _terms(conv.source, before):
                synapses.append(replace(conv, source=source, weight=weight, bias=None))
        synapses.sort(key=lambda each: isinstance(each, Skip))
        return Layer(node.name, tuple(synapses), bias.astype(np.float32), node.neuron)

    return graph.rewritten(rewrite)


def _terms(name: str, nodes: dict[str, Node]) -> list[str]:
    if not isinstance(node := nodes.get(name), Add):
        return [name]
    return [term for source in node.terms for term in _terms(source, nodes)]
