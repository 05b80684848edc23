"""MetaSP (Sun et al., 2022): ER, with each sample weighed by its influence on old and new tasks."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from staer_datasets.settings import Settings, setting

from ..learning.gradients import (
    Weights,
    gradient_of,
    losses_of,
    probe,
    sample_gradients,
    trial_on,
)
from ..learning.memory import Fields
from ..learning.method import Batch, Loss
from ..networks.build import batch_statistics
from .er import Er


class MetaSpSettings(Settings):
    start: float = setting(
        0.9, "The share of a task's training steps that are plain ER", ge=0, le=1
    )
    validation: float = setting(
        0.1, "The size of a validation batch, as a share of `buffer`", gt=0, le=1
    )


class MetaSp(Er):
    settings: MetaSpSettings = MetaSpSettings()

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer) -> Loss:
        course, is_old = batch.course, self.memory.from_before(batch.task)
        if course.step + 1 <= self.settings.start * course.steps or not is_old.any():
            return super().update(batch, optimiser)
        network, replayed = self.network, self.replay(batch)
        samples = self.augmented(batch, replayed)
        targets = np.concatenate([batch.targets, replayed["targets"]])
        with batch_statistics(network) as statistics:
            losses = losses_of(network(samples).mean(dim=1), targets)

        ahead = trial_on(network, optimiser, samples, targets)
        count = max(2, round(self.settings.validation * self.memory.capacity))
        draws = self.memory.draw(count, batch.rng, is_old), course.draw(count, batch.rng)
        stakes, slopes = zip(*(self.validated(draw, ahead) for draw in draws), strict=True)
        towards = torch.stack(slopes)
        # More weight on a sample moves the step against its gradient.
        gradients = sample_gradients(network, samples, targets, statistics)
        influences = torch.stack([-towards @ gradient for gradient in gradients], dim=1)
        weights = 1 - fused(*functional.normalize(influences) * torch.stack(stakes)[:, None])
        weights = weights.clamp(min=0) + 1e-6
        return self.step_on(weights @ losses / weights.sum(), batch, optimiser)

    def validated(self, draw: Fields, ahead: Weights) -> tuple[Tensor, Tensor]:
        """Return a batch's loss, and its gradient, at the weights after the trial step."""
        loss = losses_of(probe(self.network, draw["samples"], ahead), draw["targets"]).mean()
        return loss.detach(), gradient_of(loss, ahead.values())


def fused(old: Tensor, new: Tensor) -> Tensor:
    """Return the convex combination of two influences with the least norm. It opposes neither."""
    share = (new - old) @ new / (new - old).square().sum().clamp(min=1e-30)
    return torch.lerp(new, old, share.clamp(0, 1))
