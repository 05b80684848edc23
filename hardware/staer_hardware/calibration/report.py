"""The quantization report: each layer's firing rates, weight error and clipping."""

import math
from collections import Counter
from typing import Any

import numpy as np

from staer_datasets.frames import steps_between
from staer_export.graph import INPUT, Graph, Pool
from staer_export.integer import MAX_ACTIVATION, IntegerGraph, max_state_of
from staer_export.quantize import Quantization

from ..backends.integer.runtime import IntegerRuntime
from .statistics import histogram_of

Row = dict[str, Any]
# The integer network, some samples, and the float network's spikes on those samples.
Measured = tuple[IntegerGraph, np.ndarray, dict[str, np.ndarray]]


def quantization_report(
    quantization: Quantization, graph: Graph, measured: Measured | None = None
) -> list[Row]:
    """Rates are spikes per neuron per step. The other figures are shares; None if unmeasured."""
    floats: dict[str, float] = {}
    integers: dict[str, float] = {}
    clipped: dict[str, float] = {}
    if measured:
        integer, samples, spikes = measured
        floats = {name: float(each.mean()) for name, each in spikes.items()}
        integers, clipped = _in_integers(integer, graph, samples)
    return [
        {
            "layer": name,
            "rate_float": _short(floats.get(name)),
            "rate_integer": _short(integers.get(name)),
            "weights_clipped": _short(layer.weights_clipped),
            "weight_error": _short(layer.weight_error),
            "values_clipped": _short(clipped.get(name)),
        }
        for name, layer in quantization.layers.items()
    ]


def _in_integers(
    integer: IntegerGraph, graph: Graph, samples: np.ndarray
) -> tuple[dict[str, float], dict[str, float]]:
    """Measure each layer's rate, and the largest clipped share of its input, state or output.

    Inputs and spike counts are mostly zero, so their shares are of the nonzero values.
    """
    runtime = IntegerRuntime(integer, threads=1)
    pools = (node.name for node in graph.nodes if isinstance(node, Pool))
    # The values at which the integer network clips a node's output, and the float one doesn't.
    caps = {name: MAX_ACTIVATION for name in pools if not graph.types[name].is_input}
    for name in graph.firing:
        if integer.max_values[name] < graph.types[name].peak:
            caps[name] = integer.max_values[name]
    spikes, at_cap, active = Counter[str](), Counter[str](), Counter[str]()
    for _, outputs in runtime.activity_in_chunks(samples):
        spikes.update({name: int(outputs[name].sum()) for name in graph.firing})
        at_cap.update({name: int((outputs[name] == cap).sum()) for name, cap in caps.items()})
        active.update({name: int(np.count_nonzero(outputs[name])) for name in caps})
    cut = {name: at_cap[name] / max(1, active[name]) for name in caps}
    histogram = histogram_of(samples, graph.steps)
    cut[INPUT] = histogram[integer.input_limit + 1 :].sum() / (histogram[1:].sum() or 1)

    def cut_before(name: str) -> float:
        return cut[INPUT] if graph.types[name].is_input else cut.get(name, 0.0)

    saturated, updates = _saturated(runtime, samples), len(samples) * graph.steps
    rates = {name: spikes[name] / updates / math.prod(graph.shapes[name]) for name in graph.firing}
    return rates, {
        layer.name: max(
            saturated[layer.name], cut.get(layer.name, 0.0), *map(cut_before, layer.inputs)
        )
        for layer in graph.layers
    }


def _saturated(runtime: IntegerRuntime, samples: np.ndarray) -> dict[str, float]:
    """Measure the share of each layer's potentials that end a step at the limit of their range."""
    state, steps = runtime.initial_state(len(samples)), runtime.steps
    shares = dict.fromkeys((layer.name for layer in runtime.graph.layers), 0.0)
    for step in range(steps):
        _, state = runtime.step(steps_between(samples, steps, step, step + 1)[:, 0], state)
        for name, neuron in runtime.graph.neurons.items():
            is_held = np.abs(state[name][:, 0]) >= max_state_of(neuron)
            shares[name] += float(is_held.mean()) / steps
    return shares


def _short(value: float | None) -> float | None:
    """Round to four significant digits."""
    return None if value is None else float(f"{value:.4g}")
