"""The cores as the chip works: one event at a time, by `events.c`."""

import ctypes
import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from staer_datasets import DataError
from staer_export.speck import Chain, Core

from ..compiler import load_library
from ..errors import RuntimeFailure

NO_COMPILER = "One event at a time needs a C compiler. Put one on PATH, or name it in CC."


class _Core(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_int32 * 14), ("arrays", ctypes.c_void_p * 3))


@cache
def _library() -> Any:
    library = load_library(Path(__file__).with_name("events.c"))
    if library is not None:
        whole, pointer = ctypes.c_int, ctypes.c_void_p
        library.speck_play.argtypes = [pointer, whole, pointer, ctypes.c_int64, whole, whole]
    return library


def is_available() -> bool:
    return _library() is not None


class Unclocked:
    def __init__(self, chain: Chain) -> None:
        if not is_available():
            raise RuntimeFailure(NO_COMPILER)
        self._chain = chain
        self._weights = [c.weight.transpose(1, 2, 3, 0).astype(np.int16, "C") for c in chain.cores]

    def play(self, events: np.ndarray) -> dict[str, np.ndarray]:
        """Each core's spike counts, `[C, H, W]`, starting at rest."""
        chain, events = self._chain, np.asarray(events)
        size = math.prod(chain.input_shape)
        is_flat = events.ndim == 1 and events.dtype.kind in "iu"
        if not is_flat or (len(events) and not 0 <= events.min() <= events.max() < size):
            raise DataError(f"Events must be a row of places in the input, from 0 to {size - 1}.")
        events = np.ascontiguousarray(events, np.int32)  # the C code trusts them
        shapes = [(*core.shape[1:], core.shape[0]) for core in chain.cores]
        potentials, spikes = ([np.zeros(s, kind) for s in shapes] for kind in (np.int16, np.int32))
        cores = (_Core * len(shapes))(*map(_packed, chain.cores, self._weights, potentials, spikes))
        _library().speck_play(
            cores, len(cores), events.ctypes.data, len(events), *chain.input_shape[1:]
        )
        return {c.name: s.transpose(2, 0, 1) for c, s in zip(chain.cores, spikes, strict=True)}


def _packed(core: Core, *arrays: np.ndarray) -> _Core:
    sizes = core.pool, *core.source[1:], *core.shape, core.weight.shape[2]
    levels = map(int, (core.threshold, core.floor, core.resets_to_zero))
    addresses = tuple(array.ctypes.data for array in arrays)
    return _Core((*sizes, *core.stride, *core.padding, *levels), addresses)
