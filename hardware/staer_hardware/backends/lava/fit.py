"""Estimates the Loihi cores that the integer network needs, and the energy that it would use."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np

from staer_datasets import Split
from staer_export.backends.lava.passes import depths, fold_pooling
from staer_export.backends.lava.support import refused_by_lava
from staer_export.graph import (
    INPUT,
    Conv,
    Delay,
    IntegerAdaptiveLif,
    IntegerLif,
    IntegerReadout,
    Layer,
    Node,
    Residual,
    Shape,
    Skip,
)
from staer_export.integer import IntegerGraph, neuron_of
from staer_export.passes.weights import as_conv
from staer_export.support import by_cause

from ...activity import HEAD, Activity, connections, head_synapses, measure
from ...target import Fit

SOURCE = (
    "The chips' figures are from secondary sources that quote Davies et al. 2018 and Intel's "
    "Loihi 2 brief. Cores are an estimate with shared convolution weights. The energy is for one "
    "sample, from Loihi 1's pre-silicon figures. No chip was used."
)


@dataclass(frozen=True)
class Energy:
    """The energy of each operation in picojoules, from Intel's pre-silicon simulation."""

    synaptic_operation: float
    active_update: float
    idle_update: float


@dataclass(frozen=True)
class Chip:
    cores: int
    neurons_per_core: int
    bytes_per_core: int
    bytes_per_neuron: int  # taken from the core's memory, which synapses share
    axons_per_core: int | None
    graded_spikes: bool


CHIPS = {
    "loihi1": Chip(128, 1024, 128 << 10, 0, 4096, graded_spikes=False),
    # A neuron's current and potential are 24 bits each, and its bias 16.
    "loihi2": Chip(128, 8192, 192 << 10, 8, None, graded_spikes=True),
}
# No energy figures are published for Loihi 2, so these are used for both chips.
LOIHI1_ENERGY = Energy(23.6, 81.0, 52.0)


@dataclass(frozen=True)
class LayerFit:
    name: str
    neurons: int
    synapses: int
    memory_bytes: int
    cores: int | None  # None where not even one neuron fits a core
    note: str = ""


def fit_on_loihi(graph: IntegerGraph, chip_name: str, split: Split | None = None) -> Fit:
    chip, (graph, problems) = CHIPS[chip_name], _without_pools(graph)
    graded, layers, on_host = _graded(graph), [], set()
    for name, convs in _populations(graph):
        reads = [(conv, graph.shapes[conv.source]) for conv in convs]
        shape = convs[0].output_shape(reads[0][1])
        if chip.graded_spikes or graded.isdisjoint(conv.source for conv in convs):
            layers.append(_place(name, shape, reads, chip))
        else:
            on_host.add(name)
            note = "on the host: this chip has no graded spikes"
            layers.append(LayerFit(name, math.prod(shape), 0, 0, 0, note))

    cores = sum(layer.cores or 0 for layer in layers)
    problems += [
        f"{layer.name}: {layer.note}"
        if layer.cores is None
        else f"{layer.name}: needs {layer.cores} cores, and a chip has {chip.cores}"
        for layer in layers
        if layer.cores is None or layer.cores > chip.cores
    ]
    if cores > chip.cores:
        problems.append(f"the network needs {cores} cores, and a chip has {chip.cores}")
    activity = None if split is None else measure(graph, split)
    energy = None if activity is None else _energy_uj(graph, activity, on_host)
    totals = {"cores": cores, "chips": math.ceil(cores / chip.cores)}
    measured = {"activity": activity, "estimated_energy_uj": energy}
    return Fit(chip_name, not problems, problems, totals | measured, layers, SOURCE)


def _without_pools(graph: IntegerGraph) -> tuple[IntegerGraph, list[str]]:
    """Fold the pools into weights if possible. Return the graph, and what no chip can hold."""
    reasons = {node.name: refused_by_lava(_as_on_lava(node), graph) for node in graph.nodes}
    problems = by_cause((name, why.removesuffix(".")) for name, why in reasons.items() if why)
    if graph.residuals or any(reasons[n.name] for n in graph.nodes if not isinstance(n, Layer)):
        return graph, problems
    try:
        return fold_pooling(graph), problems
    except ValueError as error:
        return graph, [*problems, str(error).removesuffix(".")]


def _as_on_lava(node: Node) -> Node:
    """Give a stand-in for readouts and subtracting IF neurons, which Loihi has and Lava lacks."""
    if not isinstance(node, Layer) or isinstance(node.neuron, Residual):
        return node
    neuron = neuron_of(node)
    if isinstance(neuron, IntegerAdaptiveLif):
        return node
    if isinstance(neuron, IntegerReadout):
        return replace(node, neuron=IntegerLif(neuron.leak, 1, "hard", neuron.current_leak))
    return node if np.any(neuron.leak) else replace(node, neuron=replace(neuron, reset="hard"))


def _graded(graph: IntegerGraph) -> set[str]:
    """The nodes that output more than spikes. A residual path is reported as a problem instead."""
    return {n for n, value in graph.types.items() if n == INPUT or value.peak > 1} - graph.residuals


def _populations(graph: IntegerGraph) -> Iterator[tuple[str, list[Conv]]]:
    """Yield each population's name and synapses: the layers, their relays, and the head."""
    depth_of = depths(graph)
    for layer in graph.layers:
        suffixes = ("" if number == 1 else f" {number}" for number in count(1))
        for source in layer.inputs:
            if isinstance(graph.by_name.get(source), Delay) or source in graph.residuals:
                continue
            # Relay neurons delay a shortcut until the branch that it bypasses has caught up.
            for _ in range(depth_of[layer.name] - 1 - depth_of[source]):
                relay = as_conv(Skip(source), graph.shapes[source])
                yield f"{layer.name} relay{next(suffixes)}", [relay]
        yield layer.name, [as_conv(each, graph.shapes[each.source]) for each in layer.synapses]
    if head := head_synapses(graph):
        yield HEAD, [head]


def _axons(conv: Conv, source: Shape, block: tuple[int, ...]) -> int:
    """Count the inputs that a `block` of neurons, (channels, rows, columns), reads."""
    size, stride, _ = conv.window
    spans = (
        min(side, (neurons - 1) * min(step, taps) + taps)
        for neurons, side, taps, step in zip(block[1:], source[1:], size, stride, strict=True)
    )
    groups = math.ceil(block[0] * conv.groups / len(conv.weight))
    return groups * conv.weight.shape[1] * math.prod(spans)


def _place(name: str, shape: Shape, reads: list[tuple[Conv, Shape]], chip: Chip) -> LayerFit:
    """Find the fewest cores. Each holds an equal block of neurons, and a byte for each weight."""
    weights, neurons = sum(conv.weight[0].size for conv, _ in reads), math.prod(shape)
    synapses = sum(connections(*each) for each in reads)

    def exceeded(block: tuple[int, ...]) -> str | None:
        axons = sum(_axons(*each, block) for each in reads)
        size = block[0] * weights + math.prod(block) * chip.bytes_per_neuron
        if math.prod(block) > chip.neurons_per_core:
            return "too many neurons"
        if chip.axons_per_core and axons > chip.axons_per_core:
            return f"a neuron reads {axons} axons, and a core takes {chip.axons_per_core}"
        if size > chip.bytes_per_core:
            return f"a neuron needs {size} bytes, and a core has {chip.bytes_per_core}"
        return None

    if problem := exceeded((1, 1, 1)):
        return LayerFit(name, neurons, synapses, shape[0] * weights, None, problem)
    sides = [{math.ceil(side / parts) for parts in range(1, side + 1)} for side in shape]
    by_cores = sorted(
        (math.prod(math.ceil(a / b) for a, b in zip(shape, block, strict=True)), block)
        for block in product(*sides)
    )
    cores, channels = next((cores, block[0]) for cores, block in by_cores if not exceeded(block))
    memory = cores * channels * weights + neurons * chip.bytes_per_neuron
    return LayerFit(name, neurons, synapses, memory, cores)


def _energy_uj(graph: IntegerGraph, activity: Activity, on_host: set[str]) -> float:
    """Estimate a sample's energy in µJ on the chip, without relays, routing or static power."""
    operations = sum(each for name, each in activity.operations.items() if name not in on_host)
    operations += activity.shortcut_additions + activity.mask_operations
    total = operations * LOIHI1_ENERGY.synaptic_operation
    for name in graph.neurons:
        if name not in on_host | graph.residuals:
            # A readout never fires, and several spikes in a step are one update.
            rate = min(1, activity.firing_rates.get(name, 0))
            each = rate * LOIHI1_ENERGY.active_update + (1 - rate) * LOIHI1_ENERGY.idle_update
            total += each * math.prod(graph.shapes[name]) * graph.steps
    return total / 1e6
