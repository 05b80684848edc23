"""The graph while it is being read: its unordered nodes, its cycles, its head and its order."""

import math
from collections.abc import Iterable, Mapping, Sequence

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

Links = Mapping[str, Sequence[str]]  # by node, the nodes that its edges lead to


class Draft(GraphBuilder):
    """A graph whose nodes are in no order yet, with size limits for an untrusted file."""

    def __init__(self, input_shape: Shape, output: str, names: Iterable[str]) -> None:
        super().__init__(input_shape, names)
        self.output = output

    def add(self, node: Node, shape: Shape | None = None) -> str:
        shape = self.shape_of(super().add(node, shape))
        require(math.prod(shape) <= MAX_VALUES, f"values of shape {shape} are too many")
        require(len(self.nodes) <= MAX_NODES + 1, f"it brings the graph over {MAX_NODES} nodes")
        return node.name

    def if_read_once(self, name: str) -> Node | None:
        """The node, if it is read once and is not the output. Its reader may then absorb it."""
        count = sum(node.inputs.count(name) for node in self.nodes.values())
        return self.nodes.get(name) if count + (name == self.output) == 1 else None


def laid_out(part: Part, key: str, shape: Shape, values: np.ndarray) -> np.ndarray:
    """Reshape the `values` of the field `key` to three axes that broadcast to `shape`."""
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
    """Remove a final Linear and return it as the head. Without one, the head is the identity."""
    last = draft.if_read_once(draft.output)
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
    while isinstance(node, Pool | Flatten | Delay) and draft.if_read_once(node.name):
        node = draft.nodes.get(node.source)
    if not isinstance(node, Neurons | Pool | Flatten | Delay | None):
        # An integer graph can output real values only as the potentials of a readout.
        name = draft.unused_name(f"{draft.output}_readout")
        draft.output = draft.add(Neurons(name, draft.output, Readout(0.0)))
    return LinearHead(weight)


def _take_pooling(draft: Draft) -> int:
    """Remove a final global pool, which the head does itself. Return a factor for its weights."""
    flatten = draft.if_read_once(draft.output)
    pool = draft.if_read_once(flatten.source) if isinstance(flatten, Flatten) else flatten
    if not isinstance(pool, Pool) or pool.kind == "max" or pool.source == INPUT:
        return 1
    sides = draft.shape_of(pool.source)[1:]
    if pool.window.size != sides or pool.window.padding != (0, 0):
        return 1
    for name in {draft.output, pool.name}:
        del draft.nodes[name]
    draft.output = pool.source
    return math.prod(sides) if pool.kind == "sum" else 1


def reached(start: str, links: Links) -> dict[str, int]:
    """By name, the distance in links from `start` of all that it reaches, the nearest first."""
    distances, waiting = {start: 0}, [start]
    for name in waiting:
        for other in links[name]:
            if other not in distances:
                distances[other] = distances[name] + 1
                waiting.append(other)
    return distances


def close_cycles(draft: Draft) -> None:
    """Insert a delay of one step into each cycle that has none, straight after its last neurons.

    The synapses on the way back then add their bias from the first step on.
    """
    sources, readers = _links(draft)
    to_go = reached(draft.output, sources)
    # The longest path is followed first, so that a shortcut doesn't make it look like a cycle.
    onward = {
        name: sorted(
            {each for each in names if not isinstance(draft.nodes[each], Delay)},
            key=lambda each: (-to_go[each], each),
        )
        for name, names in readers.items()
    }
    delays: dict[str, str] = {}
    for source, reader in _depth_first(reached(INPUT, readers), onward)[1]:
        while (
            not isinstance(node := draft.nodes[source], Neurons | Delay)
            and len(node.inputs) == 1
            and draft.if_read_once(source)
        ):
            source, reader = node.inputs[0], source
        if source not in delays:
            name = draft.unused_name(f"{source}_before")
            delays[source] = draft.add(Delay(name, source, draft.shape_of(source)))
        node = draft.nodes[reader]
        inputs = (delays[source] if name == source else name for name in node.inputs)
        draft.nodes[reader] = node.reading(*inputs)


def in_order(draft: Draft) -> list[str]:
    """Order the nodes with the output last, and cycles late, since they run a step at a time."""
    sources, readers = _links(draft)
    depths = reached(INPUT, readers)
    before = {name: sorted(names, key=depths.__getitem__) for name, names in sources.items()}
    for node in draft.nodes.values():
        if isinstance(node, Delay) and node.source in reached(node.name, readers):
            before[node.name] = []
    order = _depth_first([INPUT, *reached(draft.output, sources)], before)[0]
    if draft.output != INPUT and not any(draft.output in before[name] for name in order):
        return sorted(order[1:], key=lambda name: name == draft.output)
    copy = Pool(draft.unused_name("output"), draft.output, "sum", 1, 1)
    return [*order[1:], draft.add(copy, draft.shape_of(draft.output))]


def _links(draft: Draft) -> tuple[Links, Links]:
    """Each node's sources, and its readers."""
    sources = {INPUT: (), **{name: node.inputs for name, node in draft.nodes.items()}}
    readers: dict[str, list[str]] = {name: [] for name in sources}
    for name, inputs in sources.items():
        for source in inputs:
            readers[source].append(name)
    return sources, readers


def _depth_first(starts: Iterable[str], links: Links) -> tuple[list[str], list[tuple[str, str]]]:
    """The names in the order in which they are finished, and the links that close a cycle."""
    finished: dict[str, None] = {}
    closing = []
    for start in starts:
        path = {} if start in finished else {start: iter(links[start])}
        while path:
            name = next(reversed(path))
            if (other := next(path[name], None)) is None:
                del path[name]
                finished[name] = None
            elif other in path:
                closing.append((name, other))
            elif other not in finished:
                path[other] = iter(links[other])
    return list(finished), closing
