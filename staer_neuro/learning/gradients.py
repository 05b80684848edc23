"""Flat gradient vectors and trial steps, for methods that look ahead or edit their gradients."""

import copy
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from ..networks.build import Statistics
from ..networks.executor import Network
from ..networks.transfer import upload
from ..recipe import Resolved

Weights = dict[str, Tensor]  # keyed by the names of the network's parameters


def optimiser_for(network: Network, recipe: Resolved) -> torch.optim.Optimizer:
    kind = torch.optim.Adam if recipe.optimiser == "adam" else torch.optim.SGD
    return kind(network.parameters(), lr=recipe.learning_rate, fused=True)


def gradient_of(loss: Tensor, weights: Iterable[Tensor]) -> Tensor:
    parts = torch.autograd.grad(loss, list(weights), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def set_gradient(weights: Iterable[Tensor], gradient: Tensor) -> None:
    weights = list(weights)
    for weight, part in zip(weights, gradient.split([w.numel() for w in weights]), strict=True):
        # The fused optimiser walks raw memory, so a gradient must be laid out like its weight.
        weight.grad = torch.empty_like(weight).copy_(part.view(weight.shape))


def trial_step(network: Network, optimiser: torch.optim.Optimizer, gradient: Tensor) -> Weights:
    """Return the weights that a step on this gradient would give, without taking the step."""
    twin = copy.deepcopy(optimiser)
    weights = twin.param_groups[0]["params"]
    set_gradient(weights, gradient)
    twin.step()
    return dict(zip(dict(network.named_parameters()), weights, strict=True))


def probe(
    network: Network,
    inputs: np.ndarray | Tensor,
    weights: Weights | None = None,
    statistics: Statistics | None = None,
) -> Tensor:
    """Return the time-averaged logits of `probed_traces`."""
    return probed_traces(network, inputs, weights, statistics).mean(dim=1)


def probed_traces(
    network: Network,
    inputs: np.ndarray | Tensor,
    weights: Weights | None = None,
    statistics: Statistics | None = None,
) -> Tensor:
    """Return the logits at each step, without dropout, penalties or change to the network.

    Batch norm uses the given `statistics`, or else measures those of the inputs.
    """
    with network.probing(measures=statistics is None):
        spare = statistics or {name: value.clone() for name, value in network.named_buffers()}
        return functional_call(network, spare | (weights or {}), (inputs,))


def losses_of(logits: Tensor, targets: np.ndarray) -> Tensor:
    """Return each sample's cross-entropy, given time-averaged logits."""
    (wanted,) = upload(logits.device, targets)
    return functional.cross_entropy(logits, wanted, reduction="none")


def sample_gradients(
    network: Network, samples: np.ndarray, targets: np.ndarray, statistics: Statistics
) -> Iterable[Tensor]:
    """Yield each sample's gradient. Batch norm needs `statistics`, as each sample runs alone."""
    for sample, target in zip(samples[:, None], targets[:, None], strict=True):
        logits = probe(network, sample, statistics=statistics)
        yield gradient_of(losses_of(logits, target).sum(), network.parameters())


def trial_on(
    network: Network, optimiser: torch.optim.Optimizer, samples: np.ndarray, targets: np.ndarray
) -> Weights:
    """Return the weights that a step on these samples would give, without taking the step."""
    loss = losses_of(probe(network, samples), targets).mean()
    return trial_step(network, optimiser, gradient_of(loss, network.parameters()))
