"""Neuron models, and the node that applies one. Time counts in steps, and states start at 0."""

from dataclasses import dataclass
from typing import Literal, assert_never, get_args

import numpy as np

from .base import Constant, Unary, check_constants, require
from .types import Shape, ValueKind, ValueType

Reset = Literal["hard", "soft", "subtract"]
FULL_LEAK = 4096  # leaks are counted in 4096ths, so this one empties a state in a step
MAX_SPIKES = 255  # of one neuron in one step
FACTOR_BITS = 29  # an integer adaptive neuron's decays and coupling have this many binary places


class _Constants:
    @property
    def varies(self) -> bool:
        """Whether a constant differs by channel or by neuron."""
        return any(isinstance(value, np.ndarray) for value in vars(self).values())


@dataclass(frozen=True)
class Lif(_Constants):
    """`i = current_decay·i + input`, `u = decay·v + i`, and a spike when `u > threshold`.

    With `max_spikes` above 1 it fires `⌊u/threshold⌋` spikes, up to that limit. After `n` spikes:

        hard      v = reset_to
        soft      v = u − n·threshold/decay, so that the next step is lower by n thresholds
        subtract  v = u − n·threshold

    Last of all, `v` is raised to `floor`. A `decay` of 1 makes it an IF neuron, and a
    `current_decay` above 0 a current-based LIF.
    """

    decay: Constant
    threshold: Constant
    reset: Reset
    current_decay: Constant = 0.0
    max_spikes: int = 1
    floor: Constant | None = None
    reset_to: Constant = 0.0

    def __post_init__(self) -> None:
        _check_decays(self)
        require(bool(np.min(self.threshold) > 0), "a threshold is not above the resting potential")
        require(self.reset in get_args(Reset), f"there is no {self.reset} reset")
        require(self.reset != "soft" or bool(np.all(self.decay)), "a soft reset needs a decay")
        require(1 <= self.max_spikes <= MAX_SPIKES, f"{self.max_spikes} spikes don't fit a step")

    @property
    def keeps_current(self) -> bool:
        return bool(np.any(self.current_decay))

    @property
    def drop(self) -> Constant:
        """What each spike takes from the potential, where the reset is not hard."""
        return self.threshold / self.decay if self.reset == "soft" else self.threshold


@dataclass(frozen=True)
class AdaptiveLif(_Constants):
    """A neuron with a slow adaptation current `w` (SE-adLIF; Baronig et al., 2025).

        u = decay·v + (1 − decay)·(input − w)
        spike = u > threshold, and v = 0 after a spike, or else u
        w = adaptation_decay·w + (1 − adaptation_decay)·(coupling·v + jump·spike)

    The coupling makes it resonate, and the jump makes it tire. Training learns all the constants
    but the threshold.
    """

    decay: Constant
    adaptation_decay: Constant
    coupling: Constant
    jump: Constant
    threshold: Constant = 1.0

    def __post_init__(self) -> None:
        decays = np.concatenate([np.ravel(self.decay), np.ravel(self.adaptation_decay)])
        require(bool(((decays >= 0) & (decays < 1)).all()), "a decay is outside [0, 1)")
        require(bool(np.min(self.threshold) > 0), "a threshold is not above the resting potential")
        is_finite = np.isfinite(self.coupling).all() and np.isfinite(self.jump).all()
        require(bool(is_finite), "a neuron's adaptation is not finite")

    @property
    def without_adaptation(self) -> Lif:
        """The `Lif` that fires alike while `w` is 0. Its potential is `u / (1 − decay)`."""
        decay = np.asarray(self.decay, np.float64)[()]
        return Lif(decay, self.threshold / (1 - decay), "hard")


@dataclass(frozen=True)
class Readout(_Constants):
    """A leaky integrator: `Lif` without spikes, whose output is its potential."""

    decay: Constant
    current_decay: Constant = 0.0

    def __post_init__(self) -> None:
        _check_decays(self)

    @property
    def keeps_current(self) -> bool:
        return bool(np.any(self.current_decay))


@dataclass(frozen=True)
class Relu:
    """The activation of an ANN, which has no spikes and no state."""


@dataclass(frozen=True)
class ClippedRelu(Relu):
    """A ReLU that stops at `ceiling`, such as ReLU6. It is converted to spikes, never stored."""

    ceiling: float


@dataclass(frozen=True)
class Residual:
    """A sum on a residual path of potentials. It outputs its input, and has no state.

    It lets several layers read one sum. Otherwise, lowering would copy the synapses into each.
    """


@dataclass(frozen=True)
class IntegerLif(_Constants):
    """`Lif` as Lava computes it. A leak is the share lost in a step, in 4096ths.

    A soft reset is Lava's `ATRLIF` where every leak is one half, and there is one spike a step
    and no floor. The threshold, `floor` and `reset_to` are in units of a weight.
    """

    leak: int | np.ndarray
    threshold: int | np.ndarray
    reset: Reset
    current_leak: int | np.ndarray = FULL_LEAK
    max_spikes: int = 1
    floor: int | np.ndarray | None = None
    reset_to: int | np.ndarray = 0

    @property
    def keeps_current(self) -> bool:
        return bool(np.min(self.current_leak) < FULL_LEAK)


@dataclass(frozen=True)
class IntegerAdaptiveLif(_Constants):
    """`AdaptiveLif` in integers, with every `1 − decay` folded into the other constants.

        u = decay·v + input − w
        w = adaptation_decay·w + coupling·v + jump·spike

    The decays and the coupling are multiplied by `2**FACTOR_BITS`. The threshold is in units of a
    weight, and the jump in 64ths of one.
    """

    decay: int | np.ndarray
    adaptation_decay: int | np.ndarray
    coupling: int | np.ndarray
    jump: int | np.ndarray
    threshold: int | np.ndarray

    @property
    def keeps_current(self) -> bool:
        """Kernels keep `w` where other neurons have their synaptic current."""
        return True


@dataclass(frozen=True)
class IntegerReadout(_Constants):
    leak: int | np.ndarray
    current_leak: int | np.ndarray = FULL_LEAK

    @property
    def keeps_current(self) -> bool:
        return bool(np.min(self.current_leak) < FULL_LEAK)


IntegerNeuron = IntegerLif | IntegerAdaptiveLif | IntegerReadout
Neuron = Lif | AdaptiveLif | Readout | Relu | Residual | IntegerNeuron
Adaptive = AdaptiveLif | IntegerAdaptiveLif
Spiking = Lif | IntegerLif | Adaptive


@dataclass(frozen=True)
class Neurons(Unary):
    """A neuron for each value of the source."""

    neuron: Lif | AdaptiveLif | Readout | Relu | Residual

    def output_shape(self, *inputs: Shape) -> Shape:
        return check_constants(inputs[0], *vars(self.neuron).values())

    def output_type(self, *inputs: ValueType) -> ValueType:
        return type_of_neurons(self.name, self.neuron, self.output_shape(inputs[0].shape))


def type_of_neurons(name: str, neuron: Neuron, shape: Shape) -> ValueType:
    origins = frozenset([name])
    match neuron:
        case Lif() | IntegerLif():
            kind = ValueKind.SPIKES if neuron.max_spikes == 1 else ValueKind.COUNTS
            return ValueType(shape, kind, neuron.max_spikes, origins=origins)
        case AdaptiveLif() | IntegerAdaptiveLif():
            return ValueType(shape, ValueKind.SPIKES, 1, origins=origins)
        case Readout() | IntegerReadout() | Residual():
            return ValueType(shape, ValueKind.POTENTIAL, origins=origins)
        case Relu():
            return ValueType(shape, origins=origins)
    assert_never(neuron)


def _check_decays(neuron: Lif | Readout) -> None:
    decay, current = np.asarray(neuron.decay), np.asarray(neuron.current_decay)
    holds = ((decay >= 0) & (decay <= 1)).all() and ((current >= 0) & (current < 1)).all()
    require(bool(holds), "a neuron needs a decay in [0, 1], and a current's decay in [0, 1)")
