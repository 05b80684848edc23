"""BN's statistics: estimated anew, or taken from one training pass."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from .executor import Network

Statistics = dict[str, Tensor]  # by the name of BN's buffer
_BATCH = 50


def _norms(network: nn.Module) -> dict[str, nn.BatchNorm2d]:
    return {name: m for name, m in network.named_modules() if isinstance(m, nn.BatchNorm2d)}


@torch.no_grad()
def estimate_norms(network: Network, samples: np.ndarray, rng: np.random.Generator) -> None:
    """Set BN's statistics from `samples`: averaged weights have none of their own."""
    norms = _norms(network).values()
    network.train()
    batches = np.array_split(rng.permutation(len(samples)), -(-len(samples) // _BATCH))
    for number, positions in enumerate(batches, 1):
        for norm in norms:
            norm.momentum = 1 / number  # a plain mean over the batches
        network.features(samples[positions])
    network.eval()


@contextmanager
def batch_statistics(network: nn.Module) -> Iterator[Statistics]:
    """Filled, on leaving, with what BN measured in the one training pass made inside."""
    running = {
        f"{name}.{buffer}": (getattr(norm, buffer), norm.momentum or 1.0)
        for name, norm in _norms(network).items()
        for buffer in ("running_mean", "running_var")
    }
    before = {name: tensor.clone() for name, (tensor, _) in running.items()}
    measured: Statistics = {}
    yield measured
    # No kernel returns them, but each moves the running ones a known share of the way there.
    for name, (tensor, momentum) in running.items():
        value = before[name].lerp(tensor, 1 / momentum)
        measured[name] = value.clamp(min=0) if name.endswith("var") else value
