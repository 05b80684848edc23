"""The one torch module that trains and runs any graph."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from staer_datasets.frames import to_steps
from staer_export.graph import INPUT, Graph, Lif, LinearHead, Neurons, Node, Readout, Relu

from .builder import initial_weights
from .kernels.neuron import Kernel
from .kernels.relu import relu_kernel
from .operators import module_for
from .schedule import schedule


class Network(nn.Module):
    """Raw samples in, logits `[B, T, classes]` out. It keeps no state between calls."""

    def __init__(
        self, graph: Graph, kernel_for: Callable[[Lif], Kernel], dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.steps, self._graph, self._schedule = graph.steps, graph, schedule(graph)
        self._kernels = {
            name: kernel_for(neuron) if isinstance(neuron, Lif) else relu_kernel
            for name, neuron in graph.neurons.items()
            if isinstance(neuron, Lif | Relu)
        }
        self.nodes = nn.ModuleDict(
            {n.name: module_for(n, dtype) for n in graph.nodes if not isinstance(n, Neurons)}
        )
        self.head = nn.Parameter(torch.tensor(graph.head.weight))

    def graph(self) -> Graph:
        """The graph, with the weights as they are now."""

        def trained(node: Node, _: object) -> Node:
            state = self.nodes[node.name].state_dict() if node.name in self.nodes else {}
            arrays: dict[str, Any] = {k: _array(v) for k, v in state.items() if hasattr(node, k)}
            return replace(node, **arrays)

        return replace(self._graph.rewritten(trained), head=LinearHead(_array(self.head)))

    @property
    def classes(self) -> int:
        return len(self.head)

    def grow_head(self, classes: int, rng: np.random.Generator) -> None:
        """Add rows for new classes. The old rows stay, so old logits keep their meaning."""
        rows = torch.from_numpy(initial_weights((classes - self.classes, self.head.shape[1]), rng))
        self.head = nn.Parameter(torch.cat([self.head.detach(), rows.to(self.head.device)]))

    def forward(self, samples: np.ndarray, steps: int | None = None) -> Tensor:
        return self.features(samples, steps) @ self.head.T

    def features(self, samples: np.ndarray, steps: int | None = None) -> Tensor:
        _, last = deque(self.activations(samples, steps), maxlen=1).pop()
        return self.pool(last, len(samples))

    @staticmethod
    def pool(spikes: Tensor, batch: int) -> Tensor:
        """A node's mean over positions, `[B, T, channels]`."""
        pooled = spikes.permute(0, 2, 3, 1).flatten(1, 2).mean(dim=1, dtype=torch.float32)
        return pooled.unflatten(0, (-1, batch)).transpose(0, 1)

    def activations(
        self, samples: np.ndarray, steps: int | None = None
    ) -> Iterator[tuple[str, Tensor]]:
        """All neurons and the last node, by name: `[T·B, C, H, W]`, step after step."""
        steps = steps or self.steps
        frames = torch.from_numpy(to_steps(samples, steps)).to(self.head.device)
        values = {INPUT: frames.transpose(0, 1).flatten(0, 1).float()}
        once = {INPUT} if frames.shape[1] == 1 else set()  # values that stand for every step
        modules, output = dict(self.nodes.items()), self._graph.output

        def at_every_step(name: str) -> Tensor:
            return torch.cat([values[name]] * steps) if name in once else values[name]

        for operation in self._schedule:
            node, static = operation.node, once.issuperset(operation.inputs)
            inputs = [values[name] if static else at_every_step(name) for name in operation.inputs]
            for name in operation.last_uses:
                del values[name]
            if type(node) is Neurons:
                norm = modules[operation.norm] if operation.norm else None
                values[node.name] = self._neurons(node, norm, inputs, steps, static)
                yield node.name, values[node.name]
                continue
            values[node.name] = modules[node.name](*inputs)
            if static:
                once.add(node.name)
            if node.name == output:
                yield output, at_every_step(output)

    def _neurons(
        self, node: Neurons, norm: Any, inputs: list[Tensor], steps: int, static: bool
    ) -> Tensor:
        neuron, drive = node.neuron, inputs[0]
        if not isinstance(neuron, Relu) and neuron.current_decay:
            drive, static = _integrated(drive, neuron.current_decay, steps, static), False
        if isinstance(neuron, Readout):
            return _integrated(drive.float(), neuron.decay, steps, static)
        shortcut = inputs[1].to(drive.dtype) if len(inputs) > 1 else None
        return self._kernels[node.name](drive, norm, shortcut, steps, static)


def _integrated(x: Tensor, decay: float, steps: int, static: bool) -> Tensor:
    """A leaky sum over the steps."""
    sums: list[Tensor] = []
    for value in [x] * steps if static else x.chunk(steps):
        sums.append(value.add(sums[-1], alpha=decay) if sums else value)
    return torch.cat(sums)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
