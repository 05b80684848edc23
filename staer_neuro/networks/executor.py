"""The one torch module that trains and runs any graph."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import numpy as np
import torch
from torch import Tensor, nn

from staer_datasets.frames import to_steps
from staer_export.graph import (
    INPUT,
    Delay,
    Dropout,
    Graph,
    Lif,
    LinearHead,
    Neurons,
    Node,
    Readout,
    Residual,
)
from staer_export.passes import lower
from staer_export.passes.weights import as_conv
from staer_hardware.activity import connections

from ..recipe.errors import RecipeError
from .architectures import initial_weights
from .kernels.neuron import Kernel, ReadoutKernel, relu_kernel, stream_kernel
from .operators import hold_statistics, module_for
from .schedule import Forward, State, in_cycles, schedule

_TAKEN = {"", *dir(nn.ModuleDict())}


class Network(nn.Module):
    """Raw samples in, logits `[B, T, classes]` out. It keeps no state between calls."""

    # Called once a pass. It gives weights, by node, that Conv and Dense use in place of their own.
    weights_through: Callable[["Network"], dict[str, Tensor]] | None = None

    def __init__(
        self,
        graph: Graph,
        kernel_for: Callable[[Lif], Kernel],
        dtype: torch.dtype = torch.float32,
        compiled: bool = False,
    ) -> None:
        super().__init__()
        self.steps, self._graph, self._schedule = graph.steps, graph, schedule(graph)
        self._kernels: dict[str, Kernel] = {}
        for name, neuron in graph.neurons.items():
            if isinstance(neuron, Lif):
                self._kernels[name] = kernel_for(neuron)
            elif isinstance(neuron, Readout):
                self._kernels[name] = ReadoutKernel(neuron)
            else:
                self._kernels[name] = stream_kernel if isinstance(neuron, Residual) else relu_kernel
        self.by_name = {
            node.name: module_for(node, dtype, compiled)
            for node in graph.nodes
            if not isinstance(node, Neurons | Delay | Dropout)
        }
        self.nodes = nn.ModuleDict({_key(name): each for name, each in self.by_name.items()})
        self.head = nn.Parameter(torch.tensor(graph.head.weight, dtype=torch.float32))
        self._has_dropout = any(isinstance(node, Dropout) for node in graph.nodes)
        self.spike_costs: dict[str, float] = {}  # by layer, in the loss of whatever is trained
        self._dropout: torch.Generator | None = None
        # Statistics over time can't be had where each step needs the result of the one before.
        hold_statistics(map(self.by_name.get, in_cycles(graph)))

    def graph(self) -> Graph:
        """The graph, with the weights that a pass would use now."""
        graph, used = self.raw_graph(), self._substitutes()
        nodes: tuple[Any, ...] = graph.nodes
        nodes = tuple(replace(n, weight=used[n.name]) if n.name in used else n for n in nodes)
        return replace(graph, nodes=nodes)

    def raw_graph(self) -> Graph:
        """The graph with the parameters as they are now, whatever `weights_through` gives."""

        def trained(node: Node, _: object) -> Node:
            state = self.by_name[node.name].state_dict() if node.name in self.by_name else {}
            arrays: dict[str, Any] = {k: _array(v) for k, v in state.items() if hasattr(node, k)}
            return replace(node, **arrays)

        return replace(self._graph.rewritten(trained), head=LinearHead(_array(self.head)))

    def substituted_state(self) -> dict[str, np.ndarray]:
        """What `weights_through` gives, under the state dict's keys."""
        return {f"nodes.{_key(name)}.weight": each for name, each in self._substitutes().items()}

    @torch.no_grad()
    def _substitutes(self) -> dict[str, np.ndarray]:
        weights = self.weights_through(self) if self.weights_through else {}
        return {name: _array(weight) for name, weight in weights.items()}

    @property
    def classes(self) -> int:
        return len(self.head)

    def grow_head(self, classes: int, rng: np.random.Generator) -> None:
        """Add rows for new classes. The old rows stay, so old logits keep their meaning."""
        rows = torch.from_numpy(initial_weights((classes - self.classes, self.head.shape[1]), rng))
        self.head = nn.Parameter(torch.cat([self.head.detach(), rows.to(self.head.device)]))

    def freeze(self, layers: int) -> None:
        """The first so many layers of neurons keep their weights and their BN's statistics."""
        modules = [self.by_name[n] for n in frozen_nodes(self._graph, layers) if n in self.by_name]
        hold_statistics(modules)
        # As buffers they keep their keys, and no optimiser, average or method finds them.
        for module in modules:
            for name, parameter in list(module.named_parameters()):
                delattr(module, name)
                module.register_buffer(name, parameter.detach())

    @contextmanager
    def dropping_out(self, rng: np.random.Generator) -> Iterator[None]:
        """Dropout acts only within this, and then only in training mode."""
        if self._has_dropout:
            self._dropout = torch.Generator(self.head.device).manual_seed(int(rng.integers(2**63)))
        try:
            yield
        finally:
            self._dropout = None

    @contextmanager
    def probing(self, measures: bool) -> Iterator[None]:
        """No dropout and no penalty within this. BN `measures` its inputs, or doesn't."""
        before = self._dropout, self.spike_costs, self.training
        self._dropout, self.spike_costs = None, {}
        self.train(measures)
        try:
            yield
        finally:
            self._dropout, self.spike_costs, was_training = before
            self.train(was_training)

    def forward(self, samples: np.ndarray | Tensor, steps: int | None = None) -> Tensor:
        """A tensor is not samples but what `to_steps` makes of them, and can have a gradient."""
        return self.features(samples, steps) @ self.head.T

    def features(self, samples: np.ndarray | Tensor, steps: int | None = None) -> Tensor:
        costs, penalties = self.spike_costs if torch.is_grad_enabled() else {}, []
        for name, value in self.activations(samples, steps):
            if name in costs:
                penalties.append(costs[name] * value.sum(dtype=torch.float32))
            if name == self._graph.output:
                features = self.pool(value, len(samples))
        return Penalised.apply(features, sum(penalties) / len(samples)) if penalties else features

    @staticmethod
    def pool(spikes: Tensor, batch: int) -> Tensor:
        """A node's mean over positions, `[B, T, channels]`."""
        pooled = spikes.permute(0, 2, 3, 1).flatten(1, 2).mean(dim=1, dtype=torch.float32)
        return pooled.unflatten(0, (-1, batch)).transpose(0, 1)

    def activations(
        self, samples: np.ndarray | Tensor, steps: int | None = None
    ) -> Iterator[tuple[str, Tensor]]:
        """All neurons and the last node, by name: `[T·B, C, H, W]`, step after step."""
        steps = steps or self.steps
        if isinstance(samples, np.ndarray):
            samples = torch.from_numpy(to_steps(samples, steps))
        return self.responses(samples, steps)

    def responses(
        self, frames: Tensor, steps: int, state: State | None = None
    ) -> Iterator[tuple[str, Tensor]]:
        """`activations` for any values `[B, steps or 1, C, H, W]`.

        A `state`, empty at first, is brought up to date, so that the next call goes on from there.
        """
        weights = self.weights_through(self) if self.weights_through else {}
        dropout = self._dropout if self.training else None
        forward = Forward(self.by_name, self._kernels, weights, dropout, state)
        return forward.run(self._schedule, frames.to(self.head.device), steps, self._graph.output)


def frozen_nodes(graph: Graph, layers: int) -> set[str]:
    """The first so many layers of neurons, and all that lies between them and what they read."""
    neurons = [name for name in graph.neurons if name not in graph.residuals]
    if layers > len(neurons):
        raise RecipeError(
            f"`freeze` is {layers}, and the network's layers of neurons number {len(neurons)}. "
            f"Set it to {len(neurons)} or less; at {len(neurons)} they all keep their weights."
        )
    frozen, waiting, ends = set(), neurons[:layers], {INPUT, *neurons[layers:]}
    while waiting:
        if (name := waiting.pop()) not in frozen and name not in ends:
            frozen.add(name)
            waiting += graph.by_name[name].inputs
    return frozen


def spike_costs(graph: Graph, per_million: float) -> dict[str, float]:
    """What a spike of each layer adds to a sample's loss: by the neurons that it reaches."""
    lowered, costs = lower(graph), defaultdict[str, float](float)
    for synapses in (each for layer in lowered.layers for each in layer.synapses):
        source = lowered.types[synapses.source]
        for sender in sorted(source.origins.intersection(lowered.firing)):
            shape = source.shape
            reached = connections(as_conv(synapses, shape), shape) / math.prod(shape)
            costs[sender] += per_million * reached / 1e6
    return dict(costs)


class Penalised(torch.autograd.Function):
    """Values as they are. A loss that is made of them gets the penalty's gradient too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, penalty: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient.new_ones(())


def _key(name: str) -> str:
    """A node's name in the state dict, where a dot or a slash would divide it."""
    key = quote(name, safe="").replace(".", "%2E")
    return f"{key}%" if key in _TAKEN else key


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
