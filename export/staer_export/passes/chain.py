"""The same integer network with no branches, for formats and importers that can't run one.

A block's first layer gets extra channels that repeat the block's input, and its second layer reads
them through its kernel's centre. Each layer's own channels come first.
"""

from dataclasses import replace

import numpy as np

from ..errors import ExportError
from ..graph import Conv, Layer, Skip
from ..integer import MAX_WEIGHT, IntegerGraph, neuron_of


def as_chain(graph: IntegerGraph) -> IntegerGraph:
    return replace(graph, nodes=tuple(map(_widened, graph.layers, (*graph.layers[1:], None))))


def _widened(layer: Layer, following: Layer | None) -> Layer:
    conv = layer.conv
    assert isinstance(conv, Conv)
    weight, bias, size = conv.weight, layer.bias, conv.weight.shape[-1]
    if isinstance(layer.shortcut, Skip):
        identity = np.eye(len(bias)) * layer.shortcut.gain
        weight = np.concatenate([weight, _at_centre(identity, size)], axis=1)
    elif layer.shortcut:
        weight = np.concatenate([weight, _at_centre(layer.shortcut.weight[..., 0, 0], size)], 1)

    if following and (shortcut := following.shortcut):
        lift = (neuron_of(layer).threshold + 2) // 2 * 2  # one spike in is one spike out
        pointwise = not isinstance(shortcut, Conv) or shortcut.weight.shape[2:] == (1, 1)
        is_block = shortcut.source == conv.source and getattr(following.conv, "stride", 0) == 1
        if layer.shortcut or not (pointwise and is_block and lift <= MAX_WEIGHT):
            raise ExportError(f"The shortcut of {following.name} can't be relayed. Use lava.")
        channels = weight.shape[1]
        weight = np.concatenate([weight, _at_centre(np.eye(channels) * lift, size)])
        bias = np.concatenate([bias, np.zeros(channels, bias.dtype)])
    widened = replace(conv, weight=weight.astype(np.int16))
    return replace(layer, synapses=(widened,), bias=bias)


def _at_centre(matrix: np.ndarray, size: int) -> np.ndarray:
    return np.pad(matrix[..., None, None], [(0, 0)] * 2 + [(size // 2,) * 2] * 2)
