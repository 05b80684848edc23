"""Distillation of the previous task's network (Li and Hoiem, 2016), which any method can add."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..networks.executor import Network
from .gradients import probe

_TEMPERATURE = 2.0


def distillation(
    previous: Network, weight: float, samples: np.ndarray | Tensor, logits: Tensor
) -> Tensor:
    """Return a loss on how the logits of the old classes differ from the previous network's."""
    with torch.no_grad():
        wanted = (probe(previous, samples) / _TEMPERATURE).softmax(dim=1)
    old = logits.mean(dim=1)[:, : previous.classes] / _TEMPERATURE
    return weight * _TEMPERATURE**2 * functional.cross_entropy(old, wanted)
