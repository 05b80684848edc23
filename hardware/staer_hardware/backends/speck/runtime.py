"""Speck's cores, simulated on this machine: step by step, or one event at a time."""

import ctypes
import math
from functools import cache, cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np

from staer_datasets import DataError
from staer_datasets.frames import steps_between
from staer_export import Bundle, BundleError
from staer_export.backends.speck import SPECK_MODEL, read_speck
from staer_export.backends.speck.cores import Chain, Core

from ...runtime import CHUNK_STEPS, EventRuntime, Output, RuntimeFailure, batch_size_for, chunks
from ...toolchain import GET_COMPILER, load_library
from ..integer.numpy_kernels import windows_of

NO_COMPILER = f"One event at a time needs a C compiler. {GET_COMPILER}"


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


class EventSimulator:
    """Runs the cores as the chip does, with no clock: one event at a time, through `events.c`."""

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
        events = np.ascontiguousarray(events, np.int32)  # the C code doesn't check their range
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


class SpeckRuntime(EventRuntime):
    name = "speck"

    def __init__(self, chain: Chain) -> None:
        self.chain, self.steps, self.input_shape = chain, chain.steps, chain.input_shape
        shapes = [chain.input_shape, *(core.shape for core in chain.cores)]
        held = min(chain.steps, CHUNK_STEPS)
        self.batch_size = max(1, batch_size_for(shapes, chain.steps) // held)

    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        cores, count = self.chain.cores, len(samples)
        potentials = [np.zeros((count, *core.shape[1:], core.shape[0])) for core in cores]
        kept = cores if spikes else cores[-1:]
        fired = {core.name: np.empty((count, self.steps, *core.shape), np.int32) for core in kept}
        for start, stop in chunks(self.steps):
            frames = steps_between(samples, self.steps, start, stop).transpose(0, 1, 3, 4, 2)
            counts = np.broadcast_to(frames, (count, stop - start, *frames.shape[2:]))
            for core, potential in zip(cores, potentials, strict=True):
                counts = take_steps(core, counts, potential)
                if core.name in fired:
                    fired[core.name][:, start:stop] = counts.transpose(0, 1, 4, 2, 3)
        return Output(logits_of(self.chain, fired), fired if spikes else {})

    @cached_property
    def _simulator(self) -> EventSimulator:
        return EventSimulator(self.chain)

    def run_events(self, events: np.ndarray) -> Output:
        fired = {name: n[None, None] for name, n in self._simulator.play(events).items()}
        return Output(logits_of(self.chain, fired) / self.steps, fired)


def logits_of(chain: Chain, spikes: dict[str, np.ndarray]) -> np.ndarray:
    return (spikes[chain.cores[-1].name][..., 0, 0] * chain.logit_unit).astype(np.float32)


def from_bundle(bundle: Bundle, threads: int | None) -> SpeckRuntime:
    return SpeckRuntime(read_speck(model_in(bundle)))


def model_in(bundle: Bundle) -> Path:
    if SPECK_MODEL not in bundle.manifest.files:
        raise BundleError(f"{bundle.path}: has no {SPECK_MODEL}. Export it with `--to speck`.")
    return bundle.file(SPECK_MODEL)


def pooled(core: Core, counts: np.ndarray) -> np.ndarray:
    """Sum-pool the spike counts `[..., H, W, C]` as the core's input does."""
    side, (_, rows, columns) = core.pool, core.source
    whole = counts[..., : rows * side, : columns * side, :]
    return reduce(np.add, (whole[..., y::side, x::side, :] for y, x in np.ndindex(side, side)))


def take_steps(core: Core, counts: np.ndarray, potential: np.ndarray) -> np.ndarray:
    """Run a core on `counts`, and return its own, both `[N, T, H, W, C]`. Update `potential`."""
    # Counts have no bound, so their sums may pass what float32 holds exactly.
    windows = windows_of(pooled(core, counts.astype(np.float64, copy=False)), core.conv.window)
    weight = core.weight.transpose(2, 3, 1, 0).astype(np.float64)
    spikes = np.tensordot(np.moveaxis(windows, 4, 6), weight, 3)
    for now in spikes.swapaxes(0, 1):  # each step's input is overwritten with its spikes
        potential += now
        np.floor(np.maximum(potential, 0) / core.threshold, out=now)
        potential -= potential * (now > 0) if core.resets_to_zero else now * core.threshold
        np.maximum(potential, core.floor, out=potential)
    return spikes
