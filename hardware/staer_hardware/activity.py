"""Firing rates and synaptic operations, measured on the integer network."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from staer_datasets import Split
from staer_export.bundle.manifest import Conversion
from staer_export.graph import Conv, Product, Shape, Topology
from staer_export.graph.types import ValueKind
from staer_export.integer import IntegerGraph, IntegerHead

from .backends.integer.runtime import IntegerRuntime
from .evaluate import batches

HEAD = "head"


@dataclass(frozen=True)
class Activity:
    """Operation counts are for one sample over all its steps, and follow NeuroBench.

    An operation is effective when neither its weight nor its input is zero. It is an accumulate
    (AC) where the input is spikes, and a multiply-accumulate (MAC) where the input is graded.
    """

    samples: int
    firing_rates: dict[str, float]  # spikes per neuron per step, by layer
    operations: dict[str, float]  # effective operations, by layer
    effective_acs: float
    effective_macs: float
    dense: float
    shortcut_additions: float  # in identity shortcuts, which NeuroBench doesn't count
    mask_operations: float = 0.0  # spikes at attention masks, which NeuroBench doesn't count
    spike_operations: float = 0.0  # as `operations` in all, but a count of n spikes takes n


def measure(graph: IntegerGraph, split: Split) -> Activity:
    runtime, steps, count = IntegerRuntime(graph, threads=1), graph.steps, len(split)
    # Operations follow from how often each value is nonzero: in all frames, and in graded ones.
    active = {name: np.zeros(shape, np.int64) for name, shape in graph.shapes.items()}
    binary = {name for name in graph.firing if graph.types[name].kind == ValueKind.SPIKES}
    graded = {name: np.zeros_like(a) for name, a in active.items() if name not in binary}
    # Where a value counts spikes, their total. A pixel is one multiplication, however bright.
    bursts = {
        name: np.zeros_like(a) for name, a in graded.items() if not graph.types[name].is_input
    }
    for batch in batches(split, runtime.batch_size, "Counting operations"):
        for length, chunk in runtime.activity_in_chunks(batch):
            for name, outputs in chunk.items():
                repeats = length // outputs.shape[1]
                active[name] += repeats * np.count_nonzero(outputs, axis=(0, 1))
                if name in graded:
                    frames = outputs[np.abs(outputs).max(axis=(2, 3, 4)) > 1]
                    graded[name] += repeats * np.count_nonzero(frames, axis=0)
                if name in bursts:
                    bursts[name] += outputs.sum(axis=(0, 1), dtype=np.int64)
    events = active | bursts
    spikes = {name: events[name].sum() for name in graph.firing}

    convs = _convs(graph)
    operations: Counter[str] = Counter()
    for name, conv in convs:
        operations[name] += _effective(conv, active[conv.source])
    macs = sum(_effective(conv, graded[conv.source]) for _, conv in convs if conv.source in graded)
    # A layer that reads only residual potentials performs no shortcut additions.
    adding = (layer for layer in graph.layers if not graph.residuals.issuperset(layer.inputs))
    skips = [s for layer in adding for s in layer.synapses if not isinstance(s, Conv)]
    masked = [node.source for node in graph.nodes if isinstance(node, Product)]
    return Activity(
        samples=count,
        firing_rates={
            name: float(n / active[name].size) / (count * steps) for name, n in spikes.items()
        },
        operations={name: total / count for name, total in operations.items()},
        effective_acs=(operations.total() - macs) / count,
        effective_macs=macs / count,
        dense=float(steps * sum(connections(c, graph.shapes[c.source]) for _, c in convs)),
        shortcut_additions=sum(int(active[skip.source].sum()) for skip in skips) / count,
        mask_operations=sum(int(active[name].sum()) for name in masked) / count,
        spike_operations=sum(_effective(conv, events[conv.source]) for _, conv in convs) / count,
    )


def beside_ann(
    conversion: Conversion, graph: Topology, activity: Activity | None
) -> dict[str, Any]:
    """Compare a converted network's operations for one sample with its ANN's multiply-adds."""
    ann = conversion.ann_multiply_adds + graph.head.weight.size
    if not activity:
        return {"ann_multiply_adds": ann}
    spiking = round(activity.spike_operations)
    verdict = "Spikes save nothing: they take" if spiking >= ann else "Spikes take"
    words = f"{verdict} {spiking / ann:.2g} times as many operations as the ANN has multiply-adds."
    products = round(activity.effective_acs + activity.effective_macs)
    if products < spiking:
        words += (
            f" A processor that multiplies by a count and skips zeros takes {products / ann:.2g} "
            "times as many."
        )
    return {
        "ann_multiply_adds": ann,
        "spike_operations": spiking,
        "saves_operations": spiking < ann,
        "beside_the_ann": words,
    }


def layer_sizes(graph: IntegerGraph) -> dict[str, tuple[int, int]]:
    """The number of neurons and of weighted synapses in each layer, and in the head."""
    neurons = {layer.name: math.prod(graph.shapes[layer.name]) for layer in graph.layers}
    synapses = Counter[str]()
    for name, conv in _convs(graph):
        synapses[name] += connections(conv, graph.shapes[conv.source])
        neurons.setdefault(name, len(conv.weight))
    return {name: (count, synapses[name]) for name, count in neurons.items()}


def _convs(graph: IntegerGraph) -> list[tuple[str, Conv]]:
    convs = [(each.name, s) for each in graph.layers for s in each.synapses if isinstance(s, Conv)]
    return convs + ([(HEAD, head)] if (head := head_synapses(graph)) else [])


def head_synapses(graph: IntegerGraph) -> Conv | None:
    """Return the head as a convolution, or None for an aligned head, which runs on the host."""
    if not isinstance(graph.head, IntegerHead):
        return None
    weight, shape = graph.head.weight, graph.shapes[graph.output]
    return Conv(HEAD, graph.output, np.broadcast_to(weight[..., None, None], (len(weight), *shape)))


def connections(conv: Conv, source_shape: Shape) -> int:
    """Count the neuron-to-neuron connections. Taps that lie on the padding don't count."""
    return updates(conv, np.ones(source_shape, np.int64))


def updates(conv: Conv, events: np.ndarray) -> int:
    """Count the updates of a potential, given the number of `events` from each source neuron."""
    return len(conv.weight) // conv.groups * int(_under_taps(conv, events).sum())


def _effective(conv: Conv, active: np.ndarray) -> int:
    taps = _under_taps(conv, active)
    by_group = conv.weight.reshape(conv.groups, -1, *conv.weight.shape[1:])
    return int((np.count_nonzero(by_group, axis=1).reshape(taps.shape) * taps).sum())


def _under_taps(conv: Conv, values: np.ndarray) -> np.ndarray:
    """The sum of `values` that each tap of the kernel passes over, `[in, rows, columns]`."""
    size, (down, across), (rows, columns) = conv.window
    padded = np.pad(values, [(0, 0), (rows, rows), (columns, columns)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, (1, 2))
    return windows[:, ::down, ::across].sum(axis=(1, 2))
