"""Quantizes a network with calibration on real samples, and then corrects its biases."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from staer_export.backends import number_formats
from staer_export.graph import Graph, IntegerAdaptiveLif, IntegerLif, Layer, Lif, Node
from staer_export.graph.graph import needed_by
from staer_export.graph.neurons import FACTOR_BITS
from staer_export.integer import MAX_WIDE_SUM, IntegerGraph, IntegerHead, max_bias_of
from staer_export.quantize import Quantization, QuantizationOptions, quantize
from staer_export.quantize.headroom import by_channel
from staer_export.quantize.options import NumberFormat

from ..backends.integer.runtime import IntegerRuntime
from ..runtime import Runtime
from .report import quantization_report
from .statistics import activation_statistics, input_statistics

# Budgets for calibration and for measuring spikes: the most samples, and neuron updates in all.
_TO_CALIBRATE = 256, 1 << 27
_TO_MEASURE = 8, 1 << 24
_SPIKE_MARGIN = 2  # spikes per step are capped at this multiple of the most that were observed

# Bias changes to try, in 256ths of the threshold but at least in whole units. The first wins a tie.
_NUDGES = np.array([0, -1, 1, -2, 2, -4, 4])
# A channel is corrected if its spike count is off by more than this share, and this many spikes.
_MAX_RATE_ERROR, _CHANCE_SPIKES = 0.15, 50
_AXES = 0, 1, 3, 4  # all axes of `[N, T, C, H, W]` but the channel's


@dataclass(frozen=True, eq=False)
class Quantized:
    graph: IntegerGraph
    costs: list[dict[str, Any]]  # the rows of `quantization_report`, one for each layer


def quantize_on_samples(
    graph: Graph, options: QuantizationOptions, samples: np.ndarray | None, reference: Runtime
) -> Quantized:
    """Quantize `graph`, which `reference` runs in floats. Without samples, assume the worst case.

    Raise ExportError if the graph has no integer form or, without samples, none that is safe.
    """
    if samples is None:
        worst_case = replace(options, worst_case=True)
        quantization = quantize(graph, number_formats(graph, options), worst_case)
        return Quantized(quantization.graph, quantization_report(quantization, graph))
    quantization = _calibrate(
        graph, options, samples[spaced_indices(len(samples), graph, *_TO_CALIBRATE)]
    )
    few = samples[spaced_indices(len(samples), graph, *_TO_MEASURE)]
    spikes = reference.run(few, spikes=True).spikes
    integer = with_corrected_biases(quantization.graph, few, spikes)
    return Quantized(integer, quantization_report(quantization, graph, (integer, few, spikes)))


def _calibrate(graph: Graph, options: QuantizationOptions, samples: np.ndarray) -> Quantization:
    stats = input_statistics(samples, graph.steps)
    assert stats.background is not None
    # A file that states its input's range has biases that were made for that range.
    background = stats.background * (options.input is None)
    is_signal = stats.is_signal and options.input is None
    stats = replace(stats, background=background, is_signal=is_signal)
    # The finest integer network stands in for the float one: it is faster, and reports its pools.
    finest = quantize(graph, [NumberFormat()], QuantizationOptions(), stats)
    moments, most_spikes = activation_statistics(finest, graph, samples, background)

    def with_fewer_spikes(node: Node, _: object) -> Node:
        if not (isinstance(node, Layer) and isinstance(node.neuron, Lif)):
            return node
        most = min(node.neuron.max_spikes, _SPIKE_MARGIN * max(1, most_spikes[node.name]))
        return replace(node, neuron=replace(node.neuron, max_spikes=most))

    # If the target's sums have few bits, headroom for bursts that never occur costs precision.
    if number_formats(graph, options)[0].max_sum < MAX_WIDE_SUM:
        graph = graph.rewritten(with_fewer_spikes)
    return quantize(graph, number_formats(graph, options), options, replace(stats, moments=moments))


def spaced_indices(total: int, graph: Graph, most: int, updates: int) -> np.ndarray:
    """Pick evenly spaced indices of samples, within a budget of samples and of neuron `updates`."""
    each = graph.steps * sum(map(math.prod, graph.shapes.values()))
    count = min(total, most, max(2, updates // each))
    return np.arange(count) * total // count


def with_corrected_biases(
    graph: IntegerGraph, samples: np.ndarray, wanted: dict[str, np.ndarray]
) -> IntegerGraph:
    """Adjust the biases, first layer first, so that the spikes match the float ones in `wanted`."""
    spikes = _spikes(graph, samples)
    for layer in graph.layers:
        # Some targets support a layer only if it has no bias, so a zero bias must stay zero.
        if layer.name not in wanted or not layer.bias.any():
            continue
        expected, found = (each[layer.name].sum(_AXES, np.int64) for each in (wanted, spikes))
        is_off = np.abs(found - expected) > np.maximum(_MAX_RATE_ERROR * expected, _CHANCE_SPIKES)
        if not is_off.any():
            continue
        assert isinstance(layer.neuron, IntegerLif | IntegerAdaptiveLif)
        threshold = by_channel(layer.neuron.threshold, len(is_off)).min(axis=1).astype(int)
        if isinstance(layer.neuron, IntegerAdaptiveLif):  # the steady input that reaches it
            decay = by_channel(layer.neuron.decay, len(is_off)).max(axis=1) / 2**FACTOR_BITS
            threshold = (threshold * (1 - decay)).astype(int)
        unit = is_off * np.maximum(1, threshold // 256)
        tries = (_nudged(graph, layer, nudge * unit) for nudge in _NUDGES)
        answers = (_spikes(_ending_at(each, layer.name), samples)[layer.name] for each in tries)
        misses = [np.count_nonzero(each != wanted[layer.name], _AXES) for each in answers]
        graph = _nudged(graph, layer, _NUDGES[np.argmin(misses, axis=0)] * unit)
        spikes = _spikes(graph, samples)
    return graph


def _spikes(graph: IntegerGraph, samples: np.ndarray) -> dict[str, np.ndarray]:
    return IntegerRuntime(graph, threads=1).run(samples, spikes=True).spikes


def _nudged(graph: IntegerGraph, layer: Layer, nudges: np.ndarray) -> IntegerGraph:
    most = max_bias_of(layer.neuron)
    bias = (layer.bias + nudges).clip(-most, most).astype(layer.bias.dtype)
    return graph.rewritten(lambda node, _: replace(layer, bias=bias) if node is layer else node)


def _ending_at(graph: IntegerGraph, name: str) -> IntegerGraph:
    """Cut the graph off after the node `name`, so that later layers needn't be run."""
    if graph.delays:  # a cycle may bring later layers' spikes back
        return graph
    head = IntegerHead(np.zeros((1, graph.shapes[name][0]), np.int16), 1.0)
    return replace(graph, nodes=needed_by(name, graph.by_name), head=head)
