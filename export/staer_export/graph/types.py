"""The type of a value that one node passes to another. `infer_types` finds them for a graph."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Self

INPUT = "input"

Shape = tuple[int, int, int]  # channels, height, width; a vector is (length, 1, 1)


class ValueKind(Enum):
    SPIKES = "spikes"  # 0 or 1, from neurons
    COUNTS = "counts"  # whole numbers from 0 up: the input, bursts of spikes, or pooled spikes
    SIGNAL = "signal"  # real numbers, such as the output of a convolution
    POTENTIAL = "potential"  # of a readout or a residual path


@dataclass(frozen=True)
class ValueType:
    """Each element lies between 0 and `peak / divisor`. With an infinite `peak`, it is any number.

    Integer targets pool by summing and leave the division to the next weights. So the 2×2
    average of spikes has the kind COUNTS, a `peak` of 4 and a `divisor` of 4.
    """

    shape: Shape
    kind: ValueKind = ValueKind.SIGNAL
    peak: float = math.inf
    divisor: int = 1
    # The input or the neurons that the value is computed from, with no other neurons in between.
    origins: frozenset[str] = frozenset()

    @classmethod
    def of_input(cls, shape: Shape, peak: int) -> Self:
        return cls(shape, ValueKind.COUNTS, peak, 1, frozenset([INPUT]))

    @property
    def is_whole(self) -> bool:
        """Whether an integer target can hold the value exactly."""
        return self.kind in (ValueKind.SPIKES, ValueKind.COUNTS)

    @property
    def is_input(self) -> bool:
        """Whether the input reaches the value without passing through neurons."""
        return INPUT in self.origins

    @property
    def largest(self) -> float:
        return self.peak / self.divisor
