"""Make torch networks from graphs, and read or set their weights and batch norm statistics."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from staer_export.graph import Graph, Lif
from staer_export.graph.neurons import AdaptiveLif

from ..recipe import NetworkSettings, Recipe
from .executor import Network
from .kernels.adaptive import AdaptiveNeurons
from .kernels.neuron import SURROGATES, Kernel, Neuron
from .kernels.table import PLAIN, Kernels, dtype_of, kernels_for

Arrays = dict[str, np.ndarray]
Statistics = dict[str, Tensor]  # keyed by the names of batch norm's buffers
_RUNNING = "running_mean", "running_var"
_LATENT_BATCH = 20  # samples in one pass of `latents_of`
_NORM_BATCH = 50  # samples in one pass of `estimate_norms`


def training_network(recipe: Recipe, graph: Graph, device: torch.device) -> Network:
    kernels = kernels_for(recipe, device)
    kernel_for = partial(_kernel_for, kernels, recipe)
    return Network(graph, kernel_for, dtype_of(recipe), kernels.products_in_c).to(device)


def reference_network(graph: Graph, weights: Arrays) -> Network:
    """Return the reference network with `weights`, or with the graph's own if that is empty."""
    network = on_norse(graph)
    if weights:
        load_weights(network, weights)
    return network.requires_grad_(False)


def on_norse(graph: Graph) -> Network:
    """Return the reference network: Norse's cell, in fp32, with batch norm not folded."""
    return Network(graph, partial(_kernel_for, PLAIN, NetworkSettings())).eval()


def _kernel_for(
    kernels: Kernels, settings: NetworkSettings, lif: Lif | AdaptiveLif, channels: int
) -> Kernel:
    slope = settings.surrogate_slope or SURROGATES[settings.surrogate]
    # The slope is given for the settings' threshold, and is rescaled for a neuron with another one.
    unit = lif.threshold / settings.threshold
    if isinstance(lif, AdaptiveLif):
        spiking = Neuron.of(Lif(0.0, lif.threshold, "hard"), settings.surrogate, slope, unit)
        return AdaptiveNeurons(lif, channels, spiking, kernels.adaptive)
    return kernels.lif(Neuron.of(lif, settings.surrogate, slope, unit))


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
    """Run a network without gradients, and without updating its batch norm statistics."""
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)


def latents_of(network: Network, samples: np.ndarray) -> np.ndarray:
    """Return the latents that the head reads, `[N, T, channels]`."""
    with frozen(network):
        parts = [
            network.features(samples[i : i + _LATENT_BATCH])
            for i in range(0, len(samples), _LATENT_BATCH)
        ]
    return torch.cat(parts).cpu().numpy()


@torch.no_grad()
def estimate_norms(network: Network, samples: np.ndarray, rng: np.random.Generator) -> None:
    """Estimate batch norm's statistics on `samples`, since averaged weights come without any."""
    norms = _norms(network).values()
    network.train()
    batches = np.array_split(rng.permutation(len(samples)), -(-len(samples) // _NORM_BATCH))
    for number, positions in enumerate(batches if norms else (), 1):
        for norm in norms:
            norm.momentum = 1 / number  # a plain mean over the batches
        network.features(samples[positions])
    network.eval()


@contextmanager
def batch_statistics(network: nn.Module) -> Iterator[Statistics]:
    """Capture batch norm's statistics for the one training pass inside. They are filled on exit."""
    norms = _norms(network)
    names = [f"{name}.{buffer}" for buffer in _RUNNING for name in norms]
    running = [getattr(norm, buffer) for buffer in _RUNNING for norm in norms.values()]
    # On a GPU, each `_foreach` is one launch for all layers.
    before = torch._foreach_mul(running, 1) if norms else ()
    measured: Statistics = {}
    yield measured
    if norms:
        # No kernel returns the batch's statistics, but the change of the running ones reveals them.
        (momentum,) = {norm.momentum or 1.0 for norm in norms.values()}
        torch._foreach_lerp_(before, running, 1 / momentum)
        torch._foreach_clamp_min_(before[len(norms) :], 0)
        measured.update(zip(names, before, strict=True))


def _norms(network: nn.Module) -> dict[str, nn.BatchNorm2d]:
    return {name: m for name, m in network.named_modules() if isinstance(m, nn.BatchNorm2d)}
