"""The network in Loihi's integers. The `integer` runtime, Lava and netx all run these numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .graph import INPUT, AlignedHead, Conv, IntegerLif, Layer, Shape, layer_shapes

# The widths that Lava declares. Its simulator checks none of them.
MAX_WEIGHT = 254  # 8 bits with a sign, which Loihi reads as even numbers
MAX_INPUT = 2**15 - 1  # the sum of a neuron's synapses in one step
MAX_BIAS = 2**12 - 1
MAX_THRESHOLD = {"hard": 2**16 - 1, "soft": 2**11 - 1}
MAX_STATE = 2**23 - 1
FRACTION_BITS = 6  # potentials are kept in 64ths of a weight
FULL_LEAK = 4096
_MAX_STEPS = 1024


@dataclass(frozen=True)
class IntegerHead:
    """Every spike of the last layer adds its channel's weight to a class's sum."""

    weight: np.ndarray  # [classes, channels]
    scale: float  # from sums to logits; pooling's 1/HW is in here

    def logits(self, sums: np.ndarray) -> np.ndarray:
        return (sums * self.scale).astype(np.float32)


@dataclass(frozen=True)
class IntegerGraph:
    input_shape: Shape
    steps: int
    layers: tuple[Layer, ...]
    head: IntegerHead | AlignedHead  # an aligned head runs on the host
    input_limit: int = 255
    input_shift: int = 0

    def __post_init__(self) -> None:
        if self.head.weight.shape[1] != self.shapes[self.layers[-1].name][0]:
            raise ValueError("the head doesn't match the last layer")
        if not 1 <= self.steps <= _MAX_STEPS:  # the C kernel trusts what this class lets by
            raise ValueError(f"{self.steps} steps")
        for layer in self.layers:
            neuron = neuron_of(layer)
            peak = int(self.quantise_input(np.array(255))) if layer.conv.source == INPUT else 1
            weights = [s.weight if isinstance(s, Conv) else s.gain for s in layer.synapses]
            fits = {
                "weights": all((np.abs(w) <= MAX_WEIGHT).all() for w in weights),
                "even weights": not any(np.any(w % 2) for w in weights),
                "summed input": peak * largest_input(layer) <= MAX_INPUT,
                "bias": np.abs(layer.bias).max() <= MAX_BIAS,
                "threshold": 0 < neuron.threshold <= MAX_THRESHOLD[neuron.reset],
                "leak": 0 <= neuron.leak < FULL_LEAK,
                "a soft reset's leak": neuron.reset == "hard" or 2 * neuron.leak == FULL_LEAK,
            }
            if broken := [name for name, holds in fits.items() if not holds]:
                raise ValueError(f"layer {layer.name} is outside Loihi's range for {broken[0]}")

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return layer_shapes(self.input_shape, self.layers)

    @property
    def reset(self) -> str:
        """Hard only if every layer's is."""
        return "hard" if all(neuron_of(layer).reset == "hard" for layer in self.layers) else "soft"

    def quantise_input(self, frames: np.ndarray) -> np.ndarray:
        """Pixel values or counts, 0 to 255, to what the stem's synapses are sent."""
        limited = np.minimum(frames, self.input_limit).astype(np.uint16)
        return ((limited + (1 << self.input_shift >> 1)) >> self.input_shift).astype(np.uint8)

    def logits(self, counts: np.ndarray) -> np.ndarray:
        """From the last layer's spikes in each channel, `[..., channels]`."""
        if isinstance(self.head, IntegerHead):
            return self.head.logits(counts @ self.head.weight.T.astype(np.float64))
        _, height, width = self.shapes[self.layers[-1].name]
        return self.head.logits(counts.astype(np.float32) / (height * width))

    def loader_settings(self) -> dict[str, Any]:
        """What lava-dl's file format has no place for."""
        on_chip = isinstance(self.head, IntegerHead)
        return {
            "input_limit": self.input_limit,
            "input_shift": self.input_shift,
            "input_message_bits": 8,
            "reset_interval": self.steps,
            "reset_offset": 1,
            "depth": len(self.layers) + on_chip,
            "logit_scale": self.head.scale if isinstance(self.head, IntegerHead) else None,
        }


def neuron_of(layer: Layer) -> IntegerLif:
    if not isinstance(layer.neuron, IntegerLif):
        raise ValueError(f"layer {layer.name} has no integer neurons")
    return layer.neuron


def largest_input(layer: Layer) -> float:
    """The most that unit inputs can add to a neuron, or take from it, in one step."""
    rows = [
        s.weight.reshape(len(layer.bias), -1)
        if isinstance(s, Conv)
        else np.full((len(layer.bias), 1), s.gain)
        for s in layer.synapses
    ]
    return largest_sum(np.concatenate(rows, axis=1))


def largest_sum(rows: np.ndarray) -> float:
    rows = rows.astype(np.float64)
    return float(max(rows.clip(min=0).sum(axis=1).max(), -rows.clip(max=0).sum(axis=1).min()))
