"""Quantization: a lowered graph to integers, at the largest scales that a number format allows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import ExportError
from ..graph import Conv, Graph, Layer, Pool, Readout
from ..integer import MAX_ACTIVATION, MAX_WIDE_SUM
from ..support import check_nodes, refused_by_integer
from .network import Quantization
from .options import Calibration, NumberFormat, QuantizationOptions

__all__ = ["Calibration", "NumberFormat", "Quantization", "QuantizationOptions", "quantize"]

_SHIFTS = range(5)  # the right shifts of the input that are tried, in bits
_SHIFTS_WITH_DATA = range(7)
# Later input may be brighter than any sample, so the highest input limit is chosen whose noise is
# at most this factor times the least noise, plus this share of the signal's power.
_NOISE_FOR_HEADROOM = 1.5, 2e-4
_SAFE_ERROR = 0.05  # the largest relative error of a layer's weights without calibration samples
_GIVE_DATA = "Give --data, so that quantization is calibrated and checked on real samples."


def quantize(
    graph: Graph,
    formats: Sequence[NumberFormat],
    options: QuantizationOptions,
    calibration: Calibration | None = None,
) -> Quantization:
    """Quantize to the first of `formats` that can hold the graph, or raise ExportError."""
    check_nodes(graph, refused_by_integer)
    *narrower, widest = formats
    for number_format in narrower:
        with suppress(ExportError):
            return _quantize_to(number_format, graph, options, calibration or Calibration())
    return _quantize_to(widest, graph, options, calibration or Calibration())


def _quantize_to(
    number_format: NumberFormat,
    graph: Graph,
    options: QuantizationOptions,
    calibration: Calibration,
) -> Quantization:
    start = partial(Quantization, graph, number_format, options.bits)
    if options.worst_case:
        return _checked_without_samples(start(options.input or (MAX_ACTIVATION, 0), Calibration()))
    limits = _input_limits(graph, number_format, calibration.histogram)
    chosen = options.input or _input_range(start, limits, replace(calibration, moments={}))
    quantization = start(chosen, calibration)
    quantization.graph  # noqa: B018  # computing the graph raises what doesn't fit
    return quantization


def _checked_without_samples(quantization: Quantization) -> Quantization:
    try:
        quantization.graph  # noqa: B018
    except ExportError as error:
        raise ExportError(f"{error} It has headroom for any input. {_GIVE_DATA}") from None
    for name, layer in quantization.layers.items():
        if layer.weight_error > _SAFE_ERROR:
            raise ExportError(
                f"With headroom for any input, quantization by {quantization.format.by} "
                f"changes the weights of layer {name} by {layer.weight_error:.0%}. {_GIVE_DATA}"
            )
    return quantization


def _input_range(
    start: Callable[..., Quantization], limits: list[int], calibration: Calibration
) -> tuple[int, int]:
    """Choose the input's limit and shift. Fewer input bits leave more for the first weights."""
    shifts = _SHIFTS if calibration.histogram is None else _SHIFTS_WITH_DATA

    by_limit = {
        limit: min(
            (start((limit, s), calibration).input_noise(), s) for s in shifts if 1 << s <= limit
        )
        for limit in limits
    }
    factor, share = _NOISE_FOR_HEADROOM
    bearable = factor * min(by_limit.values())[0] + share
    limit = max(limit for limit, (noise, _) in by_limit.items() if noise <= bearable)
    return limit, by_limit[limit][1]


def _input_limits(
    graph: Graph, number_format: NumberFormat, histogram: np.ndarray | None
) -> list[int]:
    """The limits worth trying. Rare high counts are clipped, since headroom costs precision."""
    pooled = dense = read_out = False
    for node in graph.nodes:
        if isinstance(node, Layer):
            convs = (s for s in node.synapses if isinstance(s, Conv))
            on_input = [conv for conv in convs if graph.types[conv.source].is_input]
            read_out |= bool(on_input) and isinstance(node.neuron, Readout)
            dense |= any(conv.covers(graph.shapes[conv.source]) for conv in on_input)
        elif isinstance(node, Pool) and node.kind != "max":
            pooled |= graph.types[node.name].is_input
    # Pools and dense layers sum hundreds of inputs, so a high limit would force coarse weights, or
    # a shift that erases sparse events.
    usual = int(np.clip(32 * graph.input_rms, 7 if pooled or dense else 31, MAX_ACTIVATION))
    if number_format.max_sum == MAX_WIDE_SUM and not (pooled or read_out):  # any count fits
        usual = MAX_ACTIVATION
    if histogram is None:
        return [usual]
    largest = max(1, int(np.flatnonzero(histogram)[-1]))
    multiples = {max(1, min(MAX_ACTIVATION, int(largest * share))) for share in (2, 1, 0.5, 0.25)}
    return sorted({max(usual, largest), *multiples})
