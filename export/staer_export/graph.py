"""A trained network with BN folded in: what every writer and deployed runtime starts from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

INPUT = "input"

Shape = tuple[int, int, int]  # channels, height, width


@dataclass(frozen=True)
class Conv:
    """Cross-correlation with an odd, square kernel, padded with zeros by half of it."""

    source: str
    weight: np.ndarray  # [out, in, k, k]
    stride: int = 1

    @property
    def padding(self) -> int:
        return self.weight.shape[-1] // 2

    def output_shape(self, source: Shape) -> Shape:
        out, channels, rows, columns = self.weight.shape
        if channels != source[0] or rows != columns or rows % 2 == 0 or self.stride < 1:
            raise ValueError(f"a kernel of shape {self.weight.shape} can't read {source}")
        return out, (source[1] - 1) // self.stride + 1, (source[2] - 1) // self.stride + 1


@dataclass(frozen=True)
class Skip:
    """An identity shortcut."""

    source: str
    gain: float = 1.0

    def output_shape(self, source: Shape) -> Shape:
        return source


@dataclass(frozen=True)
class Lif:
    """`u = decay·v + input`, and a spike when `u > threshold`.

    After a spike, a hard reset leaves `v = 0`, and a soft one `v = u − threshold/decay`.
    """

    decay: float
    threshold: float
    reset: Literal["hard", "soft"]


@dataclass(frozen=True)
class IntegerLif:
    """Lava's fixed-point neurons: `LIFReset` for a hard reset, and `ATRLIF` for a soft one."""

    leak: int  # the 4096ths of the potential that each step takes away
    threshold: int
    reset: Literal["hard", "soft"]


@dataclass(frozen=True)
class Relu:
    pass


Neuron = Lif | IntegerLif | Relu


@dataclass(frozen=True)
class Layer:
    """Neurons whose input is the sum of a convolution, perhaps a shortcut, and a bias."""

    name: str
    conv: Conv
    shortcut: Conv | Skip | None
    bias: np.ndarray  # [out]
    neuron: Neuron

    @property
    def synapses(self) -> tuple[Conv | Skip, ...]:
        return (self.conv,) if self.shortcut is None else (self.conv, self.shortcut)


@dataclass(frozen=True)
class LinearHead:
    """The last layer's mean over positions, times a matrix, at every step."""

    weight: np.ndarray  # [classes, channels]

    def logits(self, latents: np.ndarray) -> np.ndarray:
        return latents @ self.weight.T


@dataclass(frozen=True)
class AlignedHead:
    """A linear head that first moves latents down an energy, as far as a gate thinks them old.

    The energy is a network of two hidden layers. The gate is logistic, and sees no label.
    """

    weight: np.ndarray  # [classes, channels]
    hidden: tuple[np.ndarray, np.ndarray]  # [units, channels] and [units, units]
    hidden_bias: tuple[np.ndarray, np.ndarray]
    energy: np.ndarray  # [units]
    gate: np.ndarray  # [channels]
    gate_bias: float
    descent_steps: int
    step_size: float
    leak: float

    def align(self, latents: np.ndarray) -> np.ndarray:
        (first, second), leak = self.hidden, np.float32(self.leak)
        for _ in range(self.descent_steps):
            inner = latents @ first.T + self.hidden_bias[0]
            slopes = np.where(inner > 0, 1, leak)
            outer = (inner * slopes) @ second.T + self.hidden_bias[1]
            gradient = ((np.where(outer > 0, 1, leak) * self.energy) @ second * slopes) @ first
            latents = latents - np.float32(self.step_size) * gradient
        return latents

    def logits(self, latents: np.ndarray) -> np.ndarray:
        old = (1 + np.tanh((latents @ self.gate + self.gate_bias) / 2))[..., None] / 2
        return (latents + old * (self.align(latents) - latents)) @ self.weight.T


Head = LinearHead | AlignedHead


@dataclass(frozen=True)
class Graph:
    """A chain of layers. Its input is plain pixel values or event counts, 0 to 255."""

    input_shape: Shape
    steps: int
    layers: tuple[Layer, ...]
    head: Head
    input_rms: float  # the input's typical size, which guides rounding

    def __post_init__(self) -> None:
        if self.head.weight.shape[1] != self.shapes[self.layers[-1].name][0]:
            raise ValueError("the head doesn't match the last layer")

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return layer_shapes(self.input_shape, self.layers)

    @property
    def spiking(self) -> bool:
        return all(isinstance(layer.neuron, Lif) for layer in self.layers)


def layer_shapes(input_shape: Shape, layers: tuple[Layer, ...]) -> dict[str, Shape]:
    shapes, previous = {INPUT: input_shape}, INPUT
    for layer in layers:
        outputs = {s.output_shape(shapes[s.source]) for s in layer.synapses}
        shape = outputs.pop()
        if outputs or layer.bias.shape != shape[:1] or layer.conv.source != previous:
            raise ValueError(f"the inputs of layer {layer.name} don't match")
        shapes[layer.name], previous = shape, layer.name
    return shapes
