"""Quantization that is calibrated on real samples, and what it cost in each layer."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from staer_export.backends import number_formats
from staer_export.graph import Graph, IntegerLif, Layer, Lif, Node
from staer_export.graph.graph import needed_by
from staer_export.integer import MAX_BIAS, MAX_WIDE_SUM, IntegerGraph, IntegerHead
from staer_export.quantize import Quantization, QuantizationOptions, quantize
from staer_export.quantize.headroom import by_channel
from staer_export.quantize.options import NumberFormat

from ..backends.integer.runtime import IntegerRuntime
from ..runtime import Runtime
from .costs import quantization_report
from .observing import input_statistics, observe

# At most so many samples, and so many updates of a neuron in all of them.
_TO_TUNE = 256, 1 << 27
_TO_MEASURE = 8, 1 << 24
_SPIKE_MARGIN = 2


@dataclass(frozen=True, eq=False)
class Quantized:
    graph: IntegerGraph
    costs: list[dict[str, Any]]  # a row for each layer


def quantize_on_samples(
    graph: Graph, options: QuantizationOptions, samples: np.ndarray | None, reference: Runtime
) -> Quantized:
    """`reference` runs `graph` in floats. Without samples, there is headroom for the worst case.

    It raises ExportError where the graph has no integer form, or without samples no safe one.
    """
    if samples is None:
        rounding = quantize(
            graph, number_formats(graph, options), replace(options, worst_case=True)
        )
        return Quantized(rounding.graph, quantization_report(rounding, graph))
    rounding = _tuned(graph, options, samples[spread(len(samples), graph, *_TO_TUNE)])
    few = samples[spread(len(samples), graph, *_TO_MEASURE)]
    spikes = reference.run(few, spikes=True).spikes
    integer = with_corrected_biases(rounding.graph, few, spikes)
    return Quantized(integer, quantization_report(rounding, graph, (integer, few, spikes)))


def _tuned(graph: Graph, options: QuantizationOptions, samples: np.ndarray) -> Quantization:
    seen = input_statistics(samples, graph.steps)
    assert seen.background is not None
    # A file that states its input's range has biases that were made for that range.
    background = seen.background * (options.input is None)
    seen = replace(seen, background=background)
    # The finest integer network stands in for the floats: it is faster, and shows its pools.
    finest = quantize(graph, [NumberFormat()], QuantizationOptions(), seen)
    moments, most_spikes = observe(finest, graph, samples, background)

    def with_fewer_spikes(node: Node, _: object) -> Node:
        if not (isinstance(node, Layer) and isinstance(node.neuron, Lif)):
            return node
        most = min(node.neuron.max_spikes, _SPIKE_MARGIN * max(1, most_spikes[node.name]))
        return replace(node, neuron=replace(node.neuron, max_spikes=most))

    # With narrow sums, headroom for bursts that never come would cost precision.
    if number_formats(graph, options)[0].max_sum < MAX_WIDE_SUM:
        graph = graph.rewritten(with_fewer_spikes)
    return quantize(graph, number_formats(graph, options), options, replace(seen, moments=moments))


def spread(total: int, graph: Graph, most: int, updates: int) -> np.ndarray:
    """Evenly spaced positions among `total` samples: at `most` so many, and so many `updates`."""
    each = graph.steps * sum(map(math.prod, graph.shapes.values()))
    count = min(total, most, max(2, updates // each))
    return np.arange(count) * total // count


# In 256ths of the threshold, or in whole units if those are larger. Of equals, the first is taken.
_NUDGES = np.array([0, -1, 1, -2, 2, -4, 4])
_MUCH_RATE = 0.15  # of a channel's spikes in floats
_FEW = 50  # spikes more or fewer may be chance
_AXES = 0, 1, 3, 4  # all but the channel's


def with_corrected_biases(
    graph: IntegerGraph, samples: np.ndarray, wanted: dict[str, np.ndarray]
) -> IntegerGraph:
    """`wanted` holds each layer's spikes in floats. Layers are corrected from the first on."""
    sent = _spikes(graph, samples)
    for layer in graph.layers:
        # Some targets take a layer only while it has no bias.
        if layer.name not in wanted or not layer.bias.any():
            continue
        expected, found = (each[layer.name].sum(_AXES, np.int64) for each in (wanted, sent))
        is_off = np.abs(found - expected) > np.maximum(_MUCH_RATE * expected, _FEW)
        if not is_off.any():
            continue
        assert isinstance(layer.neuron, IntegerLif)
        threshold = by_channel(layer.neuron.threshold, len(is_off)).min(axis=1).astype(int)
        unit = is_off * np.maximum(1, threshold // 256)
        tries = (_nudged(graph, layer, nudge * unit) for nudge in _NUDGES)
        answers = (_spikes(_ending_at(each, layer.name), samples)[layer.name] for each in tries)
        misses = [np.count_nonzero(each != wanted[layer.name], _AXES) for each in answers]
        graph = _nudged(graph, layer, _NUDGES[np.argmin(misses, axis=0)] * unit)
        sent = _spikes(graph, samples)
    return graph


def _spikes(graph: IntegerGraph, samples: np.ndarray) -> dict[str, np.ndarray]:
    return IntegerRuntime(graph, threads=1).run(samples, spikes=True).spikes


def _nudged(graph: IntegerGraph, layer: Layer, nudges: np.ndarray) -> IntegerGraph:
    bias = (layer.bias + nudges).clip(-MAX_BIAS, MAX_BIAS).astype(layer.bias.dtype)
    return graph.rewritten(lambda node, _: replace(layer, bias=bias) if node is layer else node)


def _ending_at(graph: IntegerGraph, name: str) -> IntegerGraph:
    if graph.delays:  # a cycle may bring later layers' spikes back
        return graph
    head = IntegerHead(np.zeros((1, graph.shapes[name][0]), np.int16), 1.0)
    return replace(graph, nodes=needed_by(name, graph.by_name), head=head)
