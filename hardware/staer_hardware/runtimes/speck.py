"""Speck's cores, simulated on this machine: step by step, or one event at a time."""

from functools import cached_property
from pathlib import Path

import numpy as np

from staer_datasets.frames import steps_between
from staer_export import Bundle, BundleError
from staer_export.readers.speck import read_speck
from staer_export.speck import Chain
from staer_export.writers.speck import SPECK_MODEL

from ..speck.events import Unclocked
from ..speck.stepped import take_steps
from .base import CHUNK_STEPS, EventRuntime, Output, batch_size_for, chunks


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
            sent = np.broadcast_to(frames, (count, stop - start, *frames.shape[2:]))
            for core, potential in zip(cores, potentials, strict=True):
                sent = take_steps(core, sent, potential)
                if core.name in fired:
                    fired[core.name][:, start:stop] = sent.transpose(0, 1, 4, 2, 3)
        return Output(logits_of(self.chain, fired), fired if spikes else {})

    @cached_property
    def _unclocked(self) -> Unclocked:
        return Unclocked(self.chain)

    def run_events(self, events: np.ndarray) -> Output:
        fired = {name: n[None, None] for name, n in self._unclocked.play(events).items()}
        return Output(logits_of(self.chain, fired) / self.steps, fired)


def logits_of(chain: Chain, spikes: dict[str, np.ndarray]) -> np.ndarray:
    return (spikes[chain.cores[-1].name][..., 0, 0] * chain.logit_unit).astype(np.float32)


def from_bundle(bundle: Bundle, threads: int | None) -> SpeckRuntime:
    return SpeckRuntime(read_speck(model_in(bundle)))


def model_in(bundle: Bundle) -> Path:
    if SPECK_MODEL not in bundle.manifest.files:
        raise BundleError(f"{bundle.path}: has no {SPECK_MODEL}. Export it with `--to speck`.")
    return bundle.file(SPECK_MODEL)
