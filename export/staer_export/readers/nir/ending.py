"""The head of a network whose file has none."""

import math

import numpy as np

from ...errors import ExportError
from ...graph import INPUT, Delay, Dense, Flatten, LinearHead, Neurons, Pool, Readout
from .draft import Draft
from .file import MAX_VALUES


def take_head(draft: Draft) -> LinearHead:
    """A last Linear, or else the identity. The draft's output becomes what the head reads."""
    last = draft.only_for(draft.output)
    if isinstance(last, Dense) and last.bias is None and last.source != INPUT:
        del draft.nodes[last.name]
        draft.output = last.source
        weight = last.weight * _take_pooling(draft)
    elif (channels := draft.shapes[draft.output][0]) ** 2 <= MAX_VALUES:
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
    sides = draft.shapes[pool.source][1:]
    if pool.window.size != sides or pool.window.padding != (0, 0):
        return 1
    for name in {draft.output, pool.name}:
        del draft.nodes[name]
    draft.output = pool.source
    return math.prod(sides) if pool.kind == "sum" else 1
