"""One step of a lowered graph in ONNX's operators."""

from functools import reduce

import numpy as np
import onnx

from ..graph import (
    INPUT,
    Add,
    Conv,
    Flatten,
    Graph,
    Layer,
    Lif,
    Neuron,
    Node,
    Norm,
    Pad,
    Pool,
    Readout,
    Skip,
    Standardise,
)
from ..graph.base import pair
from ..graph.graph import CURRENT
from .onnx_builder import Builder
from .onnx_heads import head_logits

State = dict[str, str]  # what is missing is at rest


class Step:
    def __init__(
        self, build: Builder, graph: Graph, number: int, state: State, is_last: bool
    ) -> None:
        self.next_state: State = {}
        self._build, self._graph, self._number = build, graph, number
        self._state, self._is_last = state, is_last
        self._values: dict[str, str] = {}

    def logits(self, frame: str) -> str:
        op, graph = self._build.op, self._graph
        self._values[INPUT] = frame
        for node in graph.nodes:
            self._values[node.name] = self._node(node)
        latents = op("Flatten", op("GlobalAveragePool", self._values[graph.output]))
        return head_logits(self._build, graph.head, latents)

    def _node(self, node: Node) -> str:
        build, x = self._build, self._values[node.inputs[0]]
        match node:
            case Layer():
                return self._neurons(node.name, node.neuron, self._current(node))
            case Conv():
                return self._conv(node, f"{node.name}.weight", self._bias(node.name, node.bias))
            case Pool():
                return self._pool(node, x)
            case Flatten():
                return self._vector(build.op("Flatten", x))
            case Add():
                return self._sum([self._values[term] for term in node.terms])
            case Pad():
                pads = build.constant(
                    f"{node.name}.pads", (0, 0, *pair(node.padding)) * 2, np.int64
                )
                return build.op("Pad", x, pads)
            case Norm():
                return self._affine(node.name, x, *node.as_affine())
            case Standardise():
                return self._affine(node.name, x, 1 / node.std, -node.mean / node.std)
        raise ValueError(f"node {node.name} has not been lowered")

    def _current(self, layer: Layer) -> str:
        build, terms = self._build, []
        bias = self._bias(layer.name, layer.bias)  # the first convolution adds it
        for index, synapses in enumerate(layer.synapses):
            if isinstance(synapses, Skip):
                terms.append(self._times(self._values[synapses.source], synapses.gain))
            else:
                terms.append(self._conv(synapses, f"{layer.name}.weight{index or ''}", bias))
                bias = []
        if bias:
            terms.append(build.op("Reshape", *bias, self._column()))
        return self._sum(terms)

    def _neurons(self, name: str, neuron: Neuron, current: str) -> str:
        build = self._build
        if not isinstance(neuron, Lif | Readout):
            return build.op("Relu", current)
        if neuron.current_decay:
            current = self._integrated(name + CURRENT, neuron.current_decay, current)
        potential = self._integrated(name, neuron.decay, current)
        if isinstance(neuron, Readout):
            return potential
        fired = build.op("Greater", potential, build.scalar(neuron.threshold))
        label = f"spikes.{name}.{self._number}"
        spikes = build.op("Cast", fired, to=onnx.TensorProto.FLOAT, name=label)
        if not self._is_last:
            hard = neuron.reset == "hard"
            drop = potential if hard else build.scalar(neuron.threshold / neuron.decay)
            self.next_state[name] = build.op("Sub", potential, build.op("Mul", spikes, drop))
        return spikes

    def _integrated(self, key: str, decay: float, value: str) -> str:
        if key in self._state:
            value = self._build.op("Add", value, self._times(self._state[key], decay))
        self.next_state[key] = value
        return value

    def _conv(self, conv: Conv, label: str, bias: list[str]) -> str:
        build, x = self._build, self._values[conv.source]
        if conv.covers(self._graph.shapes[conv.source]):  # a batch is then one matrix product
            weight = build.constant(label, conv.weight.reshape(len(conv.weight), -1))
            return self._vector(build.op("Gemm", build.op("Flatten", x), weight, *bias, transB=1))
        _, stride, padding = conv.window
        weight = build.constant(label, conv.weight)
        return build.op(
            "Conv", x, weight, *bias, strides=stride, pads=padding * 2, group=conv.groups
        )

    def _pool(self, pool: Pool, x: str) -> str:
        op, (size, stride, padding) = self._build.op, pool.window
        if pool.kind == "max":
            return op("MaxPool", x, kernel_shape=size, strides=stride, pads=padding * 2)
        mean = op(
            "AveragePool",
            x,
            kernel_shape=size,
            strides=stride,
            pads=padding * 2,
            count_include_pad=1,
        )
        return self._times(mean, pool.window.area if pool.kind == "sum" else 1)

    def _affine(self, name: str, x: str, scale: np.ndarray, shift: np.ndarray) -> str:
        build = self._build
        scaled = build.op("Mul", x, build.constant(f"{name}.scale", scale[:, None, None]))
        return build.op("Add", scaled, build.constant(f"{name}.shift", shift[:, None, None]))

    def _bias(self, name: str, bias: np.ndarray | None) -> list[str]:
        return [] if bias is None else [self._build.constant(f"{name}.bias", bias)]

    def _sum(self, terms: list[str]) -> str:
        return reduce(lambda total, term: self._build.op("Add", total, term), terms)

    def _times(self, x: str, factor: float) -> str:
        return x if factor == 1 else self._build.op("Mul", x, self._build.scalar(factor))

    def _vector(self, matrix: str) -> str:
        return self._build.op(
            "Unsqueeze", matrix, self._build.constant("map_axes", [2, 3], np.int64)
        )

    def _column(self) -> str:
        return self._build.constant("by_channel", [-1, 1, 1], np.int64)
