"""One step of integer neurons: the definition that every kernel follows bit for bit.

The current `i` and the potential `v` are int32, in 64ths of a weight. `leaked(x)` is `x·keep/4096`
rounded toward zero, `saturated(x)` clips to ±`MAX_STATE`, and `n` counts spikes.

    i = saturated(leaked(i) + 64·(summed synapses + bias))
    u = saturated(leaked(v) + i)
    n = u > threshold; or with several spikes a step, ⌊u/threshold⌋ from 0 to `max_spikes`

    HARD      v = max(reset_to if n else u, floor)
    SUBTRACT  v = max(u − n·threshold, floor)
    SOFT      v = max(leaked(u) − n·threshold, leaked(floor)), and the next u doesn't leak it
    ATRLIF    v = u, n = u − r/2 ≥ threshold, and r = r/2 + 2·n·threshold
    READOUT   v = u, which is also its output

ATRLIF is Lava's soft reset, which keeps the amount to subtract in a separate state, `r`. A residual
node is a READOUT with `keep` = 0. A layer that reads one adds `v/64`, rounded toward zero, to its
summed synapses.

An ADAPTIVE neuron keeps its adaptation current `w` in the place of `i`. Its `keep`, `current_keep`
and `coupling` have 29 binary places, and `held(x)` clips to the 29 bits of `MAX_ADAPTIVE_STATE`.

    u = ⌊keep·v⌋ + 64·(summed synapses + bias) − w
    n = u > threshold, and v = 0 if n else held(u)
    w = held(⌊current_keep·w + coupling·v⌋ + n·jump)
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np

from .graph import IntegerAdaptiveLif, IntegerLif, IntegerReadout, Layer
from .graph.neurons import FACTOR_BITS, IntegerNeuron
from .integer import FRACTION_BITS, FULL_LEAK, MAX_ADAPTIVE_STATE, MAX_STATE, neuron_of


class Kind(IntEnum):
    HARD = 0
    SUBTRACT = 1
    SOFT = 2
    ATRLIF = 3
    READOUT = 4
    ADAPTIVE = 5


@dataclass(frozen=True)
class Constants:
    """A layer's neuron constants, as int32 in the state's units, broadcastable to `[H, W, C]`."""

    kind: Kind
    max_spikes: int
    keep: np.ndarray  # the share of the potential that remains after a step
    current_keep: np.ndarray
    threshold: np.ndarray
    floor: np.ndarray | None  # for SOFT, the leak has already been applied to it
    reset_to: np.ndarray
    adaptation: tuple[np.ndarray, np.ndarray] | None = None  # the coupling and the jump

    @classmethod
    def of(cls, neuron: IntegerNeuron) -> Self:
        if isinstance(neuron, IntegerAdaptiveLif):
            keep, current_keep = _laid_out(neuron.decay), _laid_out(neuron.adaptation_decay)
            threshold = _laid_out(neuron.threshold) << FRACTION_BITS
            more = _laid_out(neuron.coupling), _laid_out(neuron.jump)
            return cls(Kind.ADAPTIVE, 1, keep, current_keep, threshold, None, _laid_out(0), more)
        keep, current_keep = (FULL_LEAK - _laid_out(x) for x in (neuron.leak, neuron.current_leak))
        kind, floor = _kind(neuron), None
        if isinstance(neuron, IntegerReadout):
            return cls(kind, 1, keep, current_keep, _laid_out(1), None, _laid_out(0))
        if neuron.floor is not None:
            floor = _laid_out(neuron.floor) << FRACTION_BITS
            floor = _leaked(floor, keep) if kind == Kind.SOFT else floor
        threshold, rest = (
            _laid_out(x) << FRACTION_BITS for x in (neuron.threshold, neuron.reset_to)
        )
        return cls(kind, int(neuron.max_spikes), keep, current_keep, threshold, floor, rest)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The constants in the C kernels' order. A missing floor is the lowest possible state."""
        floor = _laid_out(-MAX_STATE) if self.floor is None else self.floor
        last = self.adaptation or (floor, self.reset_to)
        return self.keep, self.current_keep, self.threshold, *last

    @property
    def is_plain(self) -> bool:
        """Whether all neurons share constants, and have no bursts, floor, offset or adaptation."""
        extras = self.max_spikes > 1 or self.floor is not None or self.reset_to.any()
        return not (extras or self.adaptation) and all(array.size == 1 for array in self.arrays)


def planes_of(layer: Layer) -> int:
    """The number of state arrays: `v`, `r`, and a current if the layer keeps one."""
    return 2 + neuron_of(layer).keeps_current


def rests(layer: Layer, c: Constants) -> bool:
    """Whether a silent neuron stays unchanged without input, so that a kernel may skip it."""
    lifted = layer.bias.any() or c.reset_to.max() > 0 or (c.floor is not None and c.floor.max() > 0)
    keeps_all = c.keep.min() == FULL_LEAK and not c.current_keep.any()
    return bool(c.kind not in (Kind.READOUT, Kind.ADAPTIVE) and keeps_all and not lifted)


def step(c: Constants, summed: np.ndarray, state: list[np.ndarray]) -> np.ndarray:
    """Return the neurons' output, and update `state`: `v`, `r` and any synaptic current."""
    if c.kind == Kind.ADAPTIVE:
        return _adaptive_step(c, summed, state)
    v, r, *synaptic = state
    current = summed << FRACTION_BITS
    current = _saturated(current + _leaked(synaptic[0], c.current_keep) if synaptic else current)
    u = _saturated((v if c.kind == Kind.SOFT else _leaked(v, c.keep)) + current)
    if c.kind == Kind.READOUT:
        output = v = u
    elif c.kind == Kind.ATRLIF:
        output, v = u - (r >> 1) >= c.threshold, u
        r = (r >> 1) + output * (2 * c.threshold)
    else:
        output = (u // c.threshold).clip(0, c.max_spikes) if c.max_spikes > 1 else u > c.threshold
        if c.kind == Kind.HARD:
            v = np.where(output, c.reset_to, u) if c.reset_to.any() else u * (output == 0)
        else:
            v = (_leaked(u, c.keep) if c.kind == Kind.SOFT else u) - output * c.threshold
        if c.floor is not None:
            np.maximum(v, c.floor, out=v)
    state[:] = (v, r, current)[: len(state)]
    return output


def _adaptive_step(c: Constants, summed: np.ndarray, state: list[np.ndarray]) -> np.ndarray:
    assert c.adaptation
    (coupling, jump), (v, r, w) = c.adaptation, (each.astype(np.int64) for each in state)
    ends = -MAX_ADAPTIVE_STATE - 1, MAX_ADAPTIVE_STATE
    u = (c.keep * v >> FACTOR_BITS) + (summed << FRACTION_BITS) - w
    fired = u > c.threshold
    v = np.where(fired, 0, u.clip(*ends))
    w = (c.current_keep * w + coupling * v >> FACTOR_BITS) + fired * jump
    state[:] = v, r, w.clip(*ends)
    return fired


def _kind(neuron: IntegerLif | IntegerReadout) -> Kind:
    if isinstance(neuron, IntegerReadout):
        return Kind.READOUT
    halves = np.all(neuron.leak == FULL_LEAK // 2)
    if neuron.reset == "soft" and halves and neuron.max_spikes == 1 and neuron.floor is None:
        return Kind.ATRLIF
    return Kind[neuron.reset.upper()]


def _laid_out(constant: Any) -> np.ndarray:
    return np.array(constant, np.int32, ndmin=3).transpose(1, 2, 0)


def _leaked(value: np.ndarray, keep: np.ndarray) -> np.ndarray:
    return (value * (keep / FULL_LEAK)).astype(np.int32)


def _saturated(value: np.ndarray) -> np.ndarray:
    return value.clip(-MAX_STATE, MAX_STATE, out=value)
