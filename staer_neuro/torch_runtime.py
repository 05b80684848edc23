"""The `torch` runtime: the trained weights on Norse's cell. It is the reference for the rest."""

import numpy as np
import torch

from staer_export import Bundle
from staer_export.bundle import WEIGHTS
from staer_export.files import read_tensors
from staer_export.graph import Graph
from staer_hardware import Output, Runtime
from staer_hardware.runtimes.base import batch_size_for

from .networks.build import reference_network
from .networks.resnet import ResNet
from .recipe import NetworkSettings


class TorchRuntime(Runtime):
    name = "torch"

    def __init__(self, network: ResNet, graph: Graph) -> None:
        self.network = network
        self.steps, self.input_shape = graph.steps, graph.input_shape
        self.batch_size = batch_size_for(graph.shapes.values())

    @torch.no_grad()
    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        by_layer = {}
        for name, activity in self.network.activations(samples):
            if spikes:
                by_step = (activity > 0).unflatten(0, (-1, len(samples)))
                by_layer[name] = by_step.transpose(0, 1).cpu().numpy()
        logits = self.network.pool(activity, len(samples)) @ self.network.head.T
        return Output(logits.cpu().numpy(), by_layer)


def from_bundle(bundle: Bundle) -> TorchRuntime:
    settings = NetworkSettings.model_validate(bundle.manifest.network)
    weights, _ = read_tensors(bundle.file(WEIGHTS))
    network = reference_network(settings, bundle.graph.input_shape[0], weights)
    return TorchRuntime(network, bundle.graph)
