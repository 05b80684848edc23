"""Each node in numpy. The float32 products are exact, since every sum fits in 16 bits."""

from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from staer_export.graph import Conv, IntegerLif, IntegerReadout, Layer, Pool, Skip, Window
from staer_export.integer import FRACTION_BITS, FULL_LEAK, MAX_STATE, neuron_of


class PortableLayer:
    def __init__(self, layer: Layer) -> None:
        self._layer, self._neuron = layer, neuron_of(layer)
        self._weights = [_laid_out(synapses) for synapses in layer.synapses]

    def __call__(
        self, sources: list[np.ndarray], steps: int, state: np.ndarray | None
    ) -> np.ndarray:
        neuron = self._neuron
        total = reduce(np.add, map(_weighted, sources, self._layer.synapses, self._weights))
        drive = (total.astype(np.int32) + self._layer.bias.astype(np.int32)) << FRACTION_BITS

        fires = isinstance(neuron, IntegerLif)
        output = np.empty((len(drive), steps, *drive.shape[2:]), np.uint8 if fires else np.int32)
        v, r, *kept = np.zeros((3, 1), np.int32) if state is None else state.swapaxes(0, 1)
        for t in range(steps):
            current = drive[:, t % drive.shape[1]]
            if neuron.current_leak < FULL_LEAK:
                current = kept[0] = _integrate(kept[0], neuron.current_leak, current)
            output[:, t], v, r = _fire(neuron, _integrate(v, neuron.leak, current), r)
        if state is not None:
            for plane, value in zip(state.swapaxes(0, 1), (v, r, *kept), strict=True):
                plane[...] = value
        return output


class PortablePool:
    def __init__(self, pool: Pool) -> None:
        self._window, self._combine = pool.window, np.maximum if pool.kind == "max" else np.add

    def __call__(self, sources: list[np.ndarray], *_: object) -> np.ndarray:
        windows = _windows(sources[0], self._window)
        taps = (windows[..., y, x] for y, x in np.ndindex(self._window.size))
        return np.ascontiguousarray(reduce(self._combine, taps))


def flatten(sources: list[np.ndarray], *_: object) -> np.ndarray:
    """Only a change of order, so it serves the C kernels too."""
    by_channel = np.ascontiguousarray(np.moveaxis(sources[0], 4, 2))
    return by_channel.reshape(*by_channel.shape[:2], 1, 1, -1)


def _integrate(value: np.ndarray, leak: int, added: np.ndarray) -> np.ndarray:
    """What the leak leaves is rounded toward zero, and the sum saturates."""
    total = (value * ((FULL_LEAK - leak) / FULL_LEAK)).astype(np.int32) + added
    return total.clip(-MAX_STATE, MAX_STATE, out=total)


def _fire(
    neuron: IntegerLif | IntegerReadout, v: np.ndarray, r: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What the neurons send, and the v and r that they keep."""
    if isinstance(neuron, IntegerReadout):
        return v, v, r
    threshold = np.int32(neuron.threshold << FRACTION_BITS)
    if neuron.reset == "soft" and neuron.leak:  # ATRLIF keeps what its spikes owe apart, in r
        fired = v - (r >> 1) >= threshold
        return fired, v, (r >> 1) + fired * (2 * threshold)
    fired = v > threshold
    return fired, v * ~fired if neuron.reset == "hard" else v - fired * threshold, r


def _laid_out(synapses: Conv | Skip) -> np.ndarray:
    """A gain, or a matrix for each group, `[groups, rows · columns · in, out]`."""
    if isinstance(synapses, Skip):
        return np.array(synapses.gain, np.float32)
    grouped = synapses.weight.reshape(synapses.groups, -1, *synapses.weight.shape[1:])
    matrices = grouped.transpose(0, 3, 4, 2, 1).astype(np.float32, order="C")
    return matrices.reshape(len(grouped), -1, grouped.shape[1])


def _weighted(activity: np.ndarray, synapses: Conv | Skip, weight: np.ndarray) -> np.ndarray:
    if isinstance(synapses, Skip):
        return activity * weight
    windows, groups = _windows(activity, synapses.window), synapses.groups
    places = windows.shape[:4]
    patches = windows.reshape(*places, groups, -1, *synapses.window.size)
    columns = patches.transpose(4, 0, 1, 2, 3, 6, 7, 5).astype(np.float32, order="C")
    sums = columns.reshape(groups, -1, weight.shape[1]) @ weight
    return sums.swapaxes(0, 1).reshape(*places, -1)


def _windows(activity: np.ndarray, window: Window) -> np.ndarray:
    """`[N, T, H, W, C, rows, columns]`. Activity is never negative, so zeros pad a maximum too."""
    size, (down, across), (rows, columns) = window
    padded = np.pad(activity, [(0, 0), (0, 0), (rows, rows), (columns, columns), (0, 0)])
    return sliding_window_view(padded, size, axis=(2, 3))[:, :, ::down, ::across]
