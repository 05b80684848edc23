"""What stands in a neuron's place and keeps nothing: the ANN twin's ReLU, and a stream."""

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
    return stream_kernel(activity, None, None, steps, static)


def stream_kernel(
    drive: Tensor,
    norm: nn.BatchNorm2d | None,
    shortcut: Tensor | None,
    steps: int,
    static: bool,
    carried: Carried | None = None,
) -> Tensor:
    current = input_current(drive, norm, shortcut)
    return torch.cat([current] * steps) if static and steps > 1 else current
