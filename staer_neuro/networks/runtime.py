"""The `torch` runtime: the trained weights on Norse's cell, as the reference for all others."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from staer_datasets.frames import steps_between
from staer_export import Bundle
from staer_export.bundle import NETWORK
from staer_export.graph import Graph
from staer_export.passes import lower
from staer_export.passes.feature_layer import FeatureLayer
from staer_hardware import Output, Runtime
from staer_hardware.runtime import batch_size_for, chunks, empty_spikes
from staer_hardware.targets import TORCH

from ..recipe import NetworkSettings
from .aligner import Aligner
from .architectures import graph_for
from .build import Arrays, part_of, reference_network
from .executor import Network
from .operators import module_for
from .schedule import State

_GPU_BATCH_FACTOR = 8  # the default batch is sized for a CPU's cache, and a GPU takes more


@contextmanager
def full_fp32() -> Iterator[None]:
    """Make torch compute fp32 at full precision. bf16 tensors are not affected.

    By default cuDNN convolves fp32 as TF32, with 10 bits of mantissa. The calling program may have
    allowed the same for matrix products, even on a CPU.
    """
    backends: Any = torch.backends
    full: str | bool
    if hasattr(backends, "fp32_precision"):
        owners = [backends.cudnn.conv, backends.cuda.matmul]
        owners += [backends.mkldnn.conv, backends.mkldnn.matmul]
        switch, full = "fp32_precision", "ieee"
    else:  # before torch 2.9; later versions raise if the old and new switches are mixed
        owners, switch, full = [backends.cudnn, backends.cuda.matmul], "allow_tf32", False
    with ExitStack() as restore:
        for owner in owners:
            restore.callback(setattr, owner, switch, getattr(owner, switch))
            setattr(owner, switch, full)
        yield


@contextmanager
def repeatable() -> Iterator[None]:
    """Stop cuDNN from summing in a changing order, and from choosing algorithms by timing them."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


class TorchRuntime(Runtime):
    name = TORCH

    def __init__(self, network: Network, aligner: Aligner | None = None) -> None:
        self.network, self.aligner = network, aligner
        graph = lower(trained := network.graph())  # every other runtime starts from this graph
        self.graph = replace(graph, head=aligner.lowered(graph.head.weight)) if aligner else graph
        self.steps, self.input_shape = graph.steps, graph.input_shape
        self.batch_size = batch_size_for(graph.shapes.values(), graph.steps)
        self._output = trained.output

    def move_to(self, device: str) -> None:
        """Run on `device`, still in full fp32. Only the logits and any wanted spikes come back."""
        if device != "cpu":
            self.network.to(device)
            self.aligner = None if self.aligner is None else self.aligner.to(device)
            self.batch_size *= _GPU_BATCH_FACTOR

    @torch.no_grad()
    @full_fp32()
    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        size, state = (len(samples), self.steps), State()
        logits = np.empty((*size, len(self.graph.head.weight)), np.float32)
        by_layer = empty_spikes(self.graph, *size) if spikes else {}
        for start, stop in chunks(self.steps):
            frames = torch.from_numpy(steps_between(samples, self.steps, start, stop).copy())
            for name, activity in self.network.responses(frames, stop - start, state):
                if name in by_layer:
                    by_step = activity.unflatten(0, (-1, len(samples)))
                    by_layer[name][:, start:stop] = by_step.transpose(0, 1).cpu().numpy()
                if name == self._output:
                    logits[:, start:stop] = self._logits(activity, len(samples))
        return Output(logits, by_layer)

    def _logits(self, last: torch.Tensor, batch: int) -> np.ndarray:
        latents = self.network.pool(last, batch)
        if self.aligner is not None:
            latents = self.aligner(latents)
        return (latents @ self.network.head.T).cpu().numpy()


class FeatureHeadRuntime(TorchRuntime):
    """The torch runtime for a head from `teach`, which reads an earlier feature layer."""

    def __init__(self, network: Network, graph: Graph, feature_layer: FeatureLayer) -> None:
        super().__init__(network)
        pooling = (module_for(node, torch.float32) for node in feature_layer.nodes(self.graph))
        self._pooling, self._head = nn.Sequential(*pooling), torch.tensor(graph.head.weight)
        self.graph, self._output = graph, feature_layer.layer

    def _logits(self, last: torch.Tensor, batch: int) -> np.ndarray:
        return (self.network.pool(self._pooling(last.cpu().float()), batch) @ self._head.T).numpy()


def trained_runtime(graph: Graph, weights: Arrays) -> TorchRuntime:
    backbone = {name: value for name, value in weights.items() if "/" not in name}
    aligner = part_of(weights, "aligner")
    network = reference_network(graph, backbone)
    return TorchRuntime(network, Aligner(aligner) if aligner else None)


def training_graph(bundle: Bundle) -> Graph:
    """Return the graph, before lowering, that the bundle's weights belong to."""
    if bundle.network is not None:
        return bundle.network
    settings = NetworkSettings.model_validate(bundle.manifest.network)
    if settings.is_own:
        bundle.file(NETWORK)  # raises the error for a missing file
    return graph_for(settings, bundle.graph.input_shape)


def from_bundle(bundle: Bundle) -> TorchRuntime:
    manifest, weights, graph = bundle.manifest, bundle.weights(), training_graph(bundle)
    if feature_layer := bundle.feature_layer:
        return FeatureHeadRuntime(
            trained_runtime(graph, weights).network, bundle.graph, feature_layer
        )
    rows = [manifest.history.trained_classes.index(label) for label in manifest.classes]
    return trained_runtime(graph, weights | {"head": weights["head"][rows]})
