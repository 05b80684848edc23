"""The scale of a layer, or of each of its channels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..graph import Conv, Layer, Lif, Readout, Skip
from .headroom import TINY, Headroom, by_channel, rows_of

_LONG_MEMORY = 16  # steps, over which a bias's rounding builds up
_BIAS_TRIES = 32
_SPARSE_RATE = 0.03  # spikes a step, by which weights' errors are weighed against the bias's
# An outlier is above so many thresholds, and so many times its channel's typical weight.
_OUTLIER = 16, 64


def top_level(bits: int) -> int:
    return 2 ** (bits - 1) - 1


@dataclass(frozen=True)
class Scales:
    """Each array has one value for the layer, or one for each channel."""

    unit: np.ndarray  # at whose multiples a shortcut's weight, or else the threshold, is whole
    units: np.ndarray
    step: np.ndarray  # between a convolution's integer weights
    grid: np.ndarray  # where above 0, the convolutions' own scale, within a unit of the neurons'

    @property
    def of_neurons(self) -> np.ndarray:
        return self.units * self.unit

    @property
    def of_convs(self) -> np.ndarray:
        return np.where(self.grid > 0, self.grid, self.of_neurons)

    def lowered(self, where: np.ndarray) -> Self:
        units = self.units - where * np.maximum(1, self.units // 100)
        return replace(self, units=units, grid=self.grid * ~where)


class Scaling:
    """Chooses a layer's scales."""

    def __init__(self, layer: Layer, neuron: Lif | Readout, bits: int, limits: Headroom) -> None:
        self._layer, self._neuron, self._bits, self._limits = layer, neuron, bits, limits
        channels = len(layer.bias)
        convs = [rows_of(s, channels) for s in layer.synapses if isinstance(s, Conv)]
        self._rows = np.hstack([np.zeros((channels, 1)), *convs])
        self._rooms = limits.room(layer, neuron)
        self._room = np.min(list(self._rooms.values()), axis=0)
        # The head reads a readout's potentials, so those have one scale.
        self.is_by_channel = limits.format.by == "channel" and isinstance(neuron, Lif)
        self._thresholds = by_channel(getattr(neuron, "threshold", 0.0), channels)

    def tightest(self) -> str:
        """What leaves the layer least room."""
        rooms = {name: room.min() for name, room in self._rooms.items()}
        largest = np.abs(self._rows).max() + TINY
        rooms["weights"] = min(rooms["weights"], 2 * top_level(8) / largest)
        return min(rooms, key=rooms.__getitem__)

    def exact(self) -> Scales | None:
        """Those at which no weight needs rounding."""
        everything = [slice(None)], [slice(c, c + 1) for c in range(len(self._rows))]
        for groups in everything[: 1 + self.is_by_channel]:
            found = []
            for group in groups:
                rows, room = self._rows[group], self._room[group].min()
                step, room = self._steps(np.abs(rows).max(), room)
                others = np.append(self._thresholds[group], self._layer.bias[group])
                scale = exact_scale(rows.ravel(), float(step), float(room), others)
                if scale is None and (rows.any() or len(groups) == 1):
                    break
                found.append((scale or room, step))
            else:
                scale, step = np.array(found).T
                return self._around(scale, step) if self._rows.any() else None
        return None

    def fitting(self, share: np.ndarray) -> Scales:
        """The largest at which weights up to that `share` of the largest fit."""
        largest, room = np.abs(self._rows).max(axis=1), self._room
        if self.is_by_channel:
            largest = np.minimum(largest, self._outlying())
        else:
            largest, room = largest.max(keepdims=True), room.min(keepdims=True)
        step, scale = self._steps(largest * share, room)
        if self._bits < 8:  # so coarse a grid must not shrink for the threshold's sake
            scales = self._around(scale, step)
        else:
            unit = self._unit(scale)
            scales = Scales(unit, np.floor(scale / unit + 1e-9), step, 0 * step)
        if not self.is_by_channel:
            return scales
        # A channel whose threshold would vanish has its weights and its bias cut off instead.
        least = np.ceil(0.5 / (scales.unit * self._thresholds.min(axis=1)) + 1e-9)
        if self._bits == 8:
            scales = replace(scales, units=self._with_whole_bias(scales))
        grid = scales.grid * (scales.units >= least)
        return replace(scales, units=np.maximum(scales.units, least), grid=grid)

    def _steps(self, largest: np.ndarray, room: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step and the scale. Weights of under 8 bits use the upper bits, if they fit."""
        top, largest = top_level(self._bits), largest + TINY
        step = 2 ** np.floor(np.log2(room * largest / top + TINY) + 1e-6).clip(1, 9 - self._bits)
        return step, np.minimum(step * top / largest, room)

    def _around(self, grid: np.ndarray, step: np.ndarray) -> Scales:
        """With the neurons' scale as near to the convolutions' as their room allows."""
        unit, room = self._unit(grid), self._room if len(grid) > 1 else self._room.min()
        units = np.minimum(np.rint(grid / unit), np.floor(room / unit + 0.01))
        if not self._rows.any():
            grid = 0 * grid
        return Scales(unit, units, step, grid)

    def _unit(self, scale: np.ndarray) -> np.ndarray:
        gains = [abs(s.gain) for s in self._layer.synapses if isinstance(s, Skip)]
        if isinstance(self._neuron, Readout):
            unit = scale / 1e6
        else:
            unit = 1 / self._thresholds.reshape(len(scale), -1).min(axis=1)
        # A gain that is nearly nothing isn't worth a smaller scale.
        gain = next((gain for gain in gains if gain), 0.0)
        return np.where(gain * scale >= 16, 2 / (gain + TINY), unit)

    def _outlying(self) -> np.ndarray:
        assert isinstance(self._neuron, Lif)
        sizes = np.abs(self._rows)
        ordered, zeros = np.sort(sizes, axis=1), (sizes == 0).sum(axis=1)
        typical = ordered[np.arange(len(sizes)), (zeros + sizes.shape[1] - 1) // 2]
        most = self._thresholds.max(axis=1) * self._neuron.max_spikes
        return np.maximum(_OUTLIER[0] * most, _OUTLIER[1] * typical)

    def _with_whole_bias(self, scales: Scales) -> np.ndarray:
        """A little less, where neurons that hardly leak would add up their bias's error."""
        if self._limits.memory(self._neuron) < _LONG_MEMORY:
            return scales.units
        units = np.ceil(np.linspace(1, 0.75, _BIAS_TRIES)[:, None] * scales.units).clip(min=1)
        bias = self._layer.bias * units * scales.unit
        weights = np.count_nonzero(self._rows, axis=1) * _SPARSE_RATE**2 / 3
        noise = (np.square(bias - np.rint(bias)) + weights) / np.square(units)
        return units[noise.argmin(axis=0), np.arange(len(self._rows))]


_WEIGHT_TOLERANCE = 1e-3  # of a step: well above what float32 loses
_FIRST_LOOK = 16


def exact_scale(weights: np.ndarray, step: float, room: float, others: np.ndarray) -> float | None:
    """The largest scale up to `room` that makes all `weights` multiples of `step`, if any does.

    One that makes `others` whole too is preferred. A true grid has a multiple in the upper half
    of the room, so nothing below that is tried.
    """
    weights = weights[weights != 0]
    if not len(weights):
        return None
    largest = np.abs(weights).max()
    most = int(room * largest / step + _WEIGHT_TOLERANCE)
    scales = np.arange(most, most // 2, -1) * step / largest
    first = _off(np.outer(scales / step, weights[:_FIRST_LOOK])).max(axis=1) <= _WEIGHT_TOLERANCE
    exact = [s for s in scales[first] if _off(weights * (s / step)).max() <= _WEIGHT_TOLERANCE]
    # Our NIR files put a threshold a 128th above its integer.
    whole = (s for s in exact if (_off(others * s) <= 0.01 + 1e-6 * np.abs(others * s)).all())
    return next(whole, next(iter(exact), None))


def _off(values: np.ndarray) -> np.ndarray:
    return np.abs(values - np.rint(values))
