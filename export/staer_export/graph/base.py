"""The base classes and shape checks of nodes. An invalid node raises ValueError when it is made."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from .types import Shape, ValueType

Pair = tuple[int, int]  # rows, columns
Constant = float | np.ndarray  # a scalar, or an array of shape [C, 1, 1] or [C, H, W]


@dataclass(frozen=True)
class Node(ABC):
    """Computes one value at every step, from the nodes that `inputs` names."""

    name: str

    @property
    @abstractmethod
    def inputs(self) -> tuple[str, ...]: ...

    @abstractmethod
    def output_shape(self, *inputs: Shape) -> Shape: ...

    def output_type(self, *inputs: ValueType) -> ValueType:
        """By default the output is unbounded real numbers. A node that knows more overrides it."""
        origins = frozenset[str]().union(*(each.origins for each in inputs))
        return ValueType(self.output_shape(*(each.shape for each in inputs)), origins=origins)

    @abstractmethod
    def reading(self, *inputs: str) -> Self:
        """The same node, connected to other inputs."""


@dataclass(frozen=True)
class Unary(Node):
    source: str

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.source,)

    def output_shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def reading(self, *inputs: str) -> Self:
        return replace(self, source=inputs[0])


@dataclass(frozen=True)
class Rearranging(Unary):
    """A node that only moves its source's values, so its type differs in shape alone."""

    def output_type(self, *inputs: ValueType) -> ValueType:
        return replace(inputs[0], shape=self.output_shape(inputs[0].shape))


class Window(NamedTuple):
    """The window that a convolution or a pool slides over a map. Partial windows are dropped."""

    size: Pair
    stride: Pair
    padding: Pair  # zeros, on both sides

    @classmethod
    def of(cls, size: int | Pair, stride: int | Pair, padding: int | Pair) -> "Window":
        window = cls(pair(size), pair(stride), pair(padding))
        require(min(window.size + window.stride) > 0 <= min(window.padding), f"{window} is empty")
        return window

    @property
    def area(self) -> int:
        return self.size[0] * self.size[1]

    def positions(self, source: Shape) -> Pair:
        rows, columns = (
            (side + 2 * padding - size) // stride + 1
            for side, size, stride, padding in zip(source[1:], *self, strict=True)
        )
        require(min(rows, columns) > 0, f"a window of {self.size} is larger than {source[1:]}")
        return rows, columns


def pair(value: int | Pair) -> Pair:
    rows, columns = value if isinstance(value, tuple) else (value, value)
    require(isinstance(rows, int) and isinstance(columns, int), f"{value} is not whole")
    return rows, columns


def constant(values: ArrayLike, shape: Shape) -> Constant:
    """Return `values`, which broadcast to `shape`, in the smallest form of `Constant`."""
    full = np.broadcast_to(values, shape)
    if (full == full[0, 0, 0]).all():
        return full[0, 0, 0].item()
    return np.array(full[:, :1, :1] if (full == full[:, :1, :1]).all() else full)


def check_constants(shape: Shape, *values: object) -> Shape:
    for value in values:
        if isinstance(value, np.ndarray):
            fits = value.shape in (shape, (shape[0], 1, 1))
            require(fits, f"constants of shape {value.shape} don't fit values of shape {shape}")
    return shape


def same_shape(*shapes: Shape) -> Shape:
    require(len(set(shapes)) == 1, f"inputs of shapes {shapes} can't be added")
    return shapes[0]


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
