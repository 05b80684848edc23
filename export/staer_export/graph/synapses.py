"""Nodes with weights: convolutions, dense layers, and the layers that lowering fuses them into."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .base import Node, Pair, Unary, Window, check_constants, require, same_shape
from .neurons import Neuron, type_of_neurons
from .types import Shape, ValueType


@dataclass(frozen=True)
class Conv(Unary):
    """Cross-correlation, as in torch."""

    weight: np.ndarray  # [out, in / groups, rows, columns]
    bias: np.ndarray | None = None  # [out]
    stride: int | Pair = 1
    padding: int | Pair = 0
    groups: int = 1

    def __post_init__(self) -> None:
        _check_weights(self, axes=4)
        divides = self.groups > 0 and len(self.weight) % self.groups == 0
        require(divides, f"{len(self.weight)} channels don't make {self.groups} groups")
        self.window  # noqa: B018

    @cached_property
    def window(self) -> Window:
        _, _, rows, columns = self.weight.shape
        return Window.of((rows, columns), self.stride, self.padding)

    def covers(self, source: Shape) -> bool:
        """Whether it is a dense layer: every output reads all of the source."""
        return self.weight.shape[1:] == source and self.window.padding == (0, 0)

    def output_shape(self, *inputs: Shape) -> Shape:
        channels = self.weight.shape[1] * self.groups
        require(channels == inputs[0][0], f"it takes {channels} channels, not {inputs[0][0]}")
        return len(self.weight), *self.window.positions(inputs[0])


@dataclass(frozen=True)
class Dense(Unary):
    weight: np.ndarray  # [out, in]
    bias: np.ndarray | None = None  # [out]

    def __post_init__(self) -> None:
        _check_weights(self, axes=2)

    def output_shape(self, *inputs: Shape) -> Shape:
        length = self.weight.shape[1]
        require(inputs[0] == (length, 1, 1), f"it takes a vector of {length}, not {inputs[0]}")
        return len(self.weight), 1, 1


def _check_weights(node: Conv | Dense, axes: int) -> None:
    shape = node.weight.shape
    require(len(shape) == axes and all(shape), f"{node.name} can't have weights of shape {shape}")
    fits = node.bias is None or node.bias.shape == shape[:1]
    require(fits, f"{node.name} needs one bias for each of its {shape[0]} channels")


@dataclass(frozen=True)
class Skip:
    """One synapse from each neuron of the source to the neuron in the same place."""

    source: str
    gain: float = 1.0

    def output_shape(self, source: Shape) -> Shape:
        return source


@dataclass(frozen=True)
class Layer(Node):
    """Neurons whose input is a bias plus all their synapses, which have no bias of their own.

    A dense layer is a convolution that covers its source.
    """

    synapses: tuple[Conv | Skip, ...]
    bias: np.ndarray  # [channels]
    neuron: Neuron

    @property
    def conv(self) -> Conv | Skip:
        """The main branch, which is a convolution if the layer has any."""
        return self.synapses[0]

    @property
    def shortcut(self) -> Conv | Skip | None:
        return self.synapses[1] if len(self.synapses) > 1 else None

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(synapses.source for synapses in self.synapses)

    def output_shape(self, *inputs: Shape) -> Shape:
        shape = same_shape(*(s.output_shape(i) for s, i in zip(self.synapses, inputs, strict=True)))
        require(self.bias.shape == shape[:1], f"it needs one bias for each of {shape[0]} channels")
        return check_constants(shape, *vars(self.neuron).values())

    def output_type(self, *inputs: ValueType) -> ValueType:
        return type_of_neurons(self.name, self.neuron, super().output_type(*inputs).shape)

    def reading(self, *inputs: str) -> Self:
        pairs = zip(self.synapses, inputs, strict=True)
        return replace(self, synapses=tuple(replace(each, source=name) for each, name in pairs))
