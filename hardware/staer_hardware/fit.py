"""How the integer network would lie on a chip's cores."""

import math
from dataclasses import dataclass
from itertools import product

from staer_datasets import Split
from staer_export.graph import INPUT, Conv, Layer, Shape
from staer_export.integer import IntegerGraph, IntegerHead

from .activity import HEAD, Activity, connections, measure
from .chips import CHIPS, LOIHI1_ENERGY, SOURCE, Chip
from .errors import RuntimeFailure


@dataclass(frozen=True)
class LayerFit:
    name: str
    neurons: int
    synapses: int
    memory_bytes: int
    cores: int | None  # None where not even one neuron fits a core
    note: str = ""


@dataclass(frozen=True)
class Fit:
    chip: str
    fits: bool  # on one chip
    cores: int
    chips: int
    problems: list[str]
    layers: list[LayerFit]
    activity: Activity | None
    estimated_energy_uj: float | None  # for one sample, at Loihi 1's figures
    note: str = SOURCE


@dataclass(frozen=True)
class _Reach:
    """What one neuron reads of one source."""

    source: Shape
    size: int
    stride: int
    depthwise: bool = False

    @property
    def weights(self) -> int:
        return self.size**2 * (1 if self.depthwise else self.source[0])

    def axons(self, channels: int, rows: int, columns: int) -> int:
        """For a block of neurons of this shape."""
        spans = (
            min(side, (count - 1) * min(self.stride, self.size) + self.size)
            for count, side in zip((rows, columns), self.source[1:], strict=True)
        )
        return (channels if self.depthwise else self.source[0]) * math.prod(spans)


def fit_on_chip(graph: IntegerGraph, chip_name: str, split: Split | None = None) -> Fit:
    if chip_name not in CHIPS:
        raise RuntimeFailure(f"No such chip: {chip_name}. Choose from {', '.join(CHIPS)}.")
    chip, shapes = CHIPS[chip_name], graph.shapes
    layers = []
    for layer in graph.layers:
        if layer.conv.source == INPUT and not chip.graded_spikes:
            note = "on the host: this chip has no graded spikes"
            layers.append(LayerFit(layer.name, math.prod(shapes[layer.name]), 0, 0, 0, note))
            continue
        if layer.shortcut:  # it waits a step for the branch, in neurons that repeat it
            source = shapes[layer.shortcut.source]
            relay = _Reach(source, 1, 1, depthwise=True)
            layers.append(_place(f"{layer.name} relay", source, [relay], math.prod(source), chip))
        layers.append(_place_layer(layer, shapes, chip))
    if isinstance(graph.head, IntegerHead):
        classes, inputs = len(graph.head.weight), math.prod(shapes[graph.output])
        reach = _Reach((inputs, 1, 1), 1, 1)
        layers.append(_place(HEAD, (classes, 1, 1), [reach], classes * inputs, chip))

    cores = sum(layer.cores or 0 for layer in layers)
    problems = [
        f"{layer.name}: {layer.note}"
        if layer.cores is None
        else f"{layer.name}: needs {layer.cores} cores, and a chip has {chip.cores}"
        for layer in layers
        if layer.cores is None or layer.cores > chip.cores
    ]
    if cores > chip.cores:
        problems.append(f"the network needs {cores} cores, and a chip has {chip.cores}")
    activity = None if split is None else measure(graph, split)
    energy = None if activity is None else _energy_uj(graph, activity, chip)
    chips = math.ceil(cores / chip.cores)
    return Fit(chip_name, not problems, cores, chips, problems, layers, activity, energy)


def _place_layer(layer: Layer, shapes: dict[str, Shape], chip: Chip) -> LayerFit:
    reaches, synapses = [], 0
    for part in layer.synapses:
        source = shapes[part.source]
        if isinstance(part, Conv):
            reaches.append(_Reach(source, part.weight.shape[-1], part.stride))
            synapses += connections(part, source)
        else:
            reaches.append(_Reach(source, 1, 1, depthwise=True))
            synapses += math.prod(source)
    return _place(layer.name, shapes[layer.name], reaches, synapses, chip)


def _place(name: str, shape: Shape, reaches: list[_Reach], synapses: int, chip: Chip) -> LayerFit:
    """The fewest cores, when each takes an equal block and its channels' weights, a byte each."""
    weights, neurons = sum(reach.weights for reach in reaches), math.prod(shape)

    def exceeded(block: tuple[int, ...]) -> str | None:
        axons = sum(reach.axons(*block) for reach in reaches)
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
    cores, channels = min(
        (math.prod(math.ceil(a / b) for a, b in zip(shape, block, strict=True)), block[0])
        for block in product(*sides)
        if not exceeded(block)
    )
    memory = cores * channels * weights + neurons * chip.bytes_per_neuron
    return LayerFit(name, neurons, synapses, memory, cores)


def _energy_uj(graph: IntegerGraph, activity: Activity, chip: Chip) -> float:
    """Synapses and neuron updates on the chip alone: no relays, routing or static power."""
    on_host = () if chip.graded_spikes else (graph.layers[0].name,)
    operations = sum(count for name, count in activity.operations.items() if name not in on_host)
    total = (operations + activity.shortcut_additions) * LOIHI1_ENERGY.synaptic_operation
    for name, rate in activity.firing_rates.items():
        if name not in on_host:
            each = rate * LOIHI1_ENERGY.active_update + (1 - rate) * LOIHI1_ENERGY.idle_update
            total += each * math.prod(graph.shapes[name]) * graph.steps
    return total / 1e6
