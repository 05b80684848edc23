"""Networks from settings, and their weights as numpy arrays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import nn

from staer_export.graph import Graph, Lif, Shape

from ..recipe import NetworkSettings, Recipe
from .builder import NetworkBuilder
from .convnet import convnet
from .executor import Network
from .kernels import maps, native
from .kernels.fused import FusedKernel
from .kernels.neuron import SURROGATES, Kernel, Neuron
from .resnet import resnet18, resnet19
from .speck import speck
from .transformer import transformer

NETWORKS = {each.__name__: each for each in (resnet19, resnet18, convnet, speck, transformer)}

Arrays = dict[str, np.ndarray]
_BATCH = 20


def graph_for(settings: NetworkSettings, input_shape: Shape, seed: int = 0) -> Graph:
    return NETWORKS[settings.network](NetworkBuilder(settings, input_shape, seed))


def training_network(recipe: Recipe, graph: Graph, device: torch.device) -> Network:
    kernel: Callable[[Neuron], Kernel] = FusedKernel
    if recipe.kernel == "plain":
        kernel = _plain_kernel
    elif recipe.compiled and device.type == "cpu" and maps.are_available():
        kernel = native.NativeKernel
    dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
    compiled = kernel is native.NativeKernel
    return Network(graph, partial(_kernel_for, kernel, recipe), dtype, compiled).to(device)


def reference_network(graph: Graph, weights: Arrays) -> Network:
    """Without `weights`, it has the graph's own."""
    network = on_norse(graph)
    if weights:
        load_weights(network, weights)
    return network.requires_grad_(False)


def on_norse(graph: Graph) -> Network:
    """The definition: Norse's cell, in fp32, with BN not folded."""
    return Network(graph, partial(_kernel_for, _plain_kernel, NetworkSettings())).eval()


def _kernel_for(kernel: Callable[[Neuron], Kernel], settings: NetworkSettings, lif: Lif) -> Kernel:
    slope = settings.surrogate_slope or SURROGATES[settings.surrogate]
    # The slope is meant for the settings' threshold. A neuron with its own has it to scale.
    unit = lif.threshold / settings.threshold
    return kernel(Neuron.of(lif, settings.surrogate, slope, unit))


def _plain_kernel(neuron: Neuron) -> Kernel:
    from .kernels.plain import PlainKernel  # importing Norse takes seconds

    return PlainKernel(neuron)


def weights_of(module: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def part_of(state: Arrays, part: str) -> Arrays:
    prefix = f"{part}/"
    return {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}


def load_weights(network: Network, weights: Arrays) -> None:
    network.head = nn.Parameter(network.head.new_empty(weights["head"].shape))
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """No gradient, and BN's statistics used but untouched."""
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)


def latents_of(network: Network, samples: np.ndarray) -> np.ndarray:
    """What the head is given, `[N, T, channels]`."""
    with frozen(network):
        parts = [network.features(samples[i : i + _BATCH]) for i in range(0, len(samples), _BATCH)]
    return torch.cat(parts).cpu().numpy()
