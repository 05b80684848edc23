"""Nodes that scale and shift values. Lowering leaves none that can be part of a layer."""

from dataclasses import dataclass

import numpy as np

from .base import Constant, Shape, Unary, check_constants, require


@dataclass(frozen=True)
class Norm(Unary):
    """Batch normalisation, over time, batch and space. The arrays are named as in torch."""

    weight: np.ndarray
    bias: np.ndarray
    running_mean: np.ndarray
    running_var: np.ndarray
    eps: float = 1e-5

    def as_affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the shift that it is once training is over, in float64."""
        scale = self.weight / np.sqrt(self.running_var.astype(np.float64) + self.eps)
        return scale, self.bias - self.running_mean * scale

    def output_shape(self, *inputs: Shape) -> Shape:
        return _by_channel(inputs[0], self.weight, self.bias, self.running_mean, self.running_var)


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


@dataclass(frozen=True)
class Dropout(Unary):
    """In training, each value is zeroed at this rate, anew at every step, and the rest raised."""

    rate: float
    whole_channels: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.rate < 1, f"{self.name} can't drop a share of {self.rate}")


def _by_channel(shape: Shape, *arrays: np.ndarray) -> Shape:
    fits = all(array.shape == shape[:1] for array in arrays)
    require(fits, f"it needs one value for each of {shape[0]} channels")
    return shape
