"""Each kind of node in numpy. The float32 products are exact, since every sum fits in 24 bits.

A kernel takes uint8 activations `[N, T, H, W, C]`, where a T of 1 stands for every step. It returns
spikes, counts, or a readout's int32 potentials, in the same layout. It updates its state in place.
A layer's state is int32 `[N, 2 or 3, H, W, C]`: the v, r and i or w of `staer_export.arithmetic`.
A layer that is given no state starts at rest. A delay's state is uint8 `[N, delay, H, W, C]`, with
the oldest step first.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from staer_export.arithmetic import Constants, Kind, planes_of, step
from staer_export.errors import ExportError
from staer_export.graph import Conv, Delay, Flatten, Layer, Node, Pool, Product, Skip, Window
from staer_export.graph.routing import Concat
from staer_export.integer import FRACTION_BITS, MAX_ACTIVATION, IntegerGraph, neuron_of
from staer_export.support import unknown_node

Kernel = Callable[[list[np.ndarray], int, np.ndarray | None], np.ndarray]  # sources, steps, state


def kernel_for(node: Node, graph: IntegerGraph) -> Kernel:
    match node:
        case Layer():
            return NumpyLayer(node, graph)
        case Pool():
            return NumpyPool(node)
        case Flatten():
            return flatten
        case Delay():
            return delay
        case Product():
            return product
        case Concat():
            return concat
    raise ExportError(f"Node {node.name} {unknown_node(node, 'the integer runtime')}.")


class NumpyLayer:
    def __init__(self, layer: Layer, graph: IntegerGraph) -> None:
        self._layer, self._constants = layer, Constants.of(neuron_of(layer))
        self._weights = [_weight_matrices(s, s.source in graph.residuals) for s in layer.synapses]
        self._planes = planes_of(layer)

    def __call__(
        self, sources: list[np.ndarray], steps: int, state: np.ndarray | None
    ) -> np.ndarray:
        total = reduce(np.add, map(_weighted, sources, self._layer.synapses, self._weights))
        summed = total.astype(np.int32) + self._layer.bias.astype(np.int32)
        dtype = np.int32 if self._constants.kind == Kind.READOUT else np.uint8
        output = np.empty((len(summed), steps, *summed.shape[2:]), dtype)
        kept = list(
            np.zeros((self._planes, 1), np.int32) if state is None else state.swapaxes(0, 1)
        )
        for t in range(steps):
            output[:, t] = step(self._constants, summed[:, t % summed.shape[1]], kept)
        if state is not None:
            for plane, value in zip(state.swapaxes(0, 1), kept, strict=True):
                plane[...] = value
        return output


class NumpyPool:
    def __init__(self, pool: Pool) -> None:
        self._window, self._combine = (
            pool.window,
            np.maximum if pool.kind == "max" else _saturating_add,
        )

    def __call__(self, sources: list[np.ndarray], *_: object) -> np.ndarray:
        windows = windows_of(sources[0], self._window)
        taps = (windows[..., y, x] for y, x in np.ndindex(self._window.size))
        return np.ascontiguousarray(reduce(self._combine, taps))


def flatten(sources: list[np.ndarray], *_: object) -> np.ndarray:
    """Flatten each frame, in channel-first order."""
    by_channel = np.ascontiguousarray(sources[0].transpose(0, 1, 4, 2, 3))
    return by_channel.reshape(*by_channel.shape[:2], 1, 1, -1)


def product(sources: list[np.ndarray], *_: object) -> np.ndarray:
    return np.bitwise_and(*sources, order="C")


def concat(sources: list[np.ndarray], *_: object) -> np.ndarray:
    leading = np.broadcast_shapes(*(each.shape[:4] for each in sources))
    parts = [np.broadcast_to(each, (*leading, each.shape[4])) for each in sources]
    return np.ascontiguousarray(np.concatenate(parts, axis=4))


def delay(sources: list[np.ndarray], steps: int, state: np.ndarray | None) -> np.ndarray:
    """Return the input of some steps ago, and keep the newest steps in `state`."""
    assert state is not None
    arriving = np.broadcast_to(sources[0], (len(state), steps, *state.shape[2:]))
    line = np.concatenate([state, arriving], axis=1)
    state[...] = line[:, steps:]
    return np.ascontiguousarray(line[:, :steps])


def _saturating_add(count: np.ndarray, more: np.ndarray) -> np.ndarray:
    return count + np.minimum(more, MAX_ACTIVATION - count)


def _weight_matrices(synapses: Conv | Skip, reads_potentials: bool) -> np.ndarray:
    """Return a skip's gain, or a matrix for each group, `[groups, rows · columns · in, out]`."""
    if isinstance(synapses, Skip):
        return np.array(2.0**-FRACTION_BITS if reads_potentials else synapses.gain, np.float32)
    grouped = synapses.weight.reshape(synapses.groups, -1, *synapses.weight.shape[1:])
    matrices = grouped.transpose(0, 3, 4, 2, 1).astype(np.float32, order="C")
    return matrices.reshape(len(grouped), -1, grouped.shape[1])


def _weighted(activity: np.ndarray, synapses: Conv | Skip, weight: np.ndarray) -> np.ndarray:
    if isinstance(synapses, Skip):
        return np.trunc(activity * weight)  # only potentials have a fraction to drop
    windows, groups = windows_of(activity, synapses.window), synapses.groups
    places = windows.shape[:4]
    patches = windows.reshape(*places, groups, -1, *synapses.window.size)
    columns = patches.transpose(4, 0, 1, 2, 3, 6, 7, 5).astype(np.float32, order="C")
    sums = columns.reshape(groups, -1, weight.shape[1]) @ weight
    return sums.swapaxes(0, 1).reshape(*places, -1)


def windows_of(activity: np.ndarray, window: Window) -> np.ndarray:
    """Return `[N, T, H, W, C, rows, columns]`. No value is negative, so zeros also pad a max."""
    size, (down, across), (rows, columns) = window
    padded = np.pad(activity, [(0, 0), (0, 0), (rows, rows), (columns, columns), (0, 0)])
    return sliding_window_view(padded, size, axis=(2, 3))[:, :, ::down, ::across]
