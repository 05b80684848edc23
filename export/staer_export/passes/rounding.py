"""A lowered graph to integers, each layer at the largest scale at which all its numbers fit."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from ..errors import ExportError
from ..graph import (
    INPUT,
    AlignedHead,
    Conv,
    Graph,
    IntegerLif,
    IntegerReadout,
    Layer,
    Lif,
    Node,
    Pool,
    Readout,
    Skip,
)
from ..integer import (
    FRACTION_BITS,
    FULL_LEAK,
    MAX_BIAS,
    MAX_INPUT,
    MAX_SENT,
    MAX_STATE,
    MAX_THRESHOLD,
    MAX_WEIGHT,
    IntegerGraph,
    IntegerHead,
    largest_input,
    largest_sum,
    peaks_of,
)
from ..support import check_nodes, refused_by_integer

# In a chain, a shortcut is relayed by neurons that one synapse must lift over the threshold.
_MAX_RELAY_THRESHOLD = MAX_WEIGHT - 2
_MAX_INPUT_SHIFT = 4
_TINY = 1e-30


@dataclass(frozen=True)
class RoundingOptions:
    bits: int = 8  # of a weight, with its sign
    by: Literal["layer", "channel"] | None = None  # what shares a scale


def round_graph(
    graph: Graph | IntegerGraph, options: RoundingOptions | None = None
) -> IntegerGraph:
    if isinstance(graph, IntegerGraph):
        return graph
    check_nodes(graph, refused_by_integer)
    # Counts far above the typical are cut off, or room for them would cost the stem its precision.
    limit = int(np.clip(32 * graph.input_rms, 31, 255))
    # Fewer input bits leave more for the weights: take the trade with the least noise.
    choices = (_Rounding(graph, limit, shift) for shift in range(_MAX_INPUT_SHIFT + 1))
    return min(choices, key=_Rounding.input_noise).graph()


class _Rounding:
    """A graph's rounding, for one way to round its input."""

    def __init__(self, graph: Graph, limit: int, shift: int) -> None:
        self._graph, self._limit, self._shift = graph, limit, shift
        self._peaks = peaks_of(graph.nodes, (limit + (1 << shift >> 1)) >> shift)
        self._relaying = {a.name for a, b in pairwise(graph.layers) if b.shortcut}
        self._units = {INPUT: 2.0**shift}  # what each node's 1 stands for
        self._graded = {INPUT}  # the nodes that pass the input on, with no neurons between
        for node in graph.nodes:
            self._units[node.name] = 1.0
            if not isinstance(node, Layer):
                is_average = isinstance(node, Pool) and node.kind == "average"
                share = node.window.area if isinstance(node, Pool) and is_average else 1
                self._units[node.name] = self._units[node.inputs[0]] / share
                self._graded |= {node.name} if node.inputs[0] in self._graded else set()

    def input_noise(self) -> float:
        """The variance that rounding adds to the layers that read the input."""
        if max(self._peaks[name] for name in self._graded) > MAX_SENT:
            return math.inf
        noise = 0.0
        for layer in self._graph.layers:
            if self._graded.isdisjoint(layer.inputs):
                continue
            try:
                rounded, scale = self._layer(layer)
            except ExportError:
                return math.inf
            for before, after in zip(layer.synapses, rounded.synapses, strict=True):
                if before.source in self._graded:
                    weight = _weight(before)
                    error = _weight(after) / (scale * self._units[before.source]) - weight
                    noise += np.square(error).sum() * self._graph.input_rms**2
                    noise += np.square(weight).sum() * (4**self._shift - 1) / 12
        return noise

    def graph(self) -> IntegerGraph:
        graph, nodes = self._graph, []
        unit = self._units[graph.output]
        for node in graph.nodes:
            if not isinstance(node, Layer):
                nodes.append(self._counting(node))
                continue
            rounded, scale = self._layer(node)
            nodes.append(rounded)
            if isinstance(node.neuron, Readout):
                unit = 1 / (scale * 2**FRACTION_BITS)
        settings = self._head(unit), self._limit, self._shift, unit
        try:
            return IntegerGraph(graph.input_shape, graph.steps, tuple(nodes), *settings)
        except ValueError as error:
            raise ExportError(
                f"The network has no integer form: {error}. Make it smaller, or deploy on onnx."
            ) from error

    def _counting(self, node: Node) -> Node:
        """An average becomes a sum, since what reads it has taken over the division."""
        if self._peaks[node.name] > MAX_SENT:
            raise ExportError(
                f"Node {node.name} counts up to {self._peaks[node.name]}, and an integer layer is "
                f"sent at most {MAX_SENT}. Pool over fewer positions, or deploy on onnx."
            )
        return replace(node, kind="sum") if isinstance(node, Pool) and node.kind != "max" else node

    def _layer(self, layer: Layer) -> tuple[Layer, float]:
        """The layer in integers, and its scale."""
        neuron = layer.neuron
        assert isinstance(neuron, Lif | Readout)
        synapses = tuple(_scaled(s, self._units[s.source]) for s in layer.synapses)
        layer = replace(layer, synapses=synapses)
        room = self._room(layer, neuron)
        tightest = min(room, key=room.__getitem__)
        # The scale is one at which a shortcut's weight, or else the threshold, needs no rounding.
        threshold = neuron.threshold if isinstance(neuron, Lif) else 1e6 / room[tightest]
        unit = next((2 / s.gain for s in synapses if isinstance(s, Skip)), 1 / threshold)
        units = math.floor(room[tightest] / unit + 1e-9) if math.isfinite(sum(room.values())) else 0
        while units > 0 and round(units * unit * threshold) >= 1:
            scale = units * unit
            rounded = Layer(
                layer.name,
                tuple(_rounded(s, scale) for s in synapses),
                np.rint(layer.bias.astype(np.float64) * scale).astype(np.int16),
                _integer_neuron(neuron, scale),
            )
            if min(self._sum_room(rounded, neuron).values()) >= 1:  # rounding up can push one over
                return rounded, scale
            units -= max(1, units // 100)
        raise ExportError(
            f"Layer {layer.name} can't be rounded to Loihi's integers: at a scale that fits its "
            f"{tightest}, its threshold is below 1. Deploy it on onnx, or train it again with a "
            "lower learning rate or a higher threshold."
        )

    def _room(self, layer: Layer, neuron: Lif | Readout) -> dict[str, float]:
        """The largest scale that each of the layer's numbers allows."""
        weight = max(float(np.abs(_weight(s)).max()) for s in layer.synapses)
        room = {
            "weights": MAX_WEIGHT / (weight + _TINY),
            **self._sum_room(layer, neuron),
        }
        if isinstance(neuron, Lif):
            relays = layer.name in self._relaying
            highest = _MAX_RELAY_THRESHOLD if relays else MAX_THRESHOLD[neuron.reset]
            room["threshold"] = highest / neuron.threshold
        return room

    def _sum_room(self, layer: Layer, neuron: Lif | Readout) -> dict[str, float]:
        summed, bias = largest_input(layer, self._peaks), float(np.abs(layer.bias).max())
        # What builds up with no spike to empty it must stay within the state's bits.
        rounded = _integer_neuron(neuron, 1)
        leaks = rounded.current_leak, rounded.leak if isinstance(neuron, Readout) else FULL_LEAK
        steps = range(self._graph.steps)
        growth = math.prod(sum((1 - leak / FULL_LEAK) ** t for t in steps) for leak in leaks)
        return {
            # On Lava, a lasting current gets its bias through synapses.
            "summed input": MAX_INPUT / (summed + bias * bool(neuron.current_decay) + _TINY),
            "bias": MAX_BIAS / (bias + _TINY),
            "state": (MAX_STATE >> FRACTION_BITS) / (growth * (summed + bias) + _TINY),
        }

    def _head(self, unit: float) -> IntegerHead | AlignedHead:
        head, output = self._graph.head, self._graph.output
        if isinstance(head, AlignedHead):
            return head
        channels, height, width = self._graph.shapes[output]
        # Rounding may add 1 to each weight, so that much room is left in the readout's sum.
        room = MAX_STATE / (height * width * self._peaks[output]) - channels
        if room <= 0:
            raise ExportError(
                "The head can't be rounded to Loihi's integers: it sums too many neurons. "
                "Scale the input down, or set `stem_stride`."
            )
        largest = float(np.abs(head.weight).max())
        scale = min(MAX_WEIGHT / (largest + _TINY), room / (largest_sum(head.weight) + _TINY))
        return IntegerHead(_even(head.weight, scale), unit / (scale * height * width))


def _integer_neuron(neuron: Lif | Readout, scale: float) -> IntegerLif | IntegerReadout:
    leak = min(FULL_LEAK - 1, round(FULL_LEAK * (1 - neuron.decay)))
    current_leak = max(1, round(FULL_LEAK * (1 - neuron.current_decay)))
    if isinstance(neuron, Readout):
        return IntegerReadout(leak, current_leak)
    return IntegerLif(leak, round(scale * neuron.threshold), neuron.reset, current_leak)


def _weight(synapses: Conv | Skip) -> np.ndarray:
    return np.asarray(synapses.weight if isinstance(synapses, Conv) else synapses.gain, np.float64)


def _scaled(synapses: Conv | Skip, factor: float) -> Conv | Skip:
    if isinstance(synapses, Skip):
        return replace(synapses, gain=synapses.gain * factor)
    return replace(synapses, weight=_weight(synapses) * factor)


def _rounded(synapses: Conv | Skip, scale: float) -> Conv | Skip:
    weight = _even(_weight(synapses), scale)
    if isinstance(synapses, Skip):
        return replace(synapses, gain=int(weight))
    return replace(synapses, weight=weight)


def _even(weight: np.ndarray, scale: float) -> np.ndarray:
    return (2 * np.rint(weight.astype(np.float64) * scale / 2)).astype(np.int16)
