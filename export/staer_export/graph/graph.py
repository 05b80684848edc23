"""Nodes in an order in which they can be computed, and a head that reads the last."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from .base import INPUT, Node, Shape, require
from .heads import Head
from .layer import Layer
from .neurons import IntegerLif, Lif, Neuron, Neurons, Readout, Relu, Stream
from .routing import Delay

CURRENT = ".current"  # after a node's name, in a state

# Given a node, and what the nodes before it have become: the node that takes its name.
# It may add nodes of its own to those, to come before it.
Rewrite = Callable[[Node, dict[str, Node]], Node]


@dataclass(frozen=True)
class Topology:
    """What graphs of floats and of integers share. The input is pixels or counts, 0 to 255."""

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
        """The nodes in order. Those from a delay to its later source stay together.

        One stretch can take all its steps before the next begins. Within one that has a cycle,
        each step must pass every node first.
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
        return [name for name, n in self.neurons.items() if isinstance(n, Lif | IntegerLif)]

    @cached_property
    def streams(self) -> set[str]:
        return {name for name, neuron in self.neurons.items() if isinstance(neuron, Stream)}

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
        """Each node replaced in turn. Those that the output no longer needs are dropped."""
        nodes: dict[str, Node] = {}
        for node in self.nodes:
            nodes[node.name] = rewrite(node, nodes)
        return replace(self, nodes=needed_by(self.output, nodes))


def needed_by(output: str, nodes: dict[str, Node]) -> tuple[Node, ...]:
    """That node and all that it follows from, in their order."""
    needed, waiting = {INPUT}, [output]
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            waiting += nodes[name].inputs
    return tuple(node for node in nodes.values() if node.name in needed)


@dataclass(frozen=True)
class Graph(Topology):
    head: Head
    input_rms: float  # the input's typical size, which guides rounding

    @property
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """What a step leaves for the next: potentials, lasting currents, and what delays hold.

        A delay's is `[steps, C, H, W]`, the oldest first.
        """
        shapes: dict[str, tuple[int, ...]] = {d.name: (d.steps, *d.shape) for d in self.delays}
        for name, neuron in self.neurons.items():
            if isinstance(neuron, Lif | Readout):
                shapes[name] = self.shapes[name]
                if neuron.keeps_current:
                    shapes[name + CURRENT] = self.shapes[name]
        return shapes
