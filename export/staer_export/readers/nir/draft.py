"""Nodes in no order yet, which may name those that are still to come."""

import math
from collections.abc import Iterable

import numpy as np

from ...errors import ExportError
from ...graph import (
    INPUT,
    Constant,
    Delay,
    Dense,
    Flatten,
    LinearHead,
    Neurons,
    Node,
    Pool,
    Readout,
    Shape,
    constant,
)
from ...graph.base import require
from ...graph.builder import GraphBuilder
from .file import MAX_NODES, MAX_VALUES, Part


class Draft(GraphBuilder):
    """A graph whose nodes are in no order yet, with limits for a stranger's file."""

    def __init__(self, input_shape: Shape, output: str, names: Iterable[str]) -> None:
        super().__init__(input_shape, names)
        self.output = output

    def add(self, node: Node, shape: Shape | None = None) -> str:
        shape = self.shape_of(super().add(node, shape))
        require(math.prod(shape) <= MAX_VALUES, f"values of shape {shape} are too many")
        require(len(self.nodes) <= MAX_NODES + 1, f"it brings the graph over {MAX_NODES} nodes")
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


def take_head(draft: Draft) -> LinearHead:
    """A last Linear, or else the identity. The draft's output becomes what the head reads."""
    last = draft.only_for(draft.output)
    if isinstance(last, Dense) and last.bias is None and last.source != INPUT:
        del draft.nodes[last.name]
        draft.output = last.source
        weight = last.weight * _take_pooling(draft)
    elif (channels := draft.shape_of(draft.output)[0]) ** 2 <= MAX_VALUES:
        weight = np.eye(channels, dtype=np.float32)
    else:
        raise ExportError(
            f"node {draft.output} gives {channels} outputs, which are too many for classes. "
            "End the network with a Linear node."
        )
    node = draft.nodes.get(draft.output)
    while isinstance(node, Pool | Flatten | Delay) and draft.only_for(node.name):
        node = draft.nodes.get(node.source)
    if not isinstance(node, Neurons | Pool | Flatten | Delay | None):
        # In integers, real values are the potentials of neurons that remember nothing.
        name = draft.unused_name(f"{draft.output}_readout")
        draft.output = draft.add(Neurons(name, draft.output, Readout(0.0)))
    return LinearHead(weight)


def _take_pooling(draft: Draft) -> int:
    """A head takes the mean over positions itself. It returns what that must be multiplied by."""
    flatten = draft.only_for(draft.output)
    pool = draft.only_for(flatten.source) if isinstance(flatten, Flatten) else flatten
    if not isinstance(pool, Pool) or pool.kind == "max" or pool.source == INPUT:
        return 1
    sides = draft.shape_of(pool.source)[1:]
    if pool.window.size != sides or pool.window.padding != (0, 0):
        return 1
    for name in {draft.output, pool.name}:
        del draft.nodes[name]
    draft.output = pool.source
    return math.prod(sides) if pool.kind == "sum" else 1
