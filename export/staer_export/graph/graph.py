"""A graph: nodes in the order of computing, and a head that turns the last one into logits.

The head is not a node, because it grows with the classes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .base import Node, require
from .neurons import AdaptiveLif, Lif, Neuron, Neurons, Readout, Relu, Residual, Spiking
from .routing import Delay
from .synapses import Layer
from .types import INPUT, Shape, ValueKind, ValueType


@dataclass(frozen=True)
class LinearHead:
    """The last node's mean over positions, times a matrix, at every step."""

    weight: np.ndarray  # [classes, channels]

    def logits(self, latents: np.ndarray) -> np.ndarray:
        return latents @ self.weight.T


@dataclass(frozen=True)
class AlignedHead:
    """A linear head that first moves the latents of old tasks' samples down a learnt energy.

    The energy is a network of two hidden layers. A logistic gate estimates from the latents alone
    whether a sample is from an old task, and scales the move by that probability.
    """

    weight: np.ndarray  # [classes, channels]
    hidden: tuple[np.ndarray, np.ndarray]  # [units, channels] and [units, units]
    hidden_bias: tuple[np.ndarray, np.ndarray]
    energy: np.ndarray  # [units]
    gate: np.ndarray  # [channels]
    gate_bias: float
    descent_steps: int
    step_size: float
    leak: float

    def align(self, latents: np.ndarray) -> np.ndarray:
        (first, second), leak = self.hidden, np.float32(self.leak)
        for _ in range(self.descent_steps):
            inner = latents @ first.T + self.hidden_bias[0]
            slopes = np.where(inner > 0, 1, leak)
            outer = (inner * slopes) @ second.T + self.hidden_bias[1]
            gradient = ((np.where(outer > 0, 1, leak) * self.energy) @ second * slopes) @ first
            latents = latents - np.float32(self.step_size) * gradient
        return latents

    def logits(self, latents: np.ndarray) -> np.ndarray:
        old = (1 + np.tanh((latents @ self.gate + self.gate_bias) / 2))[..., None] / 2
        return (latents + old * (self.align(latents) - latents)) @ self.weight.T


Head = LinearHead | AlignedHead


CURRENT = ".current"  # appended to a node's name, it is the state key of the synaptic current
ADAPTATION = ".adaptation"  # and this is the key of an adaptive neuron's `w`
MAX_INPUT_VALUE = 255

# Takes a node and the rewritten nodes before it, by name, and returns the node's replacement. It
# may add new nodes to the dict, which then come before the replacement.
Rewrite = Callable[[Node, dict[str, Node]], Node]


@dataclass(frozen=True)
class Topology:
    """The base of float and integer graphs. The input is pixel values or counts, 0 to 255."""

    input_shape: Shape
    steps: int
    nodes: tuple[Node, ...]
    head: Any

    def __post_init__(self) -> None:
        require(self.steps > 0 and min(self.input_shape) > 0 < len(self.nodes), "it is empty")
        channels = self.shapes[self.output][0]
        require(self.head.weight.shape[1:] == (channels,), "the head doesn't match the last node")

    def __deepcopy__(self, _: object) -> Self:
        return self

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        shapes = {INPUT: self.input_shape}
        for node in self.nodes:
            try:
                require(node.name not in shapes, "its name is taken")
                if isinstance(node, Delay):
                    shapes[node.name] = node.shape
                    continue
                require(set(node.inputs) <= set(shapes), "it reads what is not before it")
                shapes[node.name] = node.output_shape(*(shapes[name] for name in node.inputs))
            except ValueError as error:
                raise ValueError(f"node {node.name}: {error}") from None
        for delay in self.delays:
            holds = shapes.get(delay.source) == delay.shape
            require(holds, f"node {delay.name}: it reads no node of shape {delay.shape}")
        return shapes

    @cached_property
    def types(self) -> dict[str, ValueType]:
        return infer_types(self, MAX_INPUT_VALUE)

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @property
    def output(self) -> str:
        """The node that the head reads."""
        return self.nodes[-1].name

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Layer))

    @property
    def delays(self) -> tuple[Delay, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Delay))

    @cached_property
    def stretches(self) -> list[tuple[Node, ...]]:
        """The nodes in order, in groups: each cycle is one group, and any other node is alone.

        A group can run all its steps before the next group begins. Within a cycle, from a delay to
        the later node that it reads, every node must finish a step before the next step starts.
        """
        places = {node.name: place for place, node in enumerate(self.nodes)}
        stretches, start, end = [], 0, 0
        for place, node in enumerate(self.nodes):
            end = max(end, place, *(places.get(name, 0) for name in node.inputs))
            if place == end:
                stretches.append(self.nodes[start : end + 1])
                start = end + 1
        return stretches

    @property
    def neurons(self) -> dict[str, Neuron]:
        return {node.name: node.neuron for node in self.nodes if isinstance(node, Layer | Neurons)}

    @property
    def firing(self) -> list[str]:
        """The nodes whose spikes a runtime reports."""
        return [name for name, neuron in self.neurons.items() if isinstance(neuron, Spiking)]

    @cached_property
    def residuals(self) -> set[str]:
        return {name for name, neuron in self.neurons.items() if isinstance(neuron, Residual)}

    @property
    def spiking(self) -> bool:
        return not any(isinstance(neuron, Relu) for neuron in self.neurons.values())

    def readers(self, name: str) -> list[Node]:
        return [node for node in self.nodes for source in node.inputs if source == name]

    def unused_name(self, name: str) -> str:
        while name in self.shapes:
            name += "_"
        return name

    def rewritten(self, rewrite: Rewrite) -> Self:
        """Replace each node in turn, and drop the nodes that the output no longer needs."""
        nodes: dict[str, Node] = {}
        for node in self.nodes:
            nodes[node.name] = rewrite(node, nodes)
        return replace(self, nodes=needed_by(self.output, nodes))


def infer_types(graph: Topology, input_peak: int) -> dict[str, ValueType]:
    """The type of the input and of every node, for input values from 0 to `input_peak`."""

    def propagate(delayed: dict[str, ValueType]) -> dict[str, ValueType]:
        types = {INPUT: ValueType.of_input(graph.input_shape, input_peak)}
        for node in graph.nodes:
            inputs = (types.get(name) or delayed[name] for name in node.inputs)
            types[node.name] = node.output_type(*inputs)
        return types

    # A delay may read a later node. Such values start as zeros, and passes repeat until they agree.
    delayed = {delay.source: ValueType(delay.shape, ValueKind.SPIKES, 0) for delay in graph.delays}
    for _ in range(len(delayed) + 2):
        types = propagate(delayed)
        if all(types[name] == assumed for name, assumed in delayed.items()):
            return types
        delayed = {name: types[name] for name in delayed}
    # A cycle without neurons has no bound.
    return propagate({name: ValueType(each.shape) for name, each in delayed.items()})


def needed_by(output: str, nodes: dict[str, Node]) -> tuple[Node, ...]:
    """The node `output` and all the nodes that it depends on, in their order."""
    needed, waiting = {INPUT}, [output]
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            waiting += nodes[name].inputs
    return tuple(node for node in nodes.values() if node.name in needed)


@dataclass(frozen=True)
class Graph(Topology):
    head: Head
    input_rms: float  # the input's root mean square, which guides quantization

    @property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the state between steps: potentials, currents and delay lines.

        A delay's state is `[steps, C, H, W]`, with the oldest step first.
        """
        shapes: dict[str, tuple[int, ...]] = {d.name: (d.steps, *d.shape) for d in self.delays}
        for name, neuron in self.neurons.items():
            if isinstance(neuron, Lif | Readout):
                shapes[name] = self.shapes[name]
                if neuron.keeps_current:
                    shapes[name + CURRENT] = self.shapes[name]
            elif isinstance(neuron, AdaptiveLif):
                shapes[name] = shapes[name + ADAPTATION] = self.shapes[name]
        return shapes
