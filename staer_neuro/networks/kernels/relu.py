"""The ANN twin's layer: ReLU in place of the neuron."""

import torch
from torch import Tensor, nn

from .neuron import Carried, input_current


def relu_kernel(
    drive: Tensor,
    norm: nn.BatchNorm2d | None,
    shortcut: Tensor | None,
    steps: int,
    static: bool,
    carried: Carried | None = None,
) -> Tensor:
    current = input_current(drive, norm, shortcut)
    activity = current.relu() if current is drive else current.relu_()
    return torch.cat([activity] * steps) if static and steps > 1 else activity
