"""Chooses the scale from floats to integers for a layer, or for each of its channels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..graph import Conv, Layer, Lif, Readout, Skip
from .headroom import TINY, Headroom, by_channel, rows_of

_LONG_MEMORY = 16  # steps; neurons that remember longer accumulate their bias's rounding error
_BIAS_TRIES = 32  # the number of scales that are tried for such neurons
_SPARSE_RATE = 0.03  # the spikes a step assumed when weighing weight errors against bias errors
# An outlying weight exceeds both this many thresholds and this many times its channel's median.
_OUTLIER = 16, 64
_WEIGHT_TOLERANCE = 1e-3  # in steps of the weights' grid, and well above float32's error
_FIRST_LOOK = 16  # the number of weights that a scale is tested on before all the others


def top_level(bits: int) -> int:
    return 2 ** (bits - 1) - 1


@dataclass(frozen=True)
class Scales:
    """A layer's scales. Each array has one value for the layer, or one for each channel."""

    unit: np.ndarray  # the smallest scale that makes the threshold or the shortcut's gain whole
    units: np.ndarray  # the neurons' scale, as a multiple of `unit`
    step: np.ndarray  # between a convolution's integer weights
    grid: np.ndarray  # the convolutions' own scale, or 0 if they use the neurons'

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
    """Finds the largest scales of one layer that its headroom and its weights' bits allow."""

    def __init__(self, layer: Layer, neuron: Lif | Readout, bits: int, headroom: Headroom) -> None:
        self._layer, self._neuron, self._bits, self._headroom = layer, neuron, bits, headroom
        channels = len(layer.bias)
        convs = [rows_of(s, channels) for s in layer.synapses if isinstance(s, Conv)]
        self._rows = np.hstack([np.zeros((channels, 1)), *convs])
        self._max_scales = headroom.max_scales(layer, neuron)
        self._max_scale = np.min(list(self._max_scales.values()), axis=0)
        # The head reads a readout's potentials, so those have one scale.
        self.is_by_channel = headroom.format.by == "channel" and isinstance(neuron, Lif)
        self._thresholds = by_channel(getattr(neuron, "threshold", 0.0), channels)

    def tightest(self) -> str:
        """Name the quantity that limits the layer's scale most."""
        max_scales = {name: max_scale.min() for name, max_scale in self._max_scales.items()}
        largest = np.abs(self._rows).max() + TINY
        max_scales["weights"] = min(max_scales["weights"], 2 * top_level(8) / largest)
        return min(max_scales, key=max_scales.__getitem__)

    def exact(self) -> Scales | None:
        """The scales at which every weight is an integer already, if there are any."""
        everything = [slice(None)], [slice(c, c + 1) for c in range(len(self._rows))]
        for groups in everything[: 1 + self.is_by_channel]:
            found = []
            for group in groups:
                rows, max_scale = self._rows[group], self._max_scale[group].min()
                step, max_scale = self._steps(np.abs(rows).max(), max_scale)
                others = np.append(self._thresholds[group], self._layer.bias[group])
                scale = exact_scale(rows.ravel(), float(step), float(max_scale), others)
                if scale is None and (rows.any() or len(groups) == 1):
                    break
                found.append((scale or max_scale, step))
            else:
                scale, step = np.array(found).T
                return self._around(scale, step) if self._rows.any() else None
        return None

    def fitting(self, share: np.ndarray) -> Scales:
        """The largest scales that clip only weights above `share` times the largest one."""
        largest, max_scale = np.abs(self._rows).max(axis=1), self._max_scale
        if self.is_by_channel:
            largest = np.minimum(largest, self._outlying())
        else:
            largest, max_scale = largest.max(keepdims=True), max_scale.min(keepdims=True)
        step, scale = self._steps(largest * share, max_scale)
        if self._bits < 8:  # with few bits, the weights keep their scale and the threshold rounds
            scales = self._around(scale, step)
        else:
            unit = self._unit(scale)
            scales = Scales(unit, np.floor(scale / unit + 1e-9), step, 0 * step)
        if not self.is_by_channel:
            return scales
        # If a channel's threshold would round to 0, its weights and bias are clipped instead.
        least = np.ceil(0.5 / (scales.unit * self._thresholds.min(axis=1)) + 1e-9)
        if self._bits == 8:
            scales = replace(scales, units=self._with_whole_bias(scales))
        grid = scales.grid * (scales.units >= least)
        return replace(scales, units=np.maximum(scales.units, least), grid=grid)

    def _steps(self, largest: np.ndarray, max_scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights' step and scale. Weights of under 8 bits are shifted left if they fit."""
        top, largest = top_level(self._bits), largest + TINY
        shift = np.floor(np.log2(max_scale * largest / top + TINY) + 1e-6)
        step = 2 ** shift.clip(1, 9 - self._bits)
        return step, np.minimum(step * top / largest, max_scale)

    def _around(self, grid: np.ndarray, step: np.ndarray) -> Scales:
        """Scale convolutions by `grid`, and the neurons as close to it as their headroom allows."""
        unit = self._unit(grid)
        max_scale = self._max_scale if len(grid) > 1 else self._max_scale.min()
        units = np.minimum(np.rint(grid / unit), np.floor(max_scale / unit + 0.01))
        if not self._rows.any():
            grid = 0 * grid
        return Scales(unit, units, step, grid)

    def _unit(self, scale: np.ndarray) -> np.ndarray:
        gains = [abs(s.gain) for s in self._layer.synapses if isinstance(s, Skip)]
        if isinstance(self._neuron, Readout):
            unit = scale / 1e6
        else:
            unit = 1 / self._thresholds.reshape(len(scale), -1).min(axis=1)
        # A tiny shortcut gain is rounded, because making it whole would cost too much scale.
        gain = next((gain for gain in gains if gain), 0.0)
        return np.where(gain * scale >= 16, 2 / (gain + TINY), unit)

    def _outlying(self) -> np.ndarray:
        """For each channel, the size above which a weight is an outlier, and is clipped."""
        assert isinstance(self._neuron, Lif)
        sizes = np.abs(self._rows)
        ordered, zeros = np.sort(sizes, axis=1), (sizes == 0).sum(axis=1)
        typical = ordered[np.arange(len(sizes)), (zeros + sizes.shape[1] - 1) // 2]
        most = self._thresholds.max(axis=1) * self._neuron.max_spikes
        return np.maximum(_OUTLIER[0] * most, _OUTLIER[1] * typical)

    def _with_whole_bias(self, scales: Scales) -> np.ndarray:
        """For neurons that hardly leak, lower the scales a little so that biases round less."""
        if self._headroom.memory(self._neuron) < _LONG_MEMORY:
            return scales.units
        units = np.ceil(np.linspace(1, 0.75, _BIAS_TRIES)[:, None] * scales.units).clip(min=1)
        bias = self._layer.bias * units * scales.unit
        weights = np.count_nonzero(self._rows, axis=1) * _SPARSE_RATE**2 / 3
        noise = (np.square(bias - np.rint(bias)) + weights) / np.square(units)
        return units[noise.argmin(axis=0), np.arange(len(self._rows))]


def exact_scale(
    weights: np.ndarray, step: float, max_scale: float, others: np.ndarray
) -> float | None:
    """The largest scale up to `max_scale` that makes all `weights` multiples of `step`, or None.

    A scale that also makes `others` whole is preferred. Any exact scale has a multiple between half
    of `max_scale` and `max_scale`, so only that range is searched.
    """
    weights = weights[weights != 0]
    if not len(weights):
        return None
    largest = np.abs(weights).max()
    most = int(max_scale * largest / step + _WEIGHT_TOLERANCE)
    scales = np.arange(most, most // 2, -1) * step / largest
    first = _error(np.outer(scales / step, weights[:_FIRST_LOOK])).max(axis=1) <= _WEIGHT_TOLERANCE
    exact = [s for s in scales[first] if _error(weights * (s / step)).max() <= _WEIGHT_TOLERANCE]
    # The tolerance allows for exported NIR files, whose thresholds are 1/128 above an integer.
    whole = (s for s in exact if (_error(others * s) <= 0.01 + 1e-6 * np.abs(others * s)).all())
    return next(whole, next(iter(exact), None))


def _error(values: np.ndarray) -> np.ndarray:
    """The distance of each value from the nearest integer."""
    return np.abs(values - np.rint(values))
