"""What all nodes share. A node that doesn't make sense raises ValueError when it is made."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

INPUT = "input"

Shape = tuple[int, int, int]  # channels, height, width; a vector is (length, 1, 1)
Pair = tuple[int, int]  # rows, columns


@dataclass(frozen=True)
class Node(ABC):
    """One value at every step, computed from the nodes that it names."""

    name: str

    @property
    @abstractmethod
    def inputs(self) -> tuple[str, ...]: ...

    @abstractmethod
    def output_shape(self, *inputs: Shape) -> Shape: ...


@dataclass(frozen=True)
class Unary(Node):
    source: str

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.source,)

    def output_shape(self, *inputs: Shape) -> Shape:
        return inputs[0]


class Window(NamedTuple):
    """What a convolution or a pool slides over a map. A part that would stick out is dropped."""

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


def same_shape(*shapes: Shape) -> Shape:
    require(len(set(shapes)) == 1, f"inputs of shapes {shapes} can't be added")
    return shapes[0]


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
