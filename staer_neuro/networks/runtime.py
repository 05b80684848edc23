"""The `torch` runtime: the trained weights on Norse's cell. It is the reference for the rest."""

from dataclasses import replace

import numpy as np
import torch

from staer_export import Bundle
from staer_export.graph import Graph, Shape
from staer_hardware import Output, Runtime
from staer_hardware.runtimes.base import batch_size_for

from ..recipe import NetworkSettings
from .aligner import Aligner
from .build import Arrays, part_of, reference_network
from .lowering import lower
from .precision import full_fp32


def trained_runtime(
    settings: NetworkSettings, input_shape: Shape, weights: Arrays
) -> "TorchRuntime":
    return TorchRuntime(settings, input_shape, weights)


class TorchRuntime(Runtime):
    name = "torch"

    def __init__(self, settings: NetworkSettings, input_shape: Shape, weights: Arrays) -> None:
        backbone = {name: value for name, value in weights.items() if "/" not in name}
        self.network = reference_network(settings, input_shape, backbone)
        self.graph: Graph = lower(self.network, input_shape)
        self.aligner = None
        if aligner := part_of(weights, "aligner"):
            self.aligner = Aligner(aligner)
            self.graph = replace(self.graph, head=self.aligner.lowered(self.graph.head.weight))
        self.steps, self.input_shape = self.graph.steps, input_shape
        self.batch_size = batch_size_for(self.graph.shapes.values())

    @torch.no_grad()
    @full_fp32()
    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        by_layer = {}
        for name, activity in self.network.activations(samples):
            if spikes and self.graph.spiking:
                by_step = (activity > 0).unflatten(0, (-1, len(samples)))
                by_layer[name] = by_step.transpose(0, 1).numpy()
        latents = self.network.pool(activity, len(samples))
        if self.aligner is not None:
            latents = self.aligner(latents)
        return Output((latents @ self.network.head.T).numpy(), by_layer)


def from_bundle(bundle: Bundle) -> TorchRuntime:
    settings = NetworkSettings.model_validate(bundle.manifest.network)
    return TorchRuntime(settings, bundle.graph.input_shape, bundle.weights())
