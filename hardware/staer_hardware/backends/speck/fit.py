"""Reports a network's placement on Speck's nine cores, and each core's memory and operations."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from staer_datasets import Split
from staer_datasets.frames import steps_between
from staer_datasets.preprocessing import EventInput, Preprocessing, parse_preprocessing
from staer_export import Bundle
from staer_export.backends.speck.cores import Chain, Core
from staer_export.backends.speck.passes import chain_of, quantize_cores
from staer_export.backends.speck.placement import CORES, MAX_INPUT_SIDE, POOLS, place, words_for
from staer_export.backends.speck.support import obstacles

from ...activity import updates
from ...evaluate import batches, played
from ...target import Fit
from .runtime import SpeckRuntime, is_available, pooled

_SOURCE = "The limits are from Sinabs's source; no chip was used."


@dataclass(frozen=True)
class CoreFit:
    name: str
    core: int | None
    kernel_words: int
    kernel_limit: int | None
    neuron_words: int
    neuron_limit: int | None
    operations: int | None  # synaptic operations for one sample
    operations_per_second: int | None  # the mean over recordings; None for frames


def fit_on_speck(bundle: Bundle, split: Split | None) -> Fit:
    graph, layers = bundle.graph, []
    notes = [_SOURCE, *_camera_notes(parse_preprocessing(bundle.manifest.input))]
    if not (problems := obstacles(graph)):
        chain = quantize_cores(chain_of(graph))
        numbers, problems = place(chain.cores)
        counts, seconds = Counter[str](), 0.0
        if split is not None and not problems:
            counts, seconds = _operations(chain, split)
            mode = (
                "one event at a time" if seconds else "step by step, which gives fewer than events"
            )
            notes.append(f"Operations are over {len(split)} samples, {mode}.")
        for core in chain.cores:
            number, needed = numbers.get(core.name), words_for(core)
            kernel, neuron = (None, None) if number is None else CORES[number]
            each = round(counts[core.name] / len(split)) if counts and split else None
            rate = round(counts[core.name] / seconds) if seconds else None
            words = needed.kernel, kernel, needed.neuron, neuron
            layers.append(CoreFit(core.name, number, *words, each, rate))
    problems = [problem.removesuffix(".") for problem in problems]
    cores = len(layers or graph.layers)
    return Fit("speck", not problems, problems, {"cores": cores}, layers, " ".join(notes))


def _camera_notes(preprocessing: Preprocessing) -> list[str]:
    """Describe how the chip's own camera differs from the input that the network was trained on."""
    side, notes = MAX_INPUT_SIDE, []
    if not isinstance(preprocessing, EventInput) or preprocessing.channels != 2:
        return ["The chip's own camera gives OFF and ON events, so a host must prepare the input."]
    if preprocessing.sensor != (side, side):
        notes.append(
            f"The network is for a sensor of {preprocessing.sensor[0]}×{preprocessing.sensor[1]}, "
            f"and the chip's own has {side}×{side}: its accuracy holds only for that other "
            "sensor's events."
        )
    left, top, width, height = preprocessing.area
    lacks = {
        f"has no pixel past {side}": max(left + width, top + height) > side,
        "downscales only by 1, 2 or 4": preprocessing.downscale not in POOLS,
        "crops only at multiples of `downscale`": any(
            n % preprocessing.downscale for n in preprocessing.crop or ()
        ),
        "isn't told of hot pixels": bool(preprocessing.hot_pixels),
    }
    if lacking := " and ".join(words for words, holds in lacks.items() if holds):
        notes.append(f"The chip's own camera {lacking}, so a host must prepare the input.")
    return notes


def _operations(chain: Chain, split: Split) -> tuple[Counter[str], float]:
    """Count each core's operations over all samples, and the seconds that the recordings last."""
    counts, seconds = Counter[str](), 0.0
    for maps, length in _spike_counts(chain, split):
        seconds += length
        for core, inputs in zip(chain.cores, maps, strict=False):
            counts[core.name] += _updates(core, inputs)
    return counts, seconds


def _spike_counts(chain: Chain, split: Split) -> Iterator[tuple[list[np.ndarray], float]]:
    """Yield, batch by batch, the spike counts of the input and of each core, and their seconds."""
    runtime = SpeckRuntime(chain)
    if split.events and is_available():
        for events, seconds in played(split, "Counting operations"):
            counted = np.bincount(events, minlength=np.prod(chain.input_shape))
            spikes = runtime.run_events(events).spikes.values()
            yield [counted.reshape(chain.input_shape), *(each[0, 0] for each in spikes)], seconds
        return
    for batch in batches(split, runtime.batch_size, "Counting operations"):
        frames = steps_between(batch, chain.steps, 0, chain.steps)
        frames = np.broadcast_to(frames, (len(batch), chain.steps, *chain.input_shape))
        trains = frames, *runtime.run(batch, spikes=True).spikes.values()
        yield [each.sum(axis=(0, 1), dtype=np.int64) for each in trains], 0.0


def _updates(core: Core, inputs: np.ndarray) -> int:
    return updates(core.conv, pooled(core, inputs.transpose(1, 2, 0)).transpose(2, 0, 1))
