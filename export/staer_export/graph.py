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
        if channels != source[0] or rows != columns or rows % 2 == 0:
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
class Relu:
    pass


@dataclass(frozen=True)
class Layer:
    """Neurons whose input is the sum of a convolution, perhaps a shortcut, and a bias."""

    name: str
    conv: Conv
    shortcut: Conv | Skip | None
    bias: np.ndarray  # [out]
    neuron: Lif | Relu

    @property
    def synapses(self) -> tuple[Conv | Skip, ...]:
        return (self.conv,) if self.shortcut is None else (self.conv, self.shortcut)


@dataclass(frozen=True)
class LinearHead:
    """The last layer's mean over positions, times a matrix, at every step."""

    weight: np.ndarray  # [classes, channels]


@dataclass(frozen=True)
class Graph:
    """A chain of layers. Its input is plain pixel values or event counts, 0 to 255."""

    input_shape: Shape
    steps: int
    layers: tuple[Layer, ...]
    head: LinearHead
    input_rms: float  # the input's typical size, which guides rounding

    def __post_init__(self) -> None:
        if self.head.weight.shape[1] != self.shapes[self.layers[-1].name][0]:
            raise ValueError("the head doesn't match the last layer")

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        shapes, previous = {INPUT: self.input_shape}, INPUT
        for layer in self.layers:
            outputs = {s.output_shape(shapes[s.source]) for s in layer.synapses}
            shape = outputs.pop()
            if outputs or layer.bias.shape != shape[:1] or layer.conv.source != previous:
                raise ValueError(f"the inputs of layer {layer.name} don't match")
            shapes[layer.name], previous = shape, layer.name
        return shapes

    @property
    def spiking(self) -> bool:
        return isinstance(self.layers[0].neuron, Lif)
