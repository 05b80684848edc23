"""Nodes that move and combine values, and have no weights."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from .base import Node, Pair, Rearranging, Unary, Window, pair, require, same_shape
from .types import Shape, ValueKind, ValueType

MAX_DELAY = 1024


@dataclass(frozen=True)
class Pool(Unary):
    """Pools each channel separately. An average counts the padding as zeros."""

    kind: Literal["sum", "average", "max"]
    size: int | Pair
    stride: int | Pair
    padding: int | Pair = 0

    def __post_init__(self) -> None:
        require(self.kind in ("sum", "average", "max"), f"there is no {self.kind} pooling")
        size, _, padding = self.window
        halves = all(2 * pad <= side for pad, side in zip(padding, size, strict=True))
        require(halves, f"{self.name} is padded by more than half its size")

    @property
    def window(self) -> Window:
        return Window.of(self.size, self.stride, self.padding)

    def output_shape(self, *inputs: Shape) -> Shape:
        return inputs[0][0], *self.window.positions(inputs[0])

    def output_type(self, *inputs: ValueType) -> ValueType:
        pooled = replace(inputs[0], shape=self.output_shape(inputs[0].shape))
        if self.kind == "max":
            return pooled
        kind, area = ValueKind.COUNTS if pooled.is_whole else pooled.kind, self.window.area
        divisor = pooled.divisor * (area if self.kind == "average" else 1)
        return replace(pooled, kind=kind, peak=pooled.peak * area, divisor=divisor)


@dataclass(frozen=True)
class Flatten(Rearranging):
    """Flattens a map to a vector, channel after channel."""

    def output_shape(self, *inputs: Shape) -> Shape:
        return math.prod(inputs[0]), 1, 1


@dataclass(frozen=True)
class Pad(Rearranging):
    """Pads a map with zeros on all four sides."""

    padding: int | Pair

    def __post_init__(self) -> None:
        require(min(pair(self.padding)) >= 0, f"{self.name} can't pad by {self.padding}")

    def output_shape(self, *inputs: Shape) -> Shape:
        (channels, height, width), (rows, columns) = inputs[0], pair(self.padding)
        return channels, height + 2 * rows, width + 2 * columns


@dataclass(frozen=True)
class Add(Node):
    terms: tuple[str, ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.terms

    def output_shape(self, *inputs: Shape) -> Shape:
        return same_shape(*inputs)

    def output_type(self, *inputs: ValueType) -> ValueType:
        return replace(super().output_type(*inputs), peak=sum(each.largest for each in inputs))

    def reading(self, *inputs: str) -> Self:
        return replace(self, terms=inputs)


@dataclass(frozen=True)
class Concat(Node):
    """Joins the channels of its parts, in order. The parts must have the same height and width."""

    parts: tuple[str, ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.parts

    def output_shape(self, *inputs: Shape) -> Shape:
        fits = len({shape[1:] for shape in inputs}) == 1
        require(fits, f"values of shapes {inputs} can't be concatenated by channel")
        return sum(shape[0] for shape in inputs), *inputs[0][1:]

    def output_type(self, *inputs: ValueType) -> ValueType:
        joined, divisor = super().output_type(*inputs), inputs[0].divisor
        # The channels of a value share one scale, and the input has a scale of its own.
        scales = {(each.divisor, each.is_input) for each in inputs}
        if len(scales) > 1 or not all(each.is_whole for each in inputs):
            return replace(joined, peak=max(each.largest for each in inputs))
        are_spikes = all(each.kind == ValueKind.SPIKES for each in inputs)
        kind = ValueKind.SPIKES if are_spikes else ValueKind.COUNTS
        return replace(joined, kind=kind, peak=max(each.peak for each in inputs), divisor=divisor)

    def reading(self, *inputs: str) -> Self:
        return replace(self, parts=inputs)


@dataclass(frozen=True)
class Product(Node):
    """An elementwise product, which is an AND for spikes. A vector `mask` masks every position."""

    source: str
    mask: str

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.source, self.mask

    def output_shape(self, *inputs: Shape) -> Shape:
        source, mask = inputs
        fits = mask in (source, (source[0], 1, 1))
        require(fits, f"values of shape {mask} can't mask those of shape {source}")
        return source

    def output_type(self, *inputs: ValueType) -> ValueType:
        source, mask = inputs
        if not (source.is_whole and mask.is_whole):
            return super().output_type(*inputs)
        kind = source.kind if mask.kind == ValueKind.SPIKES else ValueKind.COUNTS
        peak, divisor = source.peak * mask.peak, source.divisor * mask.divisor
        return replace(source, kind=kind, peak=peak, divisor=divisor)

    def reading(self, *inputs: str) -> Self:
        return replace(self, source=inputs[0], mask=inputs[1])


@dataclass(frozen=True)
class Delay(Rearranging):
    """Outputs the source's value of `steps` steps ago, and zeros before that.

    Only a delay may read a later node, which closes a cycle. That is why it states its shape.
    """

    shape: Shape
    steps: int = 1

    def __post_init__(self) -> None:
        holds = isinstance(self.steps, int) and 1 <= self.steps <= MAX_DELAY
        require(holds, f"{self.name} delays by {self.steps} steps, not by 1 to {MAX_DELAY}")

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.shape
