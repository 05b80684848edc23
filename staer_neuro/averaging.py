"""A moving average of the weights, which is what gets deployed."""

import numpy as np
import torch
from torch import nn

from .networks.resnet import ResNet

_BATCH = 50


@torch.no_grad()
def update_average(average: ResNet, network: ResNet, rate: float) -> None:
    torch._foreach_lerp_(list(average.parameters()), list(network.parameters()), rate)


@torch.no_grad()
def estimate_norms(network: ResNet, samples: np.ndarray, rng: np.random.Generator) -> None:
    """Set BN's statistics from `samples`: averaged weights have none of their own."""
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    network.train()
    batches = np.array_split(rng.permutation(len(samples)), -(-len(samples) // _BATCH))
    for number, positions in enumerate(batches, 1):
        for norm in norms:
            norm.momentum = 1 / number  # a plain mean over the batches
        network.features(samples[positions])
    network.eval()
