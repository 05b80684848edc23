"""A network as SynSense's Speck holds it: a chain of cores, the last with a neuron per class."""

from dataclasses import dataclass

import numpy as np

from ...graph import Conv, Pair, Shape

MAX_WEIGHT = 127
MAX_POTENTIAL = 2**15 - 1


@dataclass(frozen=True)
class Core:
    """A convolution without a bias, and IF neurons that fire on reaching the threshold.

    Its weights, threshold and floor are floats until `quantize_cores` makes them integers.
    """

    name: str
    pool: int  # the side of the sum pool before the convolution, or 1
    source: Shape  # the shape of the input after that pool
    weight: np.ndarray  # [out, in, rows, columns]
    stride: Pair
    padding: Pair
    threshold: float
    floor: float
    resets_to_zero: bool  # otherwise a spike subtracts the threshold

    @property
    def conv(self) -> Conv:
        return Conv(self.name, "", self.weight, None, self.stride, self.padding)

    @property
    def shape(self) -> Shape:
        return self.conv.output_shape(self.source)

    @property
    def is_usual(self) -> bool:
        """Whether its neurons are those that Sinabs makes of every IF node in a NIR file."""
        return self.floor == -self.threshold and not self.resets_to_zero


@dataclass(frozen=True)
class Chain:
    input_shape: Shape
    steps: int
    cores: tuple[Core, ...]
    logit_unit: float  # the logit that one spike of the last core stands for
