"""GEM (Lopez-Paz and Ranzato, 2017): a step may not raise the loss of any one earlier task."""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from scipy.optimize import nnls
from torch import Tensor

from staer_datasets.settings import Settings, setting

from ..learning.memory import Fields
from ..learning.method import Batch
from .agem import AveragedGem


class GemSettings(Settings):
    margin: NonNegativeFloat = setting(
        0.5, "The least weight of each earlier task's gradient in a projected step"
    )
    samples: PositiveInt = setting(64, "The most samples used for each earlier task's gradient")


class Gem(AveragedGem):
    settings: GemSettings = GemSettings()

    def references(self, batch: Batch) -> list[Fields]:
        tasks = self.memory["tasks"]
        earlier = np.unique(tasks[tasks < batch.task])
        return [self.memory.draw(self.settings.samples, batch.rng, tasks == t) for t in earlier]

    def project(self, gradient: Tensor, constraints: Tensor) -> Tensor:
        return nearest(gradient + self.settings.margin * constraints.sum(dim=0), constraints)


def nearest(gradient: Tensor, constraints: Tensor) -> Tensor:
    """Project by solving the dual problem: minimise `‖gradient + constraintsᵀ·v‖` for `v ≥ 0`."""
    vectors = torch.cat([constraints, gradient[None]]).double()
    products = (vectors @ vectors.T).cpu().numpy()
    if not np.isfinite(products).all():
        return gradient  # training has diverged, which the loop reports
    # Only the inner products matter, so short vectors with the same products replace the gradients.
    values, axes = np.linalg.eigh(products)
    short = np.sqrt(values.clip(min=0))[:, None] * axes.T
    amounts, _ = nnls(short[:, :-1], -short[:, -1])
    return gradient + torch.from_numpy(amounts).to(gradient) @ constraints
