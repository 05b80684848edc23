"""Recognises patterns of NIR nodes that equal one graph node, which integer targets can run."""

import math
from dataclasses import replace

import numpy as np

from ...graph import Add, Conv, Delay, Dense, Flatten, Lif, Neurons, Node, Pool, Readout, Scale
from ...passes.weights import placed
from .draft import Draft


def recognise_idioms(draft: Draft) -> None:
    _drop_ports(draft)
    for idiom in (_current, _max_pool, _cropped, _copied):
        for name in list(draft.nodes):
            if name in draft.nodes and (better := idiom(draft.nodes[name], draft)):
                draft.nodes[name] = better


def _drop_ports(draft: Draft) -> None:
    """Remove each sum of one term, such as a nested graph's input, and read that term instead."""
    same: dict[str, str] = {}
    for node in list(draft.nodes.values()):  # a term always precedes its sum here
        if isinstance(node, Add) and len(node.terms) == 1:
            same[node.name] = same.get(node.terms[0], node.terms[0])
            del draft.nodes[node.name]
    for name, node in draft.nodes.items():
        draft.nodes[name] = node.reading(*(same.get(each, each) for each in node.inputs))
    draft.output = same.get(draft.output, draft.output)


def _current(node: Node, draft: Draft) -> Node | None:
    """Merge an LI node into the neurons after it, as their synaptic current."""
    if not isinstance(node, Neurons) or not isinstance(node.neuron, Lif | Readout):
        return None
    gain = draft.if_read_once(node.source)
    first = draft.if_read_once(gain.source) if isinstance(gain, Scale) else gain
    if not isinstance(first, Neurons) or not isinstance(first.neuron, Readout):
        return None
    if node.neuron.keeps_current or first.neuron.keeps_current or np.max(first.neuron.decay) == 1:
        return None
    source = first.source
    if isinstance(gain, Scale):
        if np.any(gain.shift):
            return None
        source = draft.add(gain.reading(source))
    del draft.nodes[first.name]
    return Neurons(node.name, source, replace(node.neuron, current_decay=first.neuron.decay))


def _max_pool(node: Node, draft: Draft) -> Node | None:
    """Turn a sum pool of spikes, followed by a threshold below 1, into a max pool."""
    if not isinstance(node, Neurons) or not isinstance(neuron := node.neuron, Lif):
        return None
    if neuron.varies or neuron != Lif(0.0, neuron.threshold, "hard") or neuron.threshold >= 1:
        return None
    pool = draft.if_read_once(node.source)
    if not isinstance(pool, Pool) or pool.kind != "sum":
        return None
    source = draft.nodes.get(pool.source)
    while isinstance(source, Flatten | Delay) or (
        isinstance(source, Pool) and source.kind == "max"
    ):
        source = draft.nodes.get(source.source)
    fires = source.neuron if isinstance(source, Neurons) else None
    if not isinstance(fires, Lif) or fires.max_spikes > 1:
        return None
    del draft.nodes[pool.name]
    return replace(pool, name=node.name, kind="max")


def _cropped(node: Node, draft: Draft) -> Node | None:
    """Merge a Conv whose kernel was padded to a square with the Conv that crops its output."""
    if not isinstance(node, Conv) or node.bias is not None or node.window.padding != (0, 0):
        return None
    identity = node.weight[..., 0, 0]
    if node.groups > 1 or not _is_identity(identity, node.weight):
        return None
    conv = draft.if_read_once(node.source)
    if not isinstance(conv, Conv) or conv.window.stride != (1, 1):
        return None
    (top, left), (rows, columns) = (side - 1 for side in node.window.size), conv.window.padding
    weight = conv.weight[..., top:, left:]
    if (
        top > rows
        or left > columns
        or not 0 < np.count_nonzero(weight) == np.count_nonzero(conv.weight)
    ):
        return None
    del draft.nodes[conv.name]
    padding = rows - top, columns - left
    return replace(conv, name=node.name, weight=weight.copy(), stride=node.stride, padding=padding)


def _copied(node: Node, draft: Draft) -> Node | None:
    """Turn a Conv that only copies each value to a channel of its own into a Flatten."""
    if not isinstance(node, Conv) or node.bias is not None or node.groups > 1:
        return None
    source, (top, left) = draft.shape_of(node.source), node.window.padding
    if draft.shape_of(node.name) != (math.prod(source), 1, 1):
        return None
    weight = placed(node.weight, (-top, -left), source[1:]).reshape(len(node.weight), -1)
    return Flatten(node.name, node.source) if _is_identity(weight, weight) else None


def _is_identity(matrix: np.ndarray, whole: np.ndarray) -> bool:
    """Whether `matrix` is the identity, and the rest of the array `whole` around it is zero."""
    rows, columns = matrix.shape
    return rows == columns == np.count_nonzero(whole) and bool((matrix.diagonal() == 1).all())


def rescale_thresholds(draft: Draft) -> None:
    """Rescale layers from this package's integer weights to thresholds near 1, as training needs.

    The factor is a power of two, so that no spike changes.
    """
    for node in list(draft.nodes.values()):
        if not isinstance(node, Neurons) or not isinstance(neuron := node.neuron, Lif):
            continue
        source = draft.if_read_once(node.source)
        terms = map(draft.if_read_once, source.terms) if isinstance(source, Add) else [source]
        synapses = [each for each in terms if isinstance(each, Conv | Dense)]
        if len(synapses) != (len(source.terms) if isinstance(source, Add) else 1):
            continue
        unit = 2.0 ** round(math.log2(np.median(neuron.threshold)))
        for each in synapses:
            bias = None if each.bias is None else each.bias / unit
            draft.nodes[each.name] = replace(each, weight=each.weight / unit, bias=bias)
        floor = None if neuron.floor is None else neuron.floor / unit
        neuron = replace(
            neuron, threshold=neuron.threshold / unit, floor=floor, reset_to=neuron.reset_to / unit
        )
        draft.nodes[node.name] = replace(node, neuron=neuron)
