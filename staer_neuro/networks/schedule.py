"""Plan the order in which a graph's nodes are computed, and run one forward pass in that order.

Values are `[T·B, C, H, W]`: the whole batch at the first time step, then at the second, and so on.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from staer_export.graph import INPUT, Add, Delay, Dropout, Graph, Lif, Neurons, Node, Norm, Relu
from staer_export.graph.neurons import AdaptiveLif

from .kernels.neuron import Kernel, NeuronState


@dataclass(frozen=True)
class Operation:
    """A node that computes all time steps at once."""

    node: Node
    inputs: tuple[str, ...]  # for a fused kernel: batch norm's input, then any shortcut
    norm: str | None = None  # the batch norm node that is fused into the kernel
    last_uses: tuple[str, ...] = ()

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.node.name,)


@dataclass(frozen=True)
class Cycle:
    """The nodes of a recurrent loop, which are computed one time step at a time."""

    delays: tuple[Delay, ...]
    operations: tuple[Operation, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # the loop's neurons, and its nodes that are read from outside
    last_uses: tuple[str, ...] = ()


def schedule(graph: Graph) -> list[Operation | Cycle]:
    # No neurons or delays come before these nodes, so for an image they are computed only once.
    static_nodes = {INPUT}
    looped, absorbed = in_cycles(graph), set()
    planned: list[Operation | Cycle] = []
    for stretch in graph.stretches:
        for node in (node for node in stretch if node.name not in looped):
            operation = Operation(node, node.inputs)
            if not isinstance(node, Neurons | Delay):
                static_nodes |= {node.name} if static_nodes.issuperset(node.inputs) else set()
            elif isinstance(node, Neurons) and (match := _fused(node, graph, static_nodes, looped)):
                norm, shortcut = match
                operation = replace(operation, inputs=(norm.source, *shortcut), norm=norm.name)
                absorbed |= {norm.name, node.source}
            planned.append(operation)
        if nodes := [node for node in stretch if node.name in looped]:
            planned.append(_cycle(nodes, graph))
    planned = [each for each in planned if absorbed.isdisjoint(each.outputs)]
    last_reader = {name: each for each in planned for name in each.inputs}
    return [
        replace(each, last_uses=tuple(n for n, reader in last_reader.items() if reader is each))
        for each in planned
    ]


def in_cycles(graph: Graph) -> set[str]:
    """Name the nodes that depend on a later node. The rest of their stretch can run before them."""
    known = {INPUT}
    looped: set[str] = set()
    for stretch in graph.stretches:
        for node in stretch:
            (known if known.issuperset(node.inputs) else looped).add(node.name)
        known.update(node.name for node in stretch)
    return looped


def _cycle(nodes: list[Node], graph: Graph) -> Cycle:
    names = {node.name for node in nodes}
    read = (name for node in graph.nodes if node.name not in names for name in node.inputs)
    wanted = {*read, *graph.neurons, graph.output}
    return Cycle(
        tuple(node for node in nodes if isinstance(node, Delay)),
        tuple(Operation(node, node.inputs) for node in nodes if not isinstance(node, Delay)),
        tuple(dict.fromkeys(name for node in nodes for name in node.inputs if name not in names)),
        tuple(node.name for node in nodes if node.name in wanted),
    )


def _fused(
    node: Neurons, graph: Graph, static_nodes: set[str], looped: set[str]
) -> tuple[Norm, list[str]] | None:
    """Match Norm → Neurons or Norm → Add → Neurons, if nothing else reads the values in between."""

    def private(name: str) -> Node | None:
        is_private = len(graph.readers(name)) == 1 and name not in looped
        return graph.by_name.get(name) if is_private else None

    source = private(node.source)
    if not isinstance(node.neuron, Lif | AdaptiveLif | Relu):
        return None
    if isinstance(source, Norm):
        return source, []
    if isinstance(source, Add) and len(source.terms) == 2:
        for branch, shortcut in (source.terms, source.terms[::-1]):
            if isinstance(norm := private(branch), Norm) and branch not in static_nodes:
                return norm, [shortcut]
    return None


@dataclass(frozen=True)
class State:
    """The state of neurons and delays between time steps. A missing entry is at rest."""

    neurons: dict[str, NeuronState] = field(default_factory=lambda: defaultdict(NeuronState))
    delays: dict[str, deque[Tensor]] = field(default_factory=dict)  # oldest step first

    def line(self, delay: Delay, batch: int, device: torch.device) -> deque[Tensor]:
        if delay.name not in self.delays:
            zeros = torch.zeros(batch, *delay.shape, device=device)
            self.delays[delay.name] = deque([zeros] * delay.steps)
        return self.delays[delay.name]


@dataclass(frozen=True)
class Forward:
    modules: dict[str, nn.Module]
    kernels: dict[str, Kernel]
    weights: dict[str, Tensor]  # used in place of the modules' own weights
    dropout: torch.Generator | None
    state: State | None  # without a state, neurons outside cycles can use their fast kernels

    def run(
        self, schedule: list[Operation | Cycle], frames: Tensor, steps: int, output: str
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the values of all neurons and of `output`, each as soon as it is computed."""
        values = {INPUT: frames.transpose(0, 1).flatten(0, 1).float()}
        once = {INPUT} if frames.shape[1] == 1 else set()  # values that are the same at every step

        def at_every_step(name: str) -> Tensor:
            return torch.cat([values[name]] * steps) if name in once else values[name]

        for each in schedule:
            static = once.issuperset(each.inputs) and self._takes_one_step(each)
            inputs = [values[name] if static else at_every_step(name) for name in each.inputs]
            for name in each.last_uses:
                del values[name]
            if isinstance(each, Cycle):
                values |= self._cycle(each, inputs, steps, frames)
            else:
                values[each.node.name] = self._apply(each, inputs, steps, static, self.state)
            for name in each.outputs:
                if static and name not in self.kernels:
                    once.add(name)
                if name in self.kernels or name == output:
                    yield name, at_every_step(name)

    def _takes_one_step(self, each: Operation | Cycle) -> bool:
        """Whether the operation can compute a constant input once, rather than at every step."""
        if isinstance(each, Cycle) or type(each.node) is Delay:
            return False
        return self.dropout is None or type(each.node) is not Dropout

    def _apply(
        self, each: Operation, inputs: list[Tensor], steps: int, static: bool, state: State | None
    ) -> Tensor:
        node, x = each.node, inputs[0]
        if type(node) is Neurons:
            norm: Any = None if each.norm is None else self.modules[each.norm]
            shortcut = inputs[1].to(x.dtype) if len(inputs) > 1 else None
            carried = state.neurons[node.name] if state else None
            return self.kernels[node.name](x, norm, shortcut, steps, static, carried)
        if type(node) is Dropout:
            return x if self.dropout is None else _dropped(x, node, self.dropout)
        if type(node) is Delay:
            line = (state or State()).line(node, len(x) // steps, x.device)
            line.extend(x.chunk(steps))
            return torch.cat([line.popleft() for _ in range(steps)])
        if node.name in self.weights:
            return self.modules[node.name](x, self.weights[node.name])
        return self.modules[node.name](*inputs)

    def _cycle(
        self, cycle: Cycle, inputs: list[Tensor], steps: int, frames: Tensor
    ) -> dict[str, Tensor]:
        """At each step, read the delays, compute the nodes, and then write the delays."""
        state = self.state or State()
        lines = [(delay, state.line(delay, len(frames), frames.device)) for delay in cycle.delays]
        given = {name: x.chunk(steps) for name, x in zip(cycle.inputs, inputs, strict=True)}
        trains: dict[str, list[Tensor]] = {name: [] for name in cycle.outputs}
        for step in range(steps):
            now = {name: by_step[step] for name, by_step in given.items()}
            now |= {delay.name: line.popleft() for delay, line in lines}
            for each in cycle.operations:
                read = [now[name] for name in each.inputs]
                now[each.node.name] = self._apply(each, read, 1, False, state)
            for delay, line in lines:
                line.append(now[delay.source])
            for name, train in trains.items():
                train.append(now[name])
        return {name: torch.cat(train) for name, train in trains.items()}


def _dropped(x: Tensor, node: Dropout, generator: torch.Generator) -> Tensor:
    rows, channels, height, width = x.shape
    shape = (rows, 1, 1, channels) if node.whole_channels else (rows, height, width, channels)
    kept = torch.rand(shape, generator=generator, device=x.device).ge_(node.rate)
    return x * kept.div_(1 - node.rate).to(x.dtype).permute(0, 3, 1, 2)
