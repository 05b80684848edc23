"""Nodes that scale and shift values. Lowering folds them into layers wherever it can."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .base import Constant, Node, Pair, Unary, check_constants, require
from .types import Shape, ValueType


@dataclass(frozen=True)
class Norm(Unary):
    """Batch normalisation, over time, batch and space. The arrays are named as in torch."""

    weight: np.ndarray
    bias: np.ndarray
    running_mean: np.ndarray
    running_var: np.ndarray
    eps: float = 1e-5

    def as_affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the shift that it applies at inference, in float64."""
        scale = self.weight / np.sqrt(self.running_var.astype(np.float64) + self.eps)
        return scale, self.bias - self.running_mean * scale

    def output_shape(self, *inputs: Shape) -> Shape:
        return _by_channel(inputs[0], self.weight, self.bias, self.running_mean, self.running_var)


@dataclass(frozen=True)
class LevelNorm(Node):
    """Batch normalisation that folds into a Conv without a bias, for chips that have no bias.

    The level `s` is the mean of the inputs under the kernel, and replaces BN's constant 1. The
    output is `weight·(x − running_mean·s)/√running_var + bias·s`, where `running_mean` is the
    least-squares slope of `x` on `s`, and `running_var` is the mean square of the remainder.
    """

    source: str  # the Conv that is normalised
    fed_by: str  # the Conv's source
    size: int | Pair  # the Conv's window, with `stride` and `padding`
    stride: int | Pair
    padding: int | Pair
    weight: np.ndarray
    bias: np.ndarray
    running_mean: np.ndarray
    running_var: np.ndarray
    eps: float = 1e-5

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.source, self.fed_by

    def output_shape(self, *inputs: Shape) -> Shape:
        return _by_channel(inputs[0], self.weight, self.bias, self.running_mean, self.running_var)

    def reading(self, *inputs: str) -> Self:
        return replace(self, source=inputs[0], fed_by=inputs[1])

    def as_norm(self) -> Norm:
        """The ordinary batch normalisation that this equals when the level is 1."""
        arrays = self.weight, self.bias, self.running_mean, self.running_var
        return Norm(self.name, self.source, *arrays, self.eps)


@dataclass(frozen=True)
class Standardise(Unary):
    """`(x − mean) / std`, which training doesn't change."""

    mean: np.ndarray
    std: np.ndarray

    def output_shape(self, *inputs: Shape) -> Shape:
        return _by_channel(inputs[0], self.mean, self.std)


@dataclass(frozen=True)
class Scale(Unary):
    """`gain·x + shift`, which training doesn't change."""

    gain: Constant
    shift: Constant = 0.0

    @property
    def is_by_channel(self) -> bool:
        return all(np.shape(each)[1:] in ((), (1, 1)) for each in (self.gain, self.shift))

    def output_shape(self, *inputs: Shape) -> Shape:
        return check_constants(inputs[0], self.gain, self.shift)

    def output_type(self, *inputs: ValueType) -> ValueType:
        scaled, largest = super().output_type(*inputs), inputs[0].largest
        if math.isinf(largest) or min(np.min(self.gain), np.min(self.shift)) < 0:
            return scaled
        return replace(scaled, peak=float(np.max(largest * self.gain + self.shift)))


@dataclass(frozen=True)
class Dropout(Unary):
    """In training, zeroes each value with probability `rate` in each step, and scales the rest."""

    rate: float
    whole_channels: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.rate < 1, f"{self.name} can't drop a share of {self.rate}")

    def output_type(self, *inputs: ValueType) -> ValueType:
        return replace(super().output_type(*inputs), peak=inputs[0].largest / (1 - self.rate))


def _by_channel(shape: Shape, *arrays: np.ndarray) -> Shape:
    fits = all(array.shape == shape[:1] for array in arrays)
    require(fits, f"it needs one value for each of {shape[0]} channels")
    return shape
