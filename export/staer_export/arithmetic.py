"""One step of integer neurons. This is the definition, which every kernel follows bit for bit.

Currents and potentials are int32, in 64ths of a weight. `leaked(x)` is `x·keep/4096` toward zero,
and `saturated(x)` holds `x` within ±`MAX_STATE`.

    i = saturated(leaked(i) + 64·(summed synapses + bias))
    u = saturated(leaked(v) + i)
    n = u > threshold; or with several spikes a step, ⌊u/threshold⌋ from 0 to `max_spikes`

    HARD      v = max(reset_to if n else u, floor)
    SUBTRACT  v = max(u − n·threshold, floor)
    SOFT      v = max(leaked(u) − n·threshold, leaked(floor)), and the next u doesn't leak it
    ATRLIF    v = u, n = u − r/2 ≥ threshold, and r = r/2 + 2·n·threshold
    READOUT   v = u, which it sends

ATRLIF is Lava's soft reset, which keeps what its spikes owe apart, in r. A stream is a READOUT
that keeps nothing, and a layer that reads one adds `v/64`, toward zero, to its summed synapses.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np

from .graph import IntegerLif, IntegerReadout, Layer
from .integer import FRACTION_BITS, FULL_LEAK, MAX_STATE, neuron_of


class Kind(IntEnum):
    HARD = 0
    SUBTRACT = 1
    SOFT = 2
    ATRLIF = 3
    READOUT = 4


@dataclass(frozen=True)
class Constants:
    """A layer's, in the state's units. Each array is int32, and broadcasts to `[H, W, C]`."""

    kind: Kind
    max_spikes: int
    keep: np.ndarray
    current_keep: np.ndarray
    threshold: np.ndarray
    floor: np.ndarray | None  # for SOFT, after the leak
    reset_to: np.ndarray

    @classmethod
    def of(cls, neuron: IntegerLif | IntegerReadout) -> Self:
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
        """In the order that C has them, where no floor is one that is never reached."""
        floor = _laid_out(-MAX_STATE) if self.floor is None else self.floor
        return self.keep, self.current_keep, self.threshold, floor, self.reset_to

    @property
    def is_plain(self) -> bool:
        """One set for the layer, one spike a step, no floor, and a reset to rest."""
        extras = self.max_spikes > 1 or self.floor is not None or self.reset_to.any()
        return not extras and all(array.size == 1 for array in self.arrays)


def planes_of(layer: Layer) -> int:
    """Of its state: v and r, and then the current where that outlasts a step."""
    return 2 + neuron_of(layer).keeps_current


def rests(layer: Layer, c: Constants) -> bool:
    """Whether the neurons are IF that only input lifts, so that those with none can be left out."""
    lifted = layer.bias.any() or c.reset_to.max() > 0 or (c.floor is not None and c.floor.max() > 0)
    keeps_all = c.keep.min() == FULL_LEAK and not c.current_keep.any()
    return bool(c.kind != Kind.READOUT and keeps_all and not lifted)


def step(c: Constants, summed: np.ndarray, state: list[np.ndarray]) -> np.ndarray:
    """What the neurons send. `state` is v, r and a lasting current, and gets their next values."""
    v, r, *lasting = state
    current = summed << FRACTION_BITS
    current = _saturated(current + _leaked(lasting[0], c.current_keep) if lasting else current)
    u = _saturated((v if c.kind == Kind.SOFT else _leaked(v, c.keep)) + current)
    if c.kind == Kind.READOUT:
        sent = v = u
    elif c.kind == Kind.ATRLIF:
        sent, v = u - (r >> 1) >= c.threshold, u
        r = (r >> 1) + sent * (2 * c.threshold)
    else:
        sent = (u // c.threshold).clip(0, c.max_spikes) if c.max_spikes > 1 else u > c.threshold
        if c.kind == Kind.HARD:
            v = np.where(sent, c.reset_to, u) if c.reset_to.any() else u * (sent == 0)
        else:
            v = (_leaked(u, c.keep) if c.kind == Kind.SOFT else u) - sent * c.threshold
        if c.floor is not None:
            np.maximum(v, c.floor, out=v)
    state[:] = (v, r, current)[: len(state)]
    return sent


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
