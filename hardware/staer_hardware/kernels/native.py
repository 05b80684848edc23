"""A layer as a call to `loihi.c`."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from staer_export.graph import INPUT, Conv, IntegerLif, Layer, Shape
from staer_export.integer import FULL_LEAK, IntegerGraph, neuron_of

from ..compiler import load_library

_LANES = 32  # the widest vector that the C code may use


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int) for name in names.split()]


class _Synapses(ctypes.Structure):
    _fields_ = (
        ("weight", ctypes.c_void_p),
        ("input", ctypes.c_void_p),
        *_integers("frames height width channels size stride gain graded"),
    )


class _Layer(ctypes.Structure):
    _fields_ = (
        ("synapses", _Synapses * 2),
        ("bias", ctypes.c_void_p),
        *_integers("count height width channels padded steps keep threshold soft"),
    )


@cache
def _library() -> Any:
    library = load_library(Path(__file__).with_name("loihi.c"))
    if library is not None:
        library.run_layer.argtypes = [ctypes.POINTER(_Layer), ctypes.c_long, *[ctypes.c_void_p] * 2]
    return library


def is_available() -> bool:
    return _library() is not None


def takes(graph: IntegerGraph) -> bool:
    """The C code runs only layers like the ResNet's."""

    def is_plain(conv: Conv) -> bool:
        size = conv.weight.shape[-1]
        square = conv.window.size == (size, size) and conv.padding == size // 2
        return square and conv.groups == 1 and isinstance(conv.stride, int)

    return len(graph.nodes) == len(graph.layers) and all(
        isinstance(neuron := layer.neuron, IntegerLif)
        and neuron.current_leak == FULL_LEAK
        and (neuron.reset == "hard" or neuron.leak > 0)
        and len(layer.synapses) <= 2
        and all(is_plain(s) for s in layer.synapses if isinstance(s, Conv))
        for layer in graph.layers
    )


class NativeLayer:
    def __init__(self, layer: Layer, shapes: dict[str, Shape]) -> None:
        neuron, (channels, height, width) = neuron_of(layer), shapes[layer.name]
        assert isinstance(neuron, IntegerLif)
        self._shape = height, width, channels
        self._arrays = [np.tile(layer.bias.astype(np.int32), width)]  # the C code points into them
        self._layer = _Layer(
            bias=self._arrays[0].ctypes.data,
            count=len(layer.synapses),
            height=height,
            width=width,
            channels=channels,
            padded=-(-channels // _LANES) * _LANES,
            keep=FULL_LEAK - neuron.leak,
            threshold=neuron.threshold,
            soft=neuron.reset == "soft",
        )
        for entry, synapses in zip(self._layer.synapses, layer.synapses, strict=False):
            entry.channels, entry.height, entry.width = shapes[synapses.source]
            entry.graded = synapses.source == INPUT
            if isinstance(synapses, Conv):
                self._arrays.append(_aligned_rows(synapses.weight, self._layer.padded))
                entry.weight = self._arrays[-1].ctypes.data
                entry.size, entry.stride = synapses.weight.shape[-1], synapses.stride
            else:
                entry.gain = int(synapses.gain)

    def __call__(
        self, sources: list[np.ndarray], steps: int, state: np.ndarray | None
    ) -> np.ndarray:
        layer = _Layer.from_buffer_copy(self._layer)  # threads share this object
        layer.steps = steps
        for entry, source in zip(layer.synapses, sources, strict=False):
            entry.input, entry.frames = source.ctypes.data, source.shape[1]
        spikes = np.empty((len(sources[0]), steps, *self._shape), np.uint8)
        address = None if state is None else state.ctypes.data
        if _library().run_layer(layer, len(spikes), address, spikes.ctypes.data):
            raise MemoryError
        return spikes


def _aligned_rows(weight: np.ndarray, padded: int) -> np.ndarray:
    """A row of outputs for each input, starting on a cache line."""
    rows = weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
    buffer = np.zeros((len(rows) + 1) * padded, np.int16)
    start = -buffer.ctypes.data % (2 * _LANES) // 2
    aligned = buffer[start : start + len(rows) * padded].reshape(-1, padded)
    aligned[:, : len(weight)] = rows
    return aligned
