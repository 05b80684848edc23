"""How far a layer may be scaled up before one of its integers overflows."""

from dataclasses import dataclass

import numpy as np

from ..graph import Constant, Conv, Layer, Lif, Readout, Skip
from ..graph.neurons import FULL_LEAK, Adaptive
from ..integer import (
    FRACTION_BITS,
    MAX_ADAPTIVE_THRESHOLD,
    MAX_LEVEL,
    MAX_THRESHOLD,
    MAX_WEIGHT,
    MaxValues,
    max_bias_of,
    max_state_of,
)
from .options import NumberFormat

TINY = 1e-30  # added to divisors that may be zero
_WIDE_THRESHOLDS = 16  # a saturating potential needs a range of only this many thresholds
_READOUT_MARGIN = 8  # a calibrated readout's range holds this many times its typical potential

MaxScales = dict[str, np.ndarray]  # by what would overflow, the limit of each channel


@dataclass(frozen=True)
class Headroom:
    """What limits one layer's scale: its inputs' value ranges, the steps and the number format."""

    max_values: MaxValues
    steps: int
    format: NumberFormat
    relays: bool  # whether the next layer has a shortcut, which this one may have to relay
    typical_input: float | None = None  # a readout's root-mean-square input, if it was calibrated
    # Each input channel's background value in integer units: exact, and after input quantization.
    background: tuple[np.ndarray, np.ndarray] | None = None

    def max_scales(self, layer: Layer, neuron: Lif | Readout) -> MaxScales:
        """The limits that the sums, the state, the threshold and the shortcut gains set."""
        max_scales = self.max_scales_for_sums(layer, neuron)
        gains = [abs(each.gain) for each in layer.synapses if isinstance(each, Skip)]
        largest_gain = max(gains, default=0)
        max_scales["weights"] = np.full(len(layer.bias), MAX_WEIGHT / (largest_gain + TINY))
        if isinstance(neuron, Lif):
            threshold = by_channel(neuron.threshold, len(layer.bias)).max(axis=1)
            if isinstance(layer.neuron, Adaptive):  # its state holds 16 of its highest thresholds
                del max_scales["state"]
                return max_scales | {"threshold": MAX_ADAPTIVE_THRESHOLD / threshold}
            relay_limit = self.format.max_relay_threshold if self.relays else None
            highest = relay_limit or MAX_THRESHOLD[neuron.reset]
            max_scales["threshold"] = highest / threshold
            if self.format.saturates:
                held = max(_WIDE_THRESHOLDS, neuron.max_spikes + 1) * threshold
                max_scales["state"] = np.maximum(max_scales["state"], MAX_LEVEL / held)
        elif self.typical_input:
            held = _READOUT_MARGIN * self.memory(neuron) * self.typical_input
            max_scales["state"] = np.maximum(max_scales["state"], MAX_LEVEL / held)
        return max_scales

    def max_scales_for_sums(self, layer: Layer, neuron: Lif | Readout) -> MaxScales:
        """The limits that the worst-case sum of the layer's synapses and bias sets."""
        channels = len(layer.bias)
        rows = np.hstack([self.max_values[s.source] * rows_of(s, channels) for s in layer.synapses])
        summed = np.maximum(rows.clip(min=0).sum(axis=1), -rows.clip(max=0).sum(axis=1))
        bias = np.abs(layer.bias, dtype=np.float64)
        # A readout's potential and a synaptic current are never reset, and must not overflow.
        is_readout = isinstance(neuron, Readout)
        growth = self.memory(neuron) if is_readout else self._growth(leaks_of(neuron)[1])
        max_level = max_state_of(layer.neuron) >> FRACTION_BITS
        adds_bias = neuron.keeps_current and self.format.bias_through_synapses
        return {
            "summed input": self.format.max_sum / (summed + bias.max() * adds_bias + TINY),
            "bias": max_bias_of(layer.neuron) / (bias + TINY),
            "state": max_level / (growth * (summed + bias) + TINY),
        }

    def memory(self, neuron: Lif | Readout) -> float:
        """The potential that a steady input of 1 builds up to in the slowest neuron."""
        leak, current_leak = leaks_of(neuron)
        return self._growth(leak) * self._growth(current_leak)

    def _growth(self, leak: np.ndarray) -> float:
        return float(np.sum((1 - leak.min() / FULL_LEAK) ** np.arange(self.steps)))


def leaks_of(neuron: Lif | Readout) -> tuple[np.ndarray, np.ndarray]:
    """The leaks of the potential and of the synaptic current, in 4096ths."""
    leak, current = (np.rint(FULL_LEAK * (1 - x)) for x in (neuron.decay, neuron.current_decay))
    return np.minimum(leak, FULL_LEAK - 1), np.maximum(current, 1)


def rows_of(synapses: Conv | Skip, channels: int) -> np.ndarray:
    """Each channel's weights, `[channels, n]`."""
    if isinstance(synapses, Skip):
        return np.full((channels, 1), synapses.gain, np.float64)
    return np.asarray(synapses.weight, np.float64).reshape(channels, -1)


def by_channel(value: Constant, channels: int) -> np.ndarray:
    """Lay out a constant as one row for each channel, `[channels, n]`."""
    return (np.ones((channels, 1, 1)) * value).reshape(channels, -1)
