"""One step of a lowered graph, and its head, as ONNX operators."""

from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...errors import ExportError
from ...graph import (
    INPUT,
    AdaptiveLif,
    Add,
    AlignedHead,
    Constant,
    Conv,
    Delay,
    Flatten,
    Graph,
    Head,
    Layer,
    Lif,
    Neuron,
    Node,
    Norm,
    Pad,
    Pool,
    Product,
    Readout,
    Relu,
    Residual,
    Scale,
    Skip,
    Standardise,
)
from ...graph.base import pair
from ...graph.graph import ADAPTATION, CURRENT
from ...graph.routing import Concat
from ...passes.lowering import as_scale
from ...support import unknown_node

OPSET = 17
IR_VERSION = 8

Ports = dict[str, tuple[int | str, ...]]


class OnnxBuilder:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def op(self, kind: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        name = name or f"{kind}_{len(self._nodes)}"
        self.ops(kind, list(inputs), [name], **attributes)
        return name

    def ops(self, kind: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        """An operator with any number of outputs."""
        self._nodes.append(helper.make_node(kind, inputs, outputs, **attributes))

    def constant(self, name: str, value: Any, dtype: Any = np.float32) -> str:
        """Stored once, however many steps use it."""
        if name not in self._constants:
            self._constants[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def scalar(self, value: float) -> str:
        return self.constant(f"float_{float(value)!r}", value)

    def of_node(self, node: str, role: str, value: Any, dtype: Any = np.float32) -> str:
        """Store a node's constant. The name is unique, since no role contains a dot."""
        if np.ndim(value) == 0:
            return self.scalar(value)
        return self.constant(f"node.{node}.{role}", value, dtype)

    def graph(self, name: str, inputs: Ports, outputs: Ports) -> onnx.GraphProto:
        def declare(ports: Ports) -> list[onnx.ValueInfoProto]:
            return [
                helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, shape)
                for port, shape in ports.items()
            ]

        return helper.make_graph(
            self._nodes, name, declare(inputs), declare(outputs), list(self._constants.values())
        )


def model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="staer-neuro",
    )


State = dict[str, str]  # by state key, the ONNX value; missing neurons are at rest


class Step:
    """Adds one step's operators to `build`, and collects the state for the next step."""

    def __init__(
        self, build: OnnxBuilder, graph: Graph, number: int, state: State, is_last: bool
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
        for delay in () if self._is_last else graph.delays:
            self.next_state[delay.name] = self._shifted(delay)
        latents = op("Flatten", op("GlobalAveragePool", self._values[graph.output]))
        return head_logits(self._build, graph.head, latents)

    def _node(self, node: Node) -> str:
        build = self._build
        if isinstance(node, Delay):
            oldest = build.constant("oldest", 0, np.int64)
            return build.op("Gather", self._state[node.name], oldest, axis=1)
        x = self._values[node.inputs[0]]
        match node:
            case Layer():
                return self._neurons(node.name, node.neuron, self._current(node))
            case Conv():
                return self._conv(node, node.name, "weight", self._bias(node.name, node.bias))
            case Pool():
                return self._pool(node, x)
            case Flatten():
                return self._vector(build.op("Flatten", x))
            case Add():
                return self._sum([self._values[term] for term in node.terms])
            case Concat():
                return build.op("Concat", *(self._values[part] for part in node.parts), axis=1)
            case Product():
                return build.op("Mul", x, self._values[node.mask])
            case Pad():
                pads = build.of_node(node.name, "pads", (0, 0, *pair(node.padding)) * 2, np.int64)
                return build.op("Pad", x, pads)
            case Norm() | Standardise() | Scale():
                scale = as_scale(node)
                scaled = self._times(x, scale.gain, node.name, "gain")
                return build.op("Add", scaled, build.of_node(node.name, "shift", scale.shift))
        raise ExportError(f"Node {node.name} {unknown_node(node, 'ONNX')}.")

    def _current(self, layer: Layer) -> str:
        build, terms = self._build, []
        bias = self._bias(layer.name, layer.bias)  # the first convolution adds it
        for index, synapses in enumerate(layer.synapses):
            if isinstance(synapses, Skip):
                terms.append(self._times(self._values[synapses.source], synapses.gain))
            else:
                terms.append(self._conv(synapses, layer.name, f"weight{index or ''}", bias))
                bias = []
        if bias:
            terms.append(build.op("Reshape", *bias, self._column()))
        return self._sum(terms)

    def _neurons(self, name: str, neuron: Neuron, current: str) -> str:
        if isinstance(neuron, Residual):
            return current
        if isinstance(neuron, Relu):
            return self._build.op("Relu", current)
        if isinstance(neuron, AdaptiveLif):
            return self._adaptive(name, neuron, current)
        assert isinstance(neuron, Lif | Readout), "ONNX takes the float graph"

        def integrated(key: str, value: str, decay: Constant, role: str) -> str:
            if key in self._state:
                kept = self._times(self._state[key], decay, name, role)
                value = self._build.op("Add", value, kept)
            self.next_state[key] = value
            return value

        if neuron.keeps_current:
            current = integrated(name + CURRENT, current, neuron.current_decay, "current_decay")
        potential = integrated(name, current, neuron.decay, "decay")
        if isinstance(neuron, Readout):
            return potential
        spikes = self._spikes(name, neuron, potential)
        if not self._is_last:
            self.next_state[name] = self._after_spikes(name, neuron, potential, spikes)
        return spikes

    def _adaptive(self, name: str, neuron: AdaptiveLif, current: str) -> str:
        op, key = self._build.op, name + ADAPTATION

        def towards(state: str, target: str, decay: Constant, role: str) -> str:
            moved = self._times(target, 1 - decay, name, f"{role}_rest")
            if state not in self._state:
                return moved
            return op("Add", self._times(self._state[state], decay, name, role), moved)

        if key in self._state:
            current = op("Sub", current, self._state[key])
        potential = towards(name, current, neuron.decay, "decay")
        firing = Lif(neuron.decay, neuron.threshold, "hard")
        spikes = self._spikes(name, firing, potential)
        if not self._is_last:
            left = self.next_state[name] = self._after_spikes(name, firing, potential, spikes)
            coupled = self._times(left, neuron.coupling, name, "coupling")
            target = op("Add", coupled, self._times(spikes, neuron.jump, name, "jump"))
            self.next_state[key] = towards(key, target, neuron.adaptation_decay, "adaptation_decay")
        return spikes

    def _spikes(self, name: str, lif: Lif, potential: str) -> str:
        build, label = self._build, f"spikes.{name}.{self._number}"
        threshold = build.of_node(name, "threshold", lif.threshold)
        if lif.max_spikes == 1:
            fired = build.op("Greater", potential, threshold)
            return build.op("Cast", fired, to=onnx.TensorProto.FLOAT, name=label)
        count = build.op("Floor", build.op("Div", potential, threshold))
        return build.op("Clip", count, build.scalar(0), build.scalar(lif.max_spikes), name=label)

    def _after_spikes(self, name: str, lif: Lif, potential: str, spikes: str) -> str:
        build, op = self._build, self._build.op
        if lif.reset != "hard":
            left = op("Sub", potential, op("Mul", spikes, build.of_node(name, "drop", lif.drop)))
        else:  # arithmetic is quicker than `Where`
            fired = spikes if lif.max_spikes == 1 else op("Min", spikes, build.scalar(1))
            left = op("Sub", potential, op("Mul", fired, potential))
            if np.any(lif.reset_to):
                left = op("Add", left, self._times(fired, lif.reset_to, name, "reset_to"))
        if lif.floor is None:
            return left
        return op("Max", left, build.of_node(name, "floor", lif.floor))

    def _shifted(self, delay: Delay) -> str:
        """The delay's next state, with the oldest step dropped and the current one appended."""
        build, one = self._build, self._build.constant("time_axis", [1], np.int64)
        newest = build.op("Unsqueeze", self._values[delay.source], one)
        if delay.steps == 1:
            return newest
        end = build.of_node(delay.name, "steps", [delay.steps], np.int64)
        rest = build.op("Slice", self._state[delay.name], one, end, one)
        return build.op("Concat", rest, newest, axis=1)

    def _conv(self, conv: Conv, node: str, role: str, bias: list[str]) -> str:
        build, x = self._build, self._values[conv.source]
        if conv.covers(self._graph.shapes[conv.source]):  # a batch is then one matrix product
            weight = build.of_node(node, role, conv.weight.reshape(len(conv.weight), -1))
            return self._vector(build.op("Gemm", build.op("Flatten", x), weight, *bias, transB=1))
        _, stride, padding = conv.window
        weight = build.of_node(node, role, conv.weight)
        return build.op(
            "Conv", x, weight, *bias, strides=stride, pads=padding * 2, group=conv.groups
        )

    def _pool(self, pool: Pool, x: str) -> str:
        build, (size, stride, padding), area = self._build, pool.window, pool.window.area
        window: dict[str, Any] = {"kernel_shape": size, "strides": stride, "pads": padding * 2}
        if pool.kind == "max":
            return build.op("MaxPool", x, **window)
        if pool.kind == "sum" and area.bit_count() > 1:
            # A mean times an area that is no power of 2 can fall short of the count by rounding.
            channels = self._graph.shapes[pool.name][0]
            ones = build.of_node(pool.name, "weight", np.ones((channels, 1, *size)))
            return build.op("Conv", x, ones, group=channels, **window)
        mean = build.op("AveragePool", x, count_include_pad=1, **window)
        return self._times(mean, area if pool.kind == "sum" else 1)

    def _bias(self, name: str, bias: np.ndarray | None) -> list[str]:
        return [] if bias is None else [self._build.of_node(name, "bias", bias)]

    def _sum(self, terms: list[str]) -> str:
        return reduce(lambda total, term: self._build.op("Add", total, term), terms)

    def _times(self, x: str, factor: Constant, node: str = "", role: str = "") -> str:
        """Multiply `x` by `factor`. An array is stored under the given `node` and `role`."""
        if np.all(factor == 1):
            return x
        return self._build.op("Mul", x, self._build.of_node(node, role, factor))

    def _vector(self, matrix: str) -> str:
        return self._build.op(
            "Unsqueeze", matrix, self._build.constant("map_axes", [2, 3], np.int64)
        )

    def _column(self) -> str:
        return self._build.constant("by_channel", [-1, 1, 1], np.int64)


def head_logits(build: OnnxBuilder, head: Head, latents: str) -> str:
    if isinstance(head, AlignedHead):
        gate = build.op("MatMul", latents, build.constant("head.gate", head.gate[:, None]))
        old = build.op("Sigmoid", build.op("Add", gate, build.scalar(head.gate_bias)))
        move = build.op("Sub", _align(build, head, latents), latents)
        latents = build.op("Add", latents, build.op("Mul", old, move))
    return build.op("MatMul", latents, build.constant("head.weight", head.weight.T))


def _align(build: OnnxBuilder, head: AlignedHead, latents: str) -> str:
    """Gradient descent on the energy, with the gradient written out."""
    first, second = (build.constant(f"head.hidden.{i}", w) for i, w in enumerate(head.hidden))
    biases = [build.constant(f"head.bias.{i}", b) for i, b in enumerate(head.hidden_bias)]
    energy = build.constant("head.energy", head.energy * head.step_size)

    def slopes(x: str) -> str:
        positive = build.op("Greater", x, build.scalar(0))
        return build.op("Where", positive, build.scalar(1), build.scalar(head.leak))

    for _ in range(head.descent_steps):
        inner = build.op("Gemm", latents, first, biases[0], transB=1)
        inner_slopes = slopes(inner)
        outer = build.op("Gemm", build.op("Mul", inner, inner_slopes), second, biases[1], transB=1)
        back = build.op("MatMul", build.op("Mul", slopes(outer), energy), second)
        move = build.op("MatMul", build.op("Mul", back, inner_slopes), first)
        latents = build.op("Sub", latents, move)
    return latents
