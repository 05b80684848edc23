"""Nodes with synapses."""

from dataclasses import dataclass

import numpy as np

from .base import Pair, Shape, Unary, Window, require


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

    @property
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
