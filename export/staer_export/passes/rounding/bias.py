"""A layer's biases as whole numbers."""

import numpy as np

from ...graph import INPUT, Layer, Lif
from ...integer import MAX_BIAS
from .room import by_channel

_MOST_STEPS = 8  # that are looked at: by then a leaky potential has all but settled


def rounded_bias(layer: Layer, scale: np.ndarray, steps: int) -> np.ndarray:
    """The nearest, unless that moves the first spike that a blank input gives.

    Most of an image or a recording may be blank, and there a whole channel fires or doesn't.
    """
    wanted, neuron = layer.bias.astype(np.float64) * scale, layer.neuron
    bias = np.rint(wanted)
    if INPUT in layer.inputs and isinstance(neuron, Lif) and not neuron.keeps_current:
        decay, threshold = (
            by_channel(x, len(bias))[:, :1] for x in (neuron.decay, neuron.threshold)
        )
        gains = np.cumsum(decay ** np.arange(min(steps, _MOST_STEPS)), axis=1)
        threshold = threshold * scale[:, None]

        def fires_alike(whole: np.ndarray) -> np.ndarray:
            # A tie is neither, since some neurons fire on it and others don't.
            sides = np.sign(whole[:, None] * gains - np.rint(threshold))
            return (sides == np.sign(wanted[:, None] * gains - threshold)).all(axis=1)

        other = bias + np.sign(np.round(wanted - bias, 3))  # one that is whole already stays
        bias = np.where(fires_alike(other) & ~fires_alike(bias), other, bias)
    return bias.clip(-MAX_BIAS, MAX_BIAS).astype(np.int16)
