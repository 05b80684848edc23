"""Networks from settings, and their weights as numpy arrays."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from staer_export.graph import Graph, Shape

from ..recipe import NetworkSettings, Recipe
from .executor import Network
from .kernels import native
from .kernels.fused import FusedKernel
from .kernels.neuron import SURROGATES, Kernel, Neuron
from .kernels.relu import relu_kernel
from .lowering import lower

Arrays = dict[str, np.ndarray]
_BATCH = 20


def neuron_of(settings: NetworkSettings) -> Neuron:
    slope = settings.surrogate_slope or SURROGATES[settings.surrogate]
    return Neuron(settings.decay, settings.threshold, settings.reset, settings.surrogate, slope)


def _plain_kernel(settings: NetworkSettings) -> Kernel:
    if settings.ann:
        return relu_kernel
    from .kernels.plain import PlainKernel  # importing Norse takes seconds

    return PlainKernel(neuron_of(settings))


def training_network(recipe: Recipe, input_shape: Shape, device: torch.device) -> Network:
    if recipe.kernel == "plain" or recipe.ann:
        kernel = _plain_kernel(recipe)
    elif recipe.compiled and device.type == "cpu" and native.is_available():
        kernel = native.NativeKernel(neuron_of(recipe))
    else:
        kernel = FusedKernel(neuron_of(recipe))
    dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
    return Network(recipe, input_shape[0], kernel, dtype, recipe.seed).to(device)


def untrained_graph(settings: NetworkSettings, input_shape: Shape) -> Graph:
    """What would be exported before any training: enough to see whether a target takes it."""
    network = Network(settings, input_shape[0], relu_kernel)
    network.grow_head(2, np.random.default_rng(0))
    return lower(network, input_shape)


def reference_network(settings: NetworkSettings, input_shape: Shape, weights: Arrays) -> Network:
    """The definition: Norse's cell, in fp32, with BN not folded."""
    network = Network(settings, input_shape[0], _plain_kernel(settings))
    load_weights(network, weights)
    return network.eval().requires_grad_(False)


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
