"""Passes that adapt a user's network to the dataset's samples and to a head that can grow."""

import math
from dataclasses import replace

import numpy as np

from ..errors import ExportError
from ..graph import (
    INPUT,
    Dense,
    Dropout,
    Flatten,
    Graph,
    LinearHead,
    Neurons,
    Node,
    Scale,
    Shape,
    Standardise,
)


def with_preprocessing(graph: Graph, shape: Shape, mean: list[float], std: list[float]) -> Graph:
    """Make the graph take samples of `shape`: standardise them, and flatten them if it must."""
    first: list[Node] = []

    def last() -> str:
        return first[-1].name if first else INPUT

    if np.any(mean) or np.any(np.not_equal(std, 1)):
        arrays = (np.full(shape[0], values, np.float32) for values in (mean, std))
        first.append(Standardise(graph.unused_name("standardised"), INPUT, *arrays))
    if shape != graph.input_shape:
        if (math.prod(shape), 1, 1) != graph.input_shape:
            raise ExportError(
                f"The network takes input of shape {graph.input_shape}, and a sample has {shape}. "
                "Bring the data to that shape with `image_size`, `channels`, `crop` or `downscale`."
            )
        first.append(Flatten(graph.unused_name("flattened"), last()))
    nodes = (n.reading(*(last() if s == INPUT else s for s in n.inputs)) for n in graph.nodes)
    return replace(graph, input_shape=shape, nodes=(*first, *nodes))


def without_readout(graph: Graph) -> Graph:
    """If the head is the identity, make the last dense layer's weights the head instead.

    That layer's bias and its neurons are dropped. Any other graph is returned unchanged.
    """
    weight = graph.head.weight
    if not np.array_equal(weight, np.eye(weight.shape[1])):
        return graph
    node = graph.by_name.get(graph.output)
    while isinstance(node, Neurons | Scale | Dropout):
        node = graph.by_name.get(node.source)
    if not isinstance(node, Dense) or node.source == INPUT:
        return graph
    kept = graph.nodes[: list(graph.by_name).index(node.source) + 1]
    names = {INPUT, *(each.name for each in kept)}
    if not all(names.issuperset(each.inputs) for each in kept):  # a cycle passes through them
        return graph
    cut = replace(graph, nodes=kept, head=LinearHead(node.weight))
    return cut.rewritten(lambda each, _: each)
