"""Builds a graph node by node, for the built-in networks, the tracer and the NIR reader."""

from collections.abc import Iterable

import numpy as np

from .base import Node
from .graph import Graph, Head, LinearHead
from .types import INPUT, Shape, ValueType


class GraphBuilder:
    def __init__(self, input_shape: Shape, reserved_names: Iterable[str] = ()) -> None:
        self.input_shape = input_shape
        self.nodes: dict[str, Node] = {}
        # The input may still be standardised outside the graph, so its range is unknown.
        self.types = {INPUT: ValueType(input_shape)}
        self._reserved = set(reserved_names)

    def shape_of(self, name: str) -> Shape:
        return self.types[name].shape

    def add(self, node: Node, shape: Shape | None = None) -> str:
        """Add the node, or replace the one of that name, and return the name.

        A node whose inputs have not been added yet needs its `shape` stated.
        """
        inputs = (self.types[name] for name in node.inputs)
        self.types[node.name] = ValueType(shape) if shape else node.output_type(*inputs)
        self.nodes[node.name] = node
        return node.name

    def unused_name(self, name: str) -> str:
        while name in self._reserved or name in self.types:
            name += "_"
        self._reserved.add(name)
        return name

    def graph(
        self, order: Iterable[str], steps: int, input_rms: float, head: Head | None = None
    ) -> Graph:
        """The graph of the nodes named in `order`. By default its head has no classes yet."""
        nodes = tuple(self.nodes[name] for name in order)
        head = head or LinearHead(np.empty((0, self.shape_of(nodes[-1].name)[0]), np.float32))
        return Graph(self.input_shape, steps, nodes, head, input_rms)
