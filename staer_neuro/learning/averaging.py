"""A moving average of the weights, which is what gets deployed."""

import torch

from ..networks.executor import Network


@torch.no_grad()
def update_average(average: Network, network: Network, rate: float) -> None:
    torch._foreach_lerp_(list(average.parameters()), list(network.parameters()), rate)
