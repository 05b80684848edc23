"""Nodes in no order yet, which may name those that are still to come."""

import math
from collections.abc import Iterable

import numpy as np

from ...graph import INPUT, Constant, Node, Shape, constant
from ...graph.base import require
from .file import MAX_NODES, MAX_VALUES, Part


class Draft:
    def __init__(self, input_shape: Shape, output: str, names: Iterable[str]) -> None:
        self.input_shape, self.output = input_shape, output
        self.nodes: dict[str, Node] = {}
        self.shapes = {INPUT: input_shape}
        self._taken = {INPUT, *names}

    def unused_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def add(self, node: Node, shape: Shape | None = None) -> str:
        """It replaces a node of its name. Without a `shape`, its inputs must be there."""
        shape = shape or node.output_shape(*(self.shapes[name] for name in node.inputs))
        require(math.prod(shape) <= MAX_VALUES, f"values of shape {shape} are too many")
        require(len(self.nodes) <= MAX_NODES, f"it brings the graph over {MAX_NODES} nodes")
        self.nodes[node.name], self.shapes[node.name] = node, shape
        return node.name

    def only_for(self, name: str) -> Node | None:
        """The node, if it is read once and is not the output. Its reader may then absorb it."""
        count = sum(node.inputs.count(name) for node in self.nodes.values())
        return self.nodes.get(name) if count + (name == self.output) == 1 else None


def laid_out(part: Part, key: str, shape: Shape, values: np.ndarray) -> np.ndarray:
    """A field's `values` with three axes, which broadcast to `shape`."""
    sides, wanted = ([n for n in each if n > 1] for each in (values.shape, shape))
    is_flat = values.size == math.prod(shape) and 1 in (len(sides), len(wanted))
    if sides == wanted or is_flat:
        return values.reshape(shape)
    while values.ndim > 2 and len(values) == 1:
        values = values[0]
    if values.ndim == 2 and shape[1] == 1:  # channels and a length
        values = values[:, None]
    values = np.array(values, ndmin=3)
    if values.ndim > 3 or any(n not in (1, m) for n, m in zip(values.shape, shape, strict=True)):
        raise part.refusal(
            f"has `{key}` of shape {np.shape(part.fields[key])}, and reads values of shape "
            f"{shape}. Give it one value, or one for each."
        )
    return values


def compact(values: np.ndarray, shape: Shape) -> Constant:
    small = constant(values, shape if values.shape[1:] != (1, 1) else (shape[0], 1, 1))
    return small.astype(np.float32) if isinstance(small, np.ndarray) else small
