"""Firing rates and synaptic operations, measured on the integer network."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from staer_datasets import Split
from staer_datasets.frames import to_steps
from staer_export.graph import INPUT, Conv
from staer_export.integer import IntegerGraph, IntegerHead

from .runtimes.integer import IntegerRuntime
from .scoring import batches

HEAD = "head"


@dataclass(frozen=True)
class Activity:
    """Operations are for one sample over all its steps, counted as NeuroBench counts them.

    One is effective when neither its weight nor its input is zero. It is an accumulate where the
    input is spikes, and a multiply-accumulate where it is graded.
    """

    samples: int
    firing_rates: dict[str, float]  # spikes for each neuron and step
    operations: dict[str, float]  # effective, by layer
    effective_acs: float
    effective_macs: float
    dense: float
    shortcut_additions: float  # of identity shortcuts, which NeuroBench doesn't see as synapses


def measure(graph: IntegerGraph, split: Split) -> Activity:
    runtime, steps = IntegerRuntime(graph), graph.steps
    # How often each neuron, and each input, was not zero: operations are linear in that.
    active = {name: np.zeros(shape, np.int64) for name, shape in graph.shapes.items()}
    graded = np.zeros(graph.input_shape, np.int64)
    for batch in batches(split, runtime.batch_size, "Counting operations"):
        frames = graph.quantise_input(to_steps(batch, steps))
        repeats = steps // frames.shape[1]
        active[INPUT] += repeats * np.count_nonzero(frames, axis=(0, 1))
        graded += repeats * np.count_nonzero(frames[frames.max(axis=(2, 3, 4)) > 1], axis=0)
        for name, spikes in runtime.run(batch, spikes=True).spikes.items():
            active[name] += np.count_nonzero(spikes, axis=(0, 1))

    operations: Counter[str] = Counter()
    dense = skipped = 0
    for layer in graph.layers:
        for synapses in layer.synapses:
            if isinstance(synapses, Conv):
                operations[layer.name] += _effective(synapses, active[synapses.source])
                dense += connections(synapses, graph.shapes[synapses.source])
            else:
                skipped += int(active[synapses.source].sum())
    if isinstance(graph.head, IntegerHead):
        last = active[graph.output]
        operations[HEAD] = int(np.count_nonzero(graph.head.weight, axis=0) @ last.sum(axis=(1, 2)))
        dense += len(graph.head.weight) * last.size
    count, macs = len(split), _effective(graph.layers[0].conv, graded)
    del active[INPUT]
    return Activity(
        samples=count,
        firing_rates={name: float(a.mean()) / (count * steps) for name, a in active.items()},
        operations={name: total / count for name, total in operations.items()},
        effective_acs=(operations.total() - macs) / count,
        effective_macs=macs / count,
        dense=float(dense * steps),
        shortcut_additions=skipped / count,
    )


def connections(conv: Conv, source_shape: tuple[int, ...]) -> int:
    """From one neuron to another. The padding has none."""
    return len(conv.weight) * int(_under_taps(conv, np.ones(source_shape, np.int64)).sum())


def _effective(conv: Conv, active: np.ndarray) -> int:
    return int((np.count_nonzero(conv.weight, axis=0) * _under_taps(conv, active)).sum())


def _under_taps(conv: Conv, values: np.ndarray) -> np.ndarray:
    """The sum of `values` that each tap of the kernel passes over, `[in, k, k]`."""
    padded = np.pad(values, [(0, 0), *[(conv.padding,) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, conv.weight.shape[2:], (1, 2))
    return windows[:, :: conv.stride, :: conv.stride].sum(axis=(1, 2))
