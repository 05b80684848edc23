"""A graph to integers, each layer at the largest scale at which all its numbers fit."""

import math
from dataclasses import replace

import numpy as np

from .errors import ExportError
from .graph import AlignedHead, Conv, Graph, IntegerLif, Layer, Lif, Skip
from .integer import (
    FULL_LEAK,
    MAX_BIAS,
    MAX_INPUT,
    MAX_STATE,
    MAX_THRESHOLD,
    MAX_WEIGHT,
    IntegerGraph,
    IntegerHead,
    largest_input,
    largest_sum,
)
from .neurons import check_layers

# In a chain, a shortcut is relayed by neurons that one synapse must lift over the threshold.
_MAX_RELAY_THRESHOLD = MAX_WEIGHT - 2
_MAX_INPUT_SHIFT = 4
_TINY = 1e-30


def round_graph(graph: Graph) -> IntegerGraph:
    check_layers(graph.layers, ["integer"])
    # Counts far above the typical are cut off, or room for them would cost the stem its precision.
    limit = int(np.clip(32 * graph.input_rms, 31, 255))
    shift, stem = _round_stem(graph.layers[0], limit, graph.input_rms)
    layers = [stem]
    for layer, following in zip(graph.layers[1:], (*graph.layers[2:], None), strict=True):
        relays = following is not None and following.shortcut is not None
        layers.append(_round_layer(layer, peak=1, relays=relays))
    head = _round_head(graph)
    return IntegerGraph(graph.input_shape, graph.steps, tuple(layers), head, limit, shift)


def _round_stem(stem: Layer, limit: int, rms: float) -> tuple[int, Layer]:
    """Fewer input bits leave more for the weights: take the trade with the least noise."""
    weight = stem.conv.weight.astype(np.float64)
    assert isinstance(stem.neuron, Lif)
    candidates = []
    for shift in range(_MAX_INPUT_SHIFT + 1):
        coarse = replace(stem, conv=replace(stem.conv, weight=weight * 2**shift))
        rounded = _round_layer(coarse, peak=(limit + (1 << shift >> 1)) >> shift, relays=False)
        assert isinstance(rounded.neuron, IntegerLif)
        scale = rounded.neuron.threshold / stem.neuron.threshold * 2**shift
        from_weights = np.square(rounded.conv.weight / scale - weight).sum() * rms**2
        from_input = np.square(weight).sum() * (4**shift - 1) / 12
        candidates.append((from_weights + from_input, shift, rounded))
    return min(candidates)[1:]


def _round_layer(layer: Layer, peak: int, relays: bool) -> Layer:
    """`peak` is the largest value that the layer's sources send."""
    neuron = layer.neuron
    assert isinstance(neuron, Lif)
    highest = _MAX_RELAY_THRESHOLD if relays else MAX_THRESHOLD[neuron.reset]
    weights = [s.weight if isinstance(s, Conv) else s.gain for s in layer.synapses]
    room = {
        "weights": MAX_WEIGHT / (max(float(np.abs(w).max()) for w in weights) + _TINY),
        "summed input": MAX_INPUT / (peak * largest_input(layer) + _TINY),
        "bias": MAX_BIAS / (float(np.abs(layer.bias).max()) + _TINY),
        "threshold": highest / neuron.threshold,
    }
    tightest = min(room, key=room.__getitem__)
    # The scale is one at which the shortcut's weight, or else the threshold, needs no rounding.
    unit = 2 / layer.shortcut.gain if isinstance(layer.shortcut, Skip) else 1 / neuron.threshold
    units = math.floor(room[tightest] / unit + 1e-9) if math.isfinite(sum(room.values())) else 0
    while (threshold := round(units * unit * neuron.threshold)) >= 1:
        scale = units * unit
        rounded = Layer(
            layer.name,
            replace(layer.conv, weight=_even(layer.conv.weight, scale)),
            _round_shortcut(layer.shortcut, scale),
            np.rint(layer.bias.astype(np.float64) * scale).astype(np.int16),
            IntegerLif(
                min(FULL_LEAK - 1, round(FULL_LEAK * (1 - neuron.decay))), threshold, neuron.reset
            ),
        )
        if peak * largest_input(rounded) <= MAX_INPUT:  # rounding up can push it over
            return rounded
        units -= max(1, units // 100)
    raise ExportError(
        f"Layer {layer.name} can't be rounded to Loihi's integers: at a scale that fits its "
        f"{tightest}, its threshold is below 1. Deploy it on onnx, or train it again with a "
        "lower learning rate or a higher threshold."
    )


def _round_shortcut(shortcut: Conv | Skip | None, scale: float) -> Conv | Skip | None:
    if isinstance(shortcut, Conv):
        return replace(shortcut, weight=_even(shortcut.weight, scale))
    return shortcut and replace(shortcut, gain=round(shortcut.gain * scale))


def _round_head(graph: Graph) -> IntegerHead | AlignedHead:
    if isinstance(graph.head, AlignedHead):
        return graph.head
    weight = graph.head.weight
    _, height, width = graph.shapes[graph.layers[-1].name]
    # Rounding may add 1 to each weight, so that much room is left in the readout's sum.
    room = MAX_STATE / (height * width) - weight.shape[1]
    if room <= 0:
        raise ExportError(
            "The head can't be rounded to Loihi's integers: it sums too many neurons. "
            "Scale the input down, or set `stem_stride`."
        )
    scale = min(
        MAX_WEIGHT / (float(np.abs(weight).max()) + _TINY), room / (largest_sum(weight) + _TINY)
    )
    return IntegerHead(_even(weight, scale), 1 / (scale * height * width))


def _even(weight: np.ndarray, scale: float) -> np.ndarray:
    return (2 * np.rint(weight.astype(np.float64) * scale / 2)).astype(np.int16)
