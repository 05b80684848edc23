"""The same integer network with no branches, for formats and importers that can't run one.

A block's first layer gets extra channels that repeat what its shortcut reads, and its second layer
reads them with the shortcut's weights. Each layer's own channels come first.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..graph import Conv, IntegerLif, Layer
from ..integer import MAX_WEIGHT, IntegerGraph
from .weights import as_conv, copies, placed, regrouped


def relay_shortcuts(graph: IntegerGraph) -> IntegerGraph:
    """Those that can't be relayed stay."""
    nodes = dict(graph.by_name)
    for first, second in pairwise(graph.layers):
        if second.shortcut and (block := _relayed(first, second, graph)):
            nodes[first.name], nodes[second.name] = block
    return replace(graph, nodes=tuple(nodes.values()))


def _relayed(first: Layer, second: Layer, graph: IntegerGraph) -> tuple[Layer, Layer] | None:
    neuron, source = first.neuron, first.conv.source
    if not isinstance(neuron, IntegerLif) or neuron.varies or graph.max_values[source] > 1:
        return None
    lift = (int(neuron.threshold) + 2) // 2 * 2  # one spike in is one spike out
    alone = not first.shortcut and len(graph.readers(first.name)) == 1
    is_block = alone and set(second.inputs) == {source, first.name}
    forgets = neuron.reset == "hard" and not (neuron.keeps_current or neuron.reset_to)
    if not (is_block and forgets) or lift > MAX_WEIGHT:
        return None

    a, *reading = (
        regrouped(as_conv(s, graph.shapes[s.source])) for s in (first.conv, *second.synapses)
    )
    (b,) = (conv for conv in reading if conv.source == first.name)
    relays, taps = [a.weight], [b.weight]
    for shortcut in (conv for conv in reading if conv is not b):
        if not _lines_up(a, b, shortcut, graph):
            return None
        channels, (size, _, (top, left)) = graph.shapes[source][0], shortcut.window
        repeat = regrouped(Conv("relays", source, lift * copies(channels, size), groups=channels))
        corner = a.window.padding[0] - top, a.window.padding[1] - left
        relays.append(placed(repeat.weight, corner, a.window.size))
        weight = shortcut.weight.reshape(len(b.weight), -1, 1, 1)
        taps.append(placed(weight, b.window.padding, b.window.size))
    a = replace(a, weight=np.concatenate(relays).astype(np.int16))
    b = replace(b, weight=np.concatenate(taps, axis=1).astype(np.int16))
    bias = np.pad(first.bias, (0, len(a.weight) - len(first.bias)))
    return replace(first, synapses=(a,), bias=bias), replace(second, synapses=(b,))


def _lines_up(a: Conv, b: Conv, shortcut: Conv, graph: IntegerGraph) -> bool:
    """Whether `b` has a tap on a position of `a` whose window holds the shortcut's."""
    between = graph.shapes[a.source][0], *a.window.positions(graph.shapes[a.source])
    last = np.subtract(b.window.positions(between), 1)
    corner = np.subtract(a.window.padding, shortcut.window.padding)
    in_step = np.multiply(a.window.stride, b.window.stride) == shortcut.window.stride
    within = (corner >= 0) & (corner + shortcut.window.size <= a.window.size)
    has_tap = np.less(b.window.padding, b.window.size) & (last * b.window.stride < between[1:])
    return bool(((in_step | (last == 0)) & within & has_tap).all())
