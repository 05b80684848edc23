"""Neuron models, and the node that applies one. Time is counted in steps, and starts at rest."""

from dataclasses import dataclass
from typing import Literal

from .base import Unary, require

Reset = Literal["hard", "soft"]
FULL_LEAK = 4096


@dataclass(frozen=True)
class Lif:
    """`i = current_decay·i + input`, `u = decay·v + i`, and a spike when `u > threshold`.

    After a spike, a hard reset leaves `v = 0`, and a soft one `v = u − threshold/decay`.
    A `decay` of 1 makes it an IF neuron, and a `current_decay` above 0 a current-based LIF.
    """

    decay: float
    threshold: float
    reset: Reset
    current_decay: float = 0.0

    def __post_init__(self) -> None:
        _check_decays(self)
        require(self.threshold > 0 and self.reset in ("hard", "soft"), f"{self} can't fire")


@dataclass(frozen=True)
class Readout:
    """A leaky integrator: `Lif` without spikes, whose output is its potential."""

    decay: float
    current_decay: float = 0.0

    def __post_init__(self) -> None:
        _check_decays(self)


@dataclass(frozen=True)
class Relu:
    pass


@dataclass(frozen=True)
class IntegerLif:
    """`Lif` as Lava computes it. A leak is the 4096ths that each step takes away, toward zero.

    A soft reset at a leak of one half is Lava's `ATRLIF`. With no leak, it subtracts the threshold.
    """

    leak: int
    threshold: int
    reset: Reset
    current_leak: int = FULL_LEAK


@dataclass(frozen=True)
class IntegerReadout:
    leak: int
    current_leak: int = FULL_LEAK


Neuron = Lif | Readout | Relu | IntegerLif | IntegerReadout


@dataclass(frozen=True)
class Neurons(Unary):
    """A neuron for each value of the source."""

    neuron: Lif | Readout | Relu


def _check_decays(neuron: Lif | Readout) -> None:
    decays = 0 < neuron.decay <= 1 and 0 <= neuron.current_decay < 1
    require(decays, f"{neuron} needs a decay in (0, 1], and a current's decay in [0, 1)")
