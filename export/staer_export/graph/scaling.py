"""Nodes that scale and shift each channel. Folding leaves none beside a convolution."""

from dataclasses import dataclass

import numpy as np

from .base import Shape, Unary, require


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


def _by_channel(shape: Shape, *arrays: np.ndarray) -> Shape:
    fits = all(array.shape == shape[:1] for array in arrays)
    require(fits, f"it needs one value for each of {shape[0]} channels")
    return shape
