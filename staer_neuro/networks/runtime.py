"""The `torch` runtime: the trained weights on Norse's cell. It is the reference for the rest."""

from dataclasses import replace

import numpy as np
import torch

from staer_export import Bundle
from staer_export.bundle import NETWORK
from staer_export.graph import Graph
from staer_export.passes import lower
from staer_hardware import Output, Runtime
from staer_hardware.runtimes.base import batch_size_for
from staer_hardware.targets import TORCH

from ..recipe import NetworkSettings
from .aligner import Aligner
from .build import Arrays, graph_for, part_of, reference_network
from .executor import Network
from .precision import full_fp32


class TorchRuntime(Runtime):
    name = TORCH

    def __init__(self, network: Network, aligner: Aligner | None = None) -> None:
        self.network, self.aligner = network, aligner
        graph = lower(network.graph())  # which every other runtime starts from
        self.graph = replace(graph, head=aligner.lowered(graph.head.weight)) if aligner else graph
        self.steps, self.input_shape = graph.steps, graph.input_shape
        self.batch_size = batch_size_for(graph.shapes.values())

    @torch.no_grad()
    @full_fp32()
    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        by_layer, wanted = {}, self.graph.firing if spikes else ()
        for name, activity in self.network.activations(samples):
            if name in wanted:
                by_step = (activity > 0).unflatten(0, (-1, len(samples)))
                by_layer[name] = by_step.transpose(0, 1).numpy()
        latents = self.network.pool(activity, len(samples))
        if self.aligner is not None:
            latents = self.aligner(latents)
        return Output((latents @ self.network.head.T).numpy(), by_layer)


def trained_runtime(graph: Graph, weights: Arrays) -> TorchRuntime:
    backbone = {name: value for name, value in weights.items() if "/" not in name}
    aligner = part_of(weights, "aligner")
    network = reference_network(graph, backbone)
    return TorchRuntime(network, Aligner(aligner) if aligner else None)


def training_graph(bundle: Bundle) -> Graph:
    """The graph that the bundle's weights belong to."""
    if bundle.network is not None:
        return bundle.network
    settings = NetworkSettings.model_validate(bundle.manifest.network)
    if settings.is_own:
        bundle.file(NETWORK)  # which says that it is missing
    return graph_for(settings, bundle.graph.input_shape)


def from_bundle(bundle: Bundle) -> TorchRuntime:
    return trained_runtime(training_graph(bundle), bundle.weights())
