"""Runs layers and pools through `kernels.c`. The ctypes structures mirror the C ones."""

import ctypes
import math
from ctypes import POINTER, c_int, c_long, c_void_p, pointer
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from staer_export.arithmetic import Constants, Kind, rests
from staer_export.backends.c import LIBRARY
from staer_export.graph import INPUT, Conv, Layer, Pool, Skip
from staer_export.integer import IntegerGraph, neuron_of

from ...toolchain import address_of, aligned_bytes, load_library

_Shape, _Window = c_int * 3, c_int * 6


def _integers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_int) for name in names.split()]


class _Synapses(ctypes.Structure):
    _fields_ = (
        ("weight", c_void_p),
        ("places", c_void_p),
        ("source", _Shape),
        ("window", _Window),
        *_integers("units outputs length groups gain graded in_quads is_residual"),
    )


class _Layer(ctypes.Structure):
    _fields_ = (
        ("synapses", POINTER(_Synapses)),
        ("bias", c_void_p),
        ("constants", c_void_p),
        ("constants_stride", c_long),
        ("shape", _Shape),
        *_integers("count kind max_spikes keeps_current plain rests"),
    )


class _Input(ctypes.Structure):
    _fields_ = (("values", c_void_p), ("frames", c_int))


class _Link(ctypes.Structure):
    _fields_ = (
        ("run", c_void_p),
        ("layer", POINTER(_Layer)),
        ("sources", POINTER(c_int)),
        ("slot", c_int),
    )


class _Chain(ctypes.Structure):
    _fields_ = (
        ("links", POINTER(_Link)),
        *((name, c_long) for name in ("input_bytes", "slot_bytes", "output_bytes")),
        *_integers("count slots most_sources"),
    )


class _Pool(ctypes.Structure):
    _fields_ = (("source", _Shape), ("shape", _Shape), ("window", _Window), ("is_max", c_int))


@cache
def _library(wide: bool = False) -> Any:
    source, header = Path(__file__).with_name("kernels.c"), LIBRARY / "staer_arithmetic.h"
    library = load_library(source, f"-DWIDE={wide:d}", header=header)
    if library is not None:
        library.run_layer.argtypes = POINTER(_Layer), c_void_p, c_long, c_int, c_void_p, c_void_p
        library.run_chain.argtypes = POINTER(_Chain), c_void_p, c_int, c_long, c_int, c_void_p
        library.run_pool.argtypes = POINTER(_Pool), c_void_p, c_long, c_void_p
    return library


def is_available() -> bool:
    return _library() is not None


class CompiledLayer:
    def __init__(self, layer: Layer, graph: IntegerGraph) -> None:
        neuron, (channels, height, width) = neuron_of(layer), graph.shapes[layer.name]
        self.shape, count = (height, width, channels), len(layer.synapses)
        c, wide = Constants.of(neuron), graph.is_wide(layer)
        self._library = _library(True) if wide else _library()
        self.run, self._sum = self._library.run_layer, np.dtype(np.int32 if wide else np.int16)
        self.output_type = np.dtype(np.int32 if c.kind == Kind.READOUT else np.uint8)
        self._inputs: Any = _Input * count
        arrays = c.arrays
        table = np.empty((max(map(len, arrays)), len(arrays), width, channels), np.int32)
        for place, array in enumerate(arrays):
            table[:, place] = array
        bias = _aligned(np.tile(layer.bias.astype(np.int32), width))
        self._arrays = [bias, table]  # kept alive for C
        self.layer = _Layer(
            synapses=(_Synapses * count)(*(self._entry(each, graph) for each in layer.synapses)),
            bias=bias.ctypes.data,
            constants=table.ctypes.data,
            constants_stride=table[0].size if len(table) > 1 else 0,
            shape=(channels, height, width),
            count=count,
            kind=c.kind,
            max_spikes=c.max_spikes,
            keeps_current=neuron.keeps_current,
            plain=c.is_plain,
            rests=rests(layer, c),
        )

    def _entry(self, synapses: Conv | Skip, graph: IntegerGraph) -> _Synapses:
        source = graph.shapes[synapses.source]
        if isinstance(synapses, Skip):
            is_residual = synapses.source in graph.residuals
            return _Synapses(source=source, gain=int(synapses.gain), is_residual=is_residual)
        (rows, _), (down, _), _ = synapses.window
        order = sorted(range(rows), key=lambda row: (row % down, -row))
        graded = graph.max_values[synapses.source] > 1
        in_quads = graded and synapses.groups == 1 and self._constant("has_quads")
        packed = _by_input(synapses, order).astype(self._sum, order="C")
        multiple = 1  # a unit's pairs are padded, so that no vector straddles two cache lines
        if in_quads:
            packed = _as_quads(packed)
        elif synapses.groups == 1:
            packed = _as_pairs(packed, self._constant("lanes"))
            multiple = self._constant("vector_words")
        weight = _aligned(_padded(packed.reshape(*packed.shape[:2], -1), 2, multiple))
        self._arrays += [weight, places := np.argsort(order).astype(np.int32)]
        return _Synapses(
            weight=weight.ctypes.data,
            places=places.ctypes.data,
            source=source,
            window=tuple(chain(*synapses.window)),
            units=packed.shape[1],
            outputs=packed.shape[3],
            length=weight.shape[2],
            groups=synapses.groups,
            graded=graded,
            in_quads=in_quads,
        )

    def _constant(self, name: str) -> int:
        return c_int.in_dll(self._library, name).value

    def __call__(
        self, sources: list[np.ndarray], steps: int, state: np.ndarray | None
    ) -> np.ndarray:
        inputs = self._inputs(*[(address_of(source), source.shape[1]) for source in sources])
        output = np.empty((len(sources[0]), steps, *self.shape), self.output_type)
        address = None if state is None else address_of(state)
        if self.run(self.layer, inputs, len(output), steps, address, address_of(output)):
            raise MemoryError
        return output


class CompiledChain:
    """Runs a graph's first layers from rest in one call, without Python between them."""

    def __init__(self, kernels: dict[str, CompiledLayer], graph: IntegerGraph) -> None:
        last_readers = {source: name for name in kernels for source in graph.by_name[name].inputs}
        slots, links = {INPUT: -1}, []
        for name, kernel in kernels.items():
            sources = [slots[source] for source in graph.by_name[name].inputs]
            slots[name] = min(set(range(len(slots) + 1)) - set(slots.values()))
            run, reads = ctypes.cast(kernel.run, c_void_p), (c_int * len(sources))(*sources)
            links.append(_Link(run, pointer(kernel.layer), reads, slots[name]))
            slots = {each: slot for each, slot in slots.items() if last_readers.get(each) != name}
        sizes = [math.prod(graph.shapes[n]) * k.output_type.itemsize for n, k in kernels.items()]
        *_, self._last = kernels.values()
        self._kernels = kernels  # kept alive for C
        self._chain = _Chain(
            links=(_Link * len(links))(*links),
            input_bytes=math.prod(graph.input_shape),
            slot_bytes=max(sizes),
            output_bytes=sizes[-1],
            count=len(links),
            slots=1 + max(link.slot for link in links),
            most_sources=max(kernel.layer.count for kernel in kernels.values()),
        )

    def __call__(self, frames: np.ndarray, steps: int) -> np.ndarray:
        output = np.empty((len(frames), steps, *self._last.shape), self._last.output_type)
        sizes = frames.shape[1], len(frames), steps
        if _library().run_chain(self._chain, address_of(frames), *sizes, address_of(output)):
            raise MemoryError
        return output


class CompiledPool:
    def __init__(self, pool: Pool, graph: IntegerGraph) -> None:
        channels, height, width = shape = graph.shapes[pool.name]
        self._shape, window = (height, width, channels), tuple(chain(*pool.window))
        self._pool = _Pool(graph.shapes[pool.source], shape, window, pool.kind == "max")

    def __call__(self, sources: list[np.ndarray], *_: object) -> np.ndarray:
        samples, frames = sources[0].shape[:2]
        output = np.empty((samples, frames, *self._shape), np.uint8)
        _library().run_pool(
            self._pool, address_of(sources[0]), samples * frames, address_of(output)
        )
        return output


def _by_input(conv: Conv, order: list[int]) -> np.ndarray:
    """Return the weights as `[columns, inputs, rows in order, outputs of a group]`."""
    grouped = conv.weight[:, :, order].reshape(conv.groups, -1, *conv.weight.shape[1:])
    moved = grouped.transpose(4, 0, 2, 3, 1)
    return moved.reshape(len(moved), -1, *moved.shape[3:])


def _as_pairs(weight: np.ndarray, lanes: int) -> np.ndarray:
    """Put two outputs' weights in each word, as `lanes` in synapses.h describes."""
    raised = (_padded(weight, 3, 2 * lanes) >> 1) + 128
    low, high = raised.reshape(-1, 2, lanes).swapaxes(0, 1)
    return (high << 4 * weight.itemsize | low).reshape(*weight.shape[:3], -1)


def _as_quads(weight: np.ndarray) -> np.ndarray:
    """Put four inputs' weights side by side, as `has_quads` in synapses.h describes."""
    halves = _padded(_padded((weight >> 1).astype(np.int8), 1, 4), 3, 16)
    quads = np.moveaxis(halves.reshape(len(halves), -1, 4, *halves.shape[2:]), 2, 4)
    return np.ascontiguousarray(quads).reshape(*quads.shape[:3], -1).view(weight.dtype)


def _aligned(array: np.ndarray) -> np.ndarray:
    aligned = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    aligned[:] = array
    return aligned


def _padded(array: np.ndarray, axis: int, multiple: int) -> np.ndarray:
    widths = [(0, -size % multiple * (each == axis)) for each, size in enumerate(array.shape)]
    return np.pad(array, widths) if widths[axis][1] else array
