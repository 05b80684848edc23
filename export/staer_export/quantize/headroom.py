"""How far a layer may be scaled up before one of its integers overflows."""

from dataclasses import dataclass

import numpy as np

from ..graph import Constant, Conv, Layer, Lif, Readout, Skip
from ..graph.neurons import FULL_LEAK
from ..integer import (
    MAX_BIAS,
    MAX_LEVEL,
    MAX_THRESHOLD,
    MAX_WEIGHT,
    MaxValues,
)
from .options import NumberFormat

TINY = 1e-30
_WIDE_THRESHOLDS = 16  # a wide layer's potential holds so many, where the worst case won't fit
_READOUT_MARGIN = 8

Room = dict[str, np.ndarray]  # by what it is for, the largest scale of each channel


@dataclass(frozen=True)
class Headroom:
    """What the rest of the graph means for one layer."""

    max_values: MaxValues
    steps: int
    format: NumberFormat
    relays: bool  # whether the next layer has a shortcut, which this one may have to relay
    typical_input: float | None = None  # of a readout, where data has told
    # Each input channel's usual value in the units that are sent: exactly, and as it is sent.
    background: tuple[np.ndarray, np.ndarray] | None = None

    def room(self, layer: Layer, neuron: Lif | Readout) -> Room:
        """For all but its convolutions' weights."""
        room = self.sum_room(layer, neuron)
        gains = [abs(each.gain) for each in layer.synapses if isinstance(each, Skip)]
        room["weights"] = np.full(len(layer.bias), MAX_WEIGHT / (max(gains, default=0) + TINY))
        if isinstance(neuron, Lif):
            threshold = by_channel(neuron.threshold, len(layer.bias)).max(axis=1)
            relay_limit = self.format.max_relay_threshold if self.relays else None
            highest = relay_limit or MAX_THRESHOLD[neuron.reset]
            room["threshold"] = highest / threshold
            if self.format.saturates:
                held = max(_WIDE_THRESHOLDS, neuron.max_spikes + 1) * threshold
                room["state"] = np.maximum(room["state"], MAX_LEVEL / held)
        elif self.typical_input:
            held = _READOUT_MARGIN * self.memory(neuron) * self.typical_input
            room["state"] = np.maximum(room["state"], MAX_LEVEL / held)
        return room

    def sum_room(self, layer: Layer, neuron: Lif | Readout) -> Room:
        """For what its synapses and its bias can add up to, at worst."""
        channels = len(layer.bias)
        rows = np.hstack([self.max_values[s.source] * rows_of(s, channels) for s in layer.synapses])
        summed = np.maximum(rows.clip(min=0).sum(axis=1), -rows.clip(max=0).sum(axis=1))
        bias = np.abs(layer.bias, dtype=np.float64)
        # What builds up with no spike to empty it must stay within the state's bits.
        is_readout = isinstance(neuron, Readout)
        growth = self.memory(neuron) if is_readout else self._growth(leaks_of(neuron)[1])
        adds_bias = neuron.keeps_current and self.format.bias_through_synapses
        return {
            "summed input": self.format.max_sum / (summed + bias.max() * adds_bias + TINY),
            "bias": MAX_BIAS / (bias + TINY),
            "state": MAX_LEVEL / (growth * (summed + bias) + TINY),
        }

    def memory(self, neuron: Lif | Readout) -> float:
        """The potential that a steady input of 1 builds up to in the slowest neuron."""
        leak, current_leak = leaks_of(neuron)
        return self._growth(leak) * self._growth(current_leak)

    def _growth(self, leak: np.ndarray) -> float:
        return float(np.sum((1 - leak.min() / FULL_LEAK) ** np.arange(self.steps)))


def leaks_of(neuron: Lif | Readout) -> tuple[np.ndarray, np.ndarray]:
    """Of the potential and of the current."""
    leak, current = (np.rint(FULL_LEAK * (1 - x)) for x in (neuron.decay, neuron.current_decay))
    return np.minimum(leak, FULL_LEAK - 1), np.maximum(current, 1)


def rows_of(synapses: Conv | Skip, channels: int) -> np.ndarray:
    """Each channel's weights, `[channels, n]`."""
    if isinstance(synapses, Skip):
        return np.full((channels, 1), synapses.gain, np.float64)
    return np.asarray(synapses.weight, np.float64).reshape(channels, -1)


def by_channel(value: Constant, channels: int) -> np.ndarray:
    """`[channels, n]`."""
    return (np.ones((channels, 1, 1)) * value).reshape(channels, -1)
