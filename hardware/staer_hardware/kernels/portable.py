"""A layer in numpy. Its float32 products are exact, since every sum fits in 16 bits."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from staer_export.graph import Conv, Layer, Skip
from staer_export.integer import FRACTION_BITS, FULL_LEAK, MAX_STATE, neuron_of


class PortableLayer:
    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._matrices = [
            s.weight.transpose(2, 3, 1, 0).reshape(-1, len(s.weight)).astype(np.float32)
            for s in layer.synapses
            if isinstance(s, Conv)
        ]

    def __call__(
        self, sources: list[np.ndarray], steps: int, state: np.ndarray | None
    ) -> np.ndarray:
        layer, neuron = self._layer, neuron_of(self._layer)
        total = _correlate(sources[0], layer.conv, self._matrices[0])
        if isinstance(layer.shortcut, Skip):
            total = total + sources[1] * np.float32(layer.shortcut.gain)
        elif layer.shortcut:
            total = total + _correlate(sources[1], layer.shortcut, self._matrices[1])
        drive = (total.astype(np.int32) + layer.bias) << FRACTION_BITS
        threshold = neuron.threshold << FRACTION_BITS

        spikes = np.empty((len(drive), steps, *drive.shape[2:]), bool)
        v, r = np.zeros((2, 1), np.int32) if state is None else state.swapaxes(0, 1)
        for t in range(steps):
            v = _leak(v, neuron.leak) + drive[:, t % drive.shape[1]]
            v.clip(-MAX_STATE, MAX_STATE, out=v)
            if neuron.reset == "hard":
                v *= ~np.greater(v, threshold, out=spikes[:, t])
            else:
                r = r >> 1
                r = r + np.greater_equal(v - r, threshold, out=spikes[:, t]) * (2 * threshold)
        if state is not None:
            state[:, 0], state[:, 1] = v, r
        return spikes.view(np.uint8)


def _leak(v: np.ndarray, leak: int) -> np.ndarray:
    """Rounded toward zero."""
    return (v * ((FULL_LEAK - leak) / FULL_LEAK)).astype(np.int32)


def _correlate(activity: np.ndarray, conv: Conv, matrix: np.ndarray) -> np.ndarray:
    size = conv.weight.shape[-1]
    padded = np.pad(activity, [(0, 0)] * 2 + [(conv.padding,) * 2] * 2 + [(0, 0)])
    windows = sliding_window_view(padded, (size, size), axis=(2, 3))
    patches = np.moveaxis(windows[:, :, :: conv.stride, :: conv.stride], 4, -1)
    columns = patches.astype(np.float32, order="C").reshape(-1, len(matrix))
    return (columns @ matrix).reshape(*patches.shape[:4], -1)
