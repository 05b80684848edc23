"""One pass through a schedule. Values are `[T·B, C, H, W]`, step after step."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from staer_export.graph import INPUT, Delay, Dropout, Neurons

from .kernels.neuron import Carried, Kernel
from .schedule import Cycle, Operation


@dataclass(frozen=True)
class State:
    """What the steps so far have left for the next. What is missing is at rest."""

    neurons: dict[str, Carried] = field(default_factory=lambda: defaultdict(Carried))
    delays: dict[str, deque[Tensor]] = field(default_factory=dict)  # by step, the oldest first

    def line(self, delay: Delay, batch: int, device: torch.device) -> deque[Tensor]:
        if delay.name not in self.delays:
            zeros = torch.zeros(batch, *delay.shape, device=device)
            self.delays[delay.name] = deque([zeros] * delay.steps)
        return self.delays[delay.name]


@dataclass(frozen=True)
class Forward:
    modules: dict[str, nn.Module]
    kernels: dict[str, Kernel]
    weights: dict[str, Tensor]  # in place of the modules' own
    dropout: torch.Generator | None
    state: State | None  # without one, neurons outside cycles can take their fast kernels

    def run(
        self, schedule: list[Operation | Cycle], frames: Tensor, steps: int, output: str
    ) -> Iterator[tuple[str, Tensor]]:
        """The values of all neurons and of `output`, each as soon as it is known."""
        values = {INPUT: frames.transpose(0, 1).flatten(0, 1).float()}
        once = {INPUT} if frames.shape[1] == 1 else set()  # values that stand for every step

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
        """Whether an input that never changes need be given only once."""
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
        """Step by step: every delay gives first, and takes once its source is known."""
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
