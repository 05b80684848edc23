"""A moving average of the weights, which is what gets deployed."""

import torch

from ..networks.executor import Network


def averaging_rate(reach: float, step: int, steps: int, is_fresh: bool) -> float:
    """For an average that reaches back so many tasks, of so many `steps` each."""
    rate = min(1, 1 / (reach * steps))
    # A fresh network has nothing worth keeping behind it, only the random start.
    return max(rate, 4 / (step + 4)) if is_fresh else rate


@torch.no_grad()
def update_average(average: Network, network: Network, rate: float) -> None:
    torch._foreach_lerp_(list(average.parameters()), list(network.parameters()), rate)
