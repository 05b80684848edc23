"""The fused form: neurons together with their synapses, as a chip holds them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .base import Node, Shape, check_constants, require, same_shape
from .neurons import Neuron
from .weighted import Conv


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
        """The main branch: a convolution, where there is one."""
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

    def reading(self, *inputs: str) -> Self:
        pairs = zip(self.synapses, inputs, strict=True)
        return replace(self, synapses=tuple(replace(each, source=name) for each, name in pairs))
