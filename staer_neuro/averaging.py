"""A moving average of the weights, which is what gets deployed."""

import torch

from .networks.resnet import ResNet


@torch.no_grad()
def update_average(average: ResNet, network: ResNet, rate: float) -> None:
    torch._foreach_lerp_(list(average.parameters()), list(network.parameters()), rate)
