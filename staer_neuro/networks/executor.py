"""`Network`, the torch module that trains and runs any graph."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

import numpy as np
import torch
from torch import Tensor, nn

from staer_datasets.frames import to_steps
from staer_export.graph import (
    INPUT,
    ClippedRelu,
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
from staer_export.graph.neurons import AdaptiveLif
from staer_export.passes import lower
from staer_export.passes.weights import as_conv
from staer_hardware.activity import connections

from ..recipe import RecipeError
from .architectures import initial_weights
from .kernels.adaptive import AdaptiveNeurons
from .kernels.neuron import Kernel, ReadoutKernel, relu_kernel, residual_kernel
from .operators import hold_statistics, module_for
from .schedule import Forward, State, in_cycles, schedule
from .transfer import upload

# Features lie in memory by step. From this many steps on, copying them into the order of the
# samples would take longer than the head's product.
_LONG = 16
_TAKEN = {"", *dir(nn.ModuleDict())}
Penalty = Callable[[np.ndarray | Tensor, Tensor], Tensor]  # a loss on a pass's samples and logits


class Network(nn.Module):
    """Maps raw samples to logits `[B, T, classes]`. It keeps no state between calls."""

    # If set, this is called once per pass. It returns weights, keyed by node name, that Conv and
    # Dense nodes use in place of their own.
    weight_transform: Callable[["Network"], dict[str, Tensor]] | None = None

    def __init__(
        self,
        graph: Graph,
        kernel_for: Callable[[Lif | AdaptiveLif, int], Kernel],  # the neuron and its channels
        dtype: torch.dtype = torch.float32,
        compiled: bool = False,
    ) -> None:
        super().__init__()
        self.steps, self._graph, self._schedule = graph.steps, graph, schedule(graph)
        self._kernels: dict[str, Kernel] = {}
        for name, neuron in graph.neurons.items():
            if isinstance(neuron, Lif | AdaptiveLif):
                self._kernels[name] = kernel_for(neuron, graph.shapes[name][0])
            elif isinstance(neuron, Readout):
                self._kernels[name] = ReadoutKernel(neuron)
            elif isinstance(neuron, ClippedRelu):
                self._kernels[name] = partial(relu_kernel, ceiling=neuron.ceiling)
            else:
                self._kernels[name] = (
                    residual_kernel if isinstance(neuron, Residual) else relu_kernel
                )
        self.by_name = {
            node.name: module_for(node, dtype, compiled)
            for node in graph.nodes
            if not isinstance(node, Neurons | Delay | Dropout)
        }
        self.by_name |= {n: k for n, k in self._kernels.items() if isinstance(k, AdaptiveNeurons)}
        self.nodes = nn.ModuleDict({_key(name): each for name, each in self.by_name.items()})
        self.head = nn.Parameter(torch.tensor(graph.head.weight, dtype=torch.float32))
        self._has_dropout = any(isinstance(node, Dropout) for node in graph.nodes)
        self.spike_costs: dict[str, float] = {}  # the loss that one spike adds, by layer
        self._dropout: torch.Generator | None = None
        self._penalty: Penalty | None = None
        # Batch norm inside a recurrent loop sees one step at a time, so it uses stored statistics.
        hold_statistics(map(self.by_name.get, in_cycles(graph)))

    def graph(self) -> Graph:
        """Return the graph with the weights that a pass would use, after `weight_transform`."""
        graph, used = self.raw_graph(), self._substitutes()
        nodes: tuple[Any, ...] = graph.nodes
        nodes = tuple(replace(n, weight=used[n.name]) if n.name in used else n for n in nodes)
        return replace(graph, nodes=nodes)

    def raw_graph(self) -> Graph:
        """Return the graph with the current parameters, ignoring `weight_transform`."""

        def trained(node: Node, _: object) -> Node:
            if isinstance(node, Neurons):
                if isinstance(kernel := self._kernels[node.name], AdaptiveNeurons):
                    return replace(node, neuron=kernel.trained())
                return node
            state = self.by_name[node.name].state_dict() if node.name in self.by_name else {}
            arrays: dict[str, Any] = {k: _array(v) for k, v in state.items() if hasattr(node, k)}
            return replace(node, **arrays)

        return replace(self._graph.rewritten(trained), head=LinearHead(_array(self.head)))

    def substituted_state(self) -> dict[str, np.ndarray]:
        """Return the weights from `weight_transform`, under their keys in the state dict."""
        return {f"nodes.{_key(name)}.weight": each for name, each in self._substitutes().items()}

    @torch.no_grad()
    def _substitutes(self) -> dict[str, np.ndarray]:
        weights = self.weight_transform(self) if self.weight_transform else {}
        return {name: _array(weight) for name, weight in weights.items()}

    @property
    def classes(self) -> int:
        return len(self.head)

    def grow_head(self, classes: int, rng: np.random.Generator) -> None:
        """Add rows for new classes. The old rows stay, so old logits keep their meaning."""
        rows = torch.from_numpy(initial_weights((classes - self.classes, self.head.shape[1]), rng))
        self.head = nn.Parameter(torch.cat([self.head.detach(), rows.to(self.head.device)]))

    def freeze(self, layers: int) -> None:
        """Fix the weights and batch norm statistics of the first `layers` layers of neurons."""
        modules = [self.by_name[n] for n in frozen_nodes(self._graph, layers) if n in self.by_name]
        hold_statistics(modules)
        # As buffers, the parameters keep their keys, but optimisers, averages and methods skip
        # them.
        for module in modules:
            for name, parameter in list(module.named_parameters()):
                delattr(module, name)
                module.register_buffer(name, parameter.detach())

    @contextmanager
    def dropping_out(self, rng: np.random.Generator) -> Iterator[None]:
        """Enable dropout. It acts only inside this context, and only in training mode."""
        if self._has_dropout:
            self._dropout = torch.Generator(self.head.device).manual_seed(int(rng.integers(2**63)))
        try:
            yield
        finally:
            self._dropout = None

    @contextmanager
    def penalising(self, penalty: Penalty | None) -> Iterator[None]:
        """Add the penalty's gradient to that of any loss on a pass inside this context."""
        self._penalty = penalty
        try:
            yield
        finally:
            self._penalty = None

    @contextmanager
    def probing(self, measures: bool) -> Iterator[None]:
        """Turn off dropout and the penalties. With `measures`, use batch statistics."""
        before = self._dropout, self.spike_costs, self._penalty, self.training
        self._dropout, self.spike_costs, self._penalty = None, {}, None
        self.train(measures)
        try:
            yield
        finally:
            self._dropout, self.spike_costs, self._penalty, was_training = before
            self.train(was_training)

    def forward(self, samples: np.ndarray | Tensor, steps: int | None = None) -> Tensor:
        """Take raw samples as an array, or their `frames` as a (differentiable) tensor."""
        if self._penalty and steps is None:  # so that the penalty's pass needs no copy of its own
            samples = self._on_device(samples, self.steps)
        features = self.features(samples, steps)
        if self.steps < _LONG:
            logits = features @ self.head.T
        else:
            logits = (features.transpose(0, 1) @ self.head.T).transpose(0, 1)
        if self._penalty and torch.is_grad_enabled():
            return Penalised.apply(logits, self._penalty(samples, logits))
        return logits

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
        """Average a node's output over positions, giving `[B, T, channels]`."""
        if spikes.shape[2:] == (1, 1):
            pooled = spikes.flatten(1).float()
        else:
            pooled = spikes.permute(0, 2, 3, 1).flatten(1, 2).mean(dim=1, dtype=torch.float32)
        return pooled.unflatten(0, (-1, batch)).transpose(0, 1)

    def activations(
        self, samples: np.ndarray | Tensor, steps: int | None = None
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and output, `[T·B, C, H, W]`, of each neuron layer and the last node."""
        steps = steps or self.steps
        return self.responses(self._on_device(samples, steps), steps)

    def _on_device(self, samples: np.ndarray | Tensor, steps: int) -> Tensor:
        if isinstance(samples, Tensor):
            return samples
        return upload(self.head.device, self.frames(samples, steps))[0]

    def frames(self, samples: np.ndarray, steps: int | None = None) -> np.ndarray:
        """Return the input at each step. For other `steps`, a signal is played faster or slower."""
        steps = steps or self.steps
        if samples.shape[1] == self.steps > 1:  # only a signal has one frame for each step
            return played_in(samples, steps)
        return to_steps(samples, steps)

    def responses(
        self, frames: Tensor, steps: int, state: State | None = None
    ) -> Iterator[tuple[str, Tensor]]:
        """Like `activations`, but for frames of any values, `[B, steps or 1, C, H, W]`.

        A `state`, empty at first, is updated in place, so that the next call continues this one.
        """
        weights = self.weight_transform(self) if self.weight_transform else {}
        dropout = self._dropout if self.training else None
        forward = Forward(self.by_name, self._kernels, weights, dropout, state)
        return forward.run(self._schedule, frames.to(self.head.device), steps, self._graph.output)


def played_in(samples: np.ndarray, steps: int) -> np.ndarray:
    """Stretch signals to `steps` frames, interpolating between the middles of their own frames."""
    count, length = samples.shape[:2]
    if steps == length:
        return samples.astype(np.float32)
    rows = torch.from_numpy(samples.reshape(count, length, -1).astype(np.float32)).transpose(1, 2)
    stretched = nn.functional.interpolate(rows, steps, mode="linear").transpose(1, 2)
    return stretched.reshape(count, steps, *samples.shape[2:]).numpy()


def frozen_nodes(graph: Graph, layers: int) -> set[str]:
    """Name the first `layers` layers of neurons, and the nodes that compute their inputs."""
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
    """Return the loss that one spike of each layer adds, in proportion to its fan-out."""
    lowered, costs = lower(graph), defaultdict[str, float](float)
    for synapses in (each for layer in lowered.layers for each in layer.synapses):
        source = lowered.types[synapses.source]
        for sender in sorted(source.origins.intersection(lowered.firing)):
            shape = source.shape
            reached = connections(as_conv(synapses, shape), shape) / math.prod(shape)
            costs[sender] += per_million * reached / 1e6
    return dict(costs)


class Penalised(torch.autograd.Function):
    """Attaches a penalty to the network's output, so that every method's loss gets its gradient.

    The output's values don't change.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, penalty: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient.new_ones(())


def _key(name: str) -> str:
    """Escape a node's name for the state dict, where dots and slashes are separators."""
    key = quote(name, safe="").replace(".", "%2E")
    return f"{key}%" if key in _TAKEN else key


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
