"""Quantizes a whole graph: the units of the values between its layers, each layer, and the head."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..errors import ExportError
from ..graph import (
    INPUT,
    AlignedHead,
    Graph,
    Layer,
    LinearHead,
    Node,
    Pool,
    Readout,
    Shape,
)
from ..graph.graph import infer_types
from ..integer import (
    FRACTION_BITS,
    MAX_ACTIVATION,
    MAX_STATE,
    MAX_WEIGHT,
    IntegerGraph,
    IntegerHead,
    largest_sum,
    max_values_of,
)
from .headroom import TINY, Headroom, rows_of
from .layers import (
    QuantizedLayer,
    quantize_layer,
    quantize_residual_path,
    scaled,
    sees_background,
    tied_layers,
)
from .options import Calibration, Moments, NumberFormat
from .scales import exact_scale


class Quantization:
    """The quantization of a graph to one number format, at a given input limit and shift."""

    def __init__(
        self,
        graph: Graph,
        number_format: NumberFormat,
        bits: int,
        input_range: tuple[int, int],
        calibration: Calibration,
    ) -> None:
        self.format, self._bits = number_format, bits
        self._graph, self._calibration = graph, calibration
        self._limit, self._shift = input_range
        types = infer_types(graph, int(self._quantize_input(np.array(MAX_ACTIVATION))))
        self._max_values = max_values_of(graph, types)
        self._relaying = {a.name for a, b in pairwise(graph.layers) if b.shortcut}
        self._tied, self._on_residuals = tied_layers(graph), dict[str, QuantizedLayer]()
        self._from_input = {name for name, value in types.items() if value.is_input}
        # By node, the real value that its integer 1 stands for.
        self.units = {n: 2.0 ** (self._shift * t.is_input) / t.divisor for n, t in types.items()}

    def input_noise(self) -> float:
        """The variance that quantization adds to the first layers, as a share of their signal."""
        if max(self._max_values[name] for name in self._from_input) > MAX_ACTIVATION:
            return math.inf
        power = varying = self._graph.input_rms**2
        lost = (4**self._shift - 1) / 12
        if (shares := self._calibration.histogram) is not None:
            values = np.arange(len(shares))
            power, varying = shares @ values**2, self._calibration.contrast**2
            lost = shares @ (values - (self._quantize_input(values) << self._shift)) ** 2
        noise, signal = 0.0, TINY
        for layer in self._graph.layers:
            if self._from_input.isdisjoint(layer.inputs):
                continue
            try:
                quantized = self._layer(layer)
            except ExportError:
                return math.inf
            for synapses, error in zip(layer.synapses, quantized.errors, strict=True):
                if synapses.source in self._from_input:
                    size = varying if sees_background(layer, synapses) else power
                    weights = np.square(rows_of(synapses, len(error))).sum()
                    noise += np.square(error / self.units[synapses.source]).sum() * size
                    noise, signal = noise + weights * lost, signal + weights * size
        return noise / signal

    @cached_property
    def layers(self) -> dict[str, QuantizedLayer]:
        return {layer.name: self._layer(layer) for layer in self._graph.layers}

    @cached_property
    def graph(self) -> IntegerGraph:
        graph = self._graph
        routing = {n.name: self._as_sum(n) for n in graph.nodes if not isinstance(n, Layer)}
        nodes = tuple(routing.get(name) or self.layers[name].layer for name in graph.by_name)
        unit = self.units[graph.output]
        if isinstance(graph.neurons.get(graph.output), Readout):
            unit = 1 / (self.layers[graph.output].scale.item() * 2**FRACTION_BITS)
        settings = self._head(unit), self._limit, self._shift, unit
        try:
            return IntegerGraph(graph.input_shape, graph.steps, nodes, *settings)
        except ValueError as error:
            raise ExportError(
                f"The network has no integer form: {error}. Make it smaller, or deploy on onnx."
            ) from error

    def _quantize_input(self, values: np.ndarray) -> np.ndarray:
        return (np.minimum(values, self._limit) + (1 << self._shift >> 1)) >> self._shift

    def _as_sum(self, node: Node) -> Node:
        """Turn an average pool into a sum. The division is folded into the weights that read it."""
        if self._max_values[node.name] > MAX_ACTIVATION:
            raise ExportError(
                f"Node {node.name} counts up to {self._max_values[node.name]}, and an integer "
                f"layer reads at most {MAX_ACTIVATION}. Pool over fewer positions, "
                "or deploy on onnx."
            )
        return replace(node, kind="sum") if isinstance(node, Pool) and node.kind != "max" else node

    def _layer(self, layer: Layer) -> QuantizedLayer:
        name, bits = layer.name, self._bits
        if name in self._on_residuals:
            return self._on_residuals[name]
        relays = name in self._relaying
        headroom = Headroom(self._max_values, self._graph.steps, self.format, relays)
        if (usual := self._calibration.background) is not None:
            headroom = replace(headroom, background=self._background(usual))
        if tied := self._tied.get(name):
            moments = {each.name: self._moments(each) for each in tied}
            layers = [self._for_units(each) for each in tied]
            self._on_residuals |= quantize_residual_path(layers, bits, headroom, moments)
            return self._on_residuals[name]
        return quantize_layer(self._for_units(layer), bits, headroom, self._moments(layer))

    def _background(self, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The input's usual values in integer units: exact, and as the first layer reads them."""
        exact, shares = usual / self.units[INPUT], self._calibration.histogram
        if shares is None or not self._calibration.is_signal:
            return exact, self._quantize_input(usual)
        # A signal's values round both ways, so only their mean error may go into the bias.
        values = np.arange(len(shares))
        return exact, exact + shares @ (self._quantize_input(values) - values / self.units[INPUT])

    def _for_units(self, layer: Layer) -> Layer:
        synapses = (scaled(each, self.units[each.source]) for each in layer.synapses)
        return replace(layer, synapses=tuple(synapses))

    def _moments(self, layer: Layer) -> Moments:
        seen = zip(self._calibration.moments.get(layer.name, ()), layer.inputs, strict=False)
        return [[block / self.units[source] ** 2 for block in blocks] for blocks, source in seen]

    def _head(self, unit: float) -> IntegerHead | AlignedHead:
        head, output = self._graph.head, self._graph.output
        if isinstance(head, AlignedHead):
            return head
        shape, max_sum = self._graph.shapes[output], self.format.max_head_sum
        return quantize_head(head, shape, self._max_values[output], unit, max_sum)


def quantize_head(
    head: LinearHead, source: Shape, peak: int, unit: float = 1.0, max_sum: float = MAX_STATE
) -> IntegerHead:
    """The head reads integers up to `peak`, each worth `unit`. No class's sum exceeds `max_sum`."""
    channels, height, width = source
    # Rounding may add 1 to each weight, so the sum keeps that much headroom.
    headroom = max_sum / (height * width * peak) - channels
    if headroom <= 0:
        raise ExportError(
            "The head can't be quantized: it sums too many neurons. "
            "Scale the input down, or set `stem_stride`."
        )
    weight = head.weight.astype(np.float64)
    largest = float(np.abs(weight).max())
    scale = min(MAX_WEIGHT / (largest + TINY), headroom / (largest_sum(weight) + TINY))
    scale = exact_scale(weight.ravel(), 2, scale, np.empty(0)) or scale
    even = (2 * np.rint(weight * scale / 2)).astype(np.int16)
    return IntegerHead(even, unit / (scale * height * width))
