"""The LIF neuron's parameters, its surrogate gradients, and what every kernel shares."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

# In the order that lif.c numbers them, each with its default slope.
SURROGATES = {"arctan": 2.0, "sigmoid": 4.0, "triangle": 1.0, "straight-through": 1.0}


@dataclass(frozen=True)
class Neuron:
    decay: float = 0.5
    threshold: float = 1.0
    reset: str = "hard"
    surrogate: str = "arctan"
    slope: float = 2.0

    def surrogate_gradient(self, excess: Tensor) -> Tensor:
        """What stands in for the spike's derivative, at `excess` above the threshold."""
        match self.surrogate:
            case "arctan":
                scaled = excess * (math.pi * self.slope / 2)
                return scaled.square_().add_(1).reciprocal_().mul_(self.slope / 2)
            case "sigmoid":
                sigmoid = torch.sigmoid(self.slope * excess)
                return self.slope * sigmoid * (1 - sigmoid)
            case "triangle":
                return (1 - self.slope * excess.abs()).clamp_(min=0)
        return torch.ones_like(excess)


class Kernel(Protocol):
    def __call__(
        self,
        drive: Tensor,
        norm: nn.BatchNorm2d | None,
        shortcut: Tensor | None,
        steps: int,
        static: bool,
    ) -> Tensor:
        """The spikes for `norm(drive) + shortcut`, as `[steps·B, C, H, W]`, step after step.

        A `static` drive holds one step, which stands for all of them.
        """


def normalise(drive: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """BN over time, batch and space. A single value has no statistics, and takes the stored."""
    training = norm.training and drive.numel() > drive.shape[1]
    return nn.functional.batch_norm(
        drive,
        norm.running_mean,
        norm.running_var,
        norm.weight,
        norm.bias,
        training,
        norm.momentum or 0.0,
        norm.eps,
    )


def input_current(drive: Tensor, norm: nn.BatchNorm2d | None, shortcut: Tensor | None) -> Tensor:
    """A tensor of its own, which the caller may overwrite."""
    current = drive.clone() if norm is None else normalise(drive, norm)
    return current if shortcut is None else current + shortcut
