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
from .kernels import maps
from .kernels.adaptive import AdaptiveNeurons, Form
from .kernels.fused import FusedKernel, NativeKernel
from .kernels.neuron import SURROGATES, Kernel, Neuron

Arrays = dict[str, np.ndarray]
Statistics = dict[str, Tensor]  # keyed by the names of batch norm's buffers
_LATENT_BATCH = 20  # samples in one pass of `latents_of`
_NORM_BATCH = 50  # samples in one pass of `estimate_norms`


def training_network(recipe: Recipe, graph: Graph, device: torch.device) -> Network:
    form: Form = "fused"
    if recipe.kernel == "plain":
        form = "plain"
    elif recipe.compiled and device.type == "cpu" and maps.are_available():
        form = "native"
    dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
    return Network(graph, partial(_kernel_for, form, recipe), dtype, form == "native").to(device)


def reference_network(graph: Graph, weights: Arrays) -> Network:
    """Return the reference network with `weights`, or with the graph's own if that is empty."""
    network = on_norse(graph)
    if weights:
        load_weights(network, weights)
    return network.requires_grad_(False)


def on_norse(graph: Graph) -> Network:
    """Return the reference network: Norse's cell, in fp32, with batch norm not folded."""
    return Network(graph, partial(_kernel_for, "plain", NetworkSettings())).eval()


def _kernel_for(
    form: Form, settings: NetworkSettings, lif: Lif | AdaptiveLif, channels: int
) -> Kernel:
    slope = settings.surrogate_slope or SURROGATES[settings.surrogate]
    # The slope is given for the settings' threshold, and is rescaled for a neuron with another one.
    unit = lif.threshold / settings.threshold
    if isinstance(lif, AdaptiveLif):
        spiking = Neuron.of(Lif(0.0, lif.threshold, "hard"), settings.surrogate, slope, unit)
        return AdaptiveNeurons(lif, channels, spiking, form)
    neuron = Neuron.of(lif, settings.surrogate, slope, unit)
    if form == "plain":
        return _plain_kernel(neuron)
    return NativeKernel(neuron) if form == "native" else FusedKernel(neuron)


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
    running = {
        f"{name}.{buffer}": (getattr(norm, buffer), norm.momentum or 1.0)
        for name, norm in _norms(network).items()
        for buffer in ("running_mean", "running_var")
    }
    before = {name: tensor.clone() for name, (tensor, _) in running.items()}
    measured: Statistics = {}
    yield measured
    # No kernel returns the batch's statistics, but the change of the running ones reveals them.
    for name, (tensor, momentum) in running.items():
        value = before[name].lerp(tensor, 1 / momentum)
        measured[name] = value.clamp(min=0) if name.endswith("var") else value


def _norms(network: nn.Module) -> dict[str, nn.BatchNorm2d]:
    return {name: m for name, m in network.named_modules() if isinstance(m, nn.BatchNorm2d)}
