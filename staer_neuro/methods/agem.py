"""A-GEM (Chaudhry et al., 2019): a step may not raise the loss on a batch from earlier tasks."""

import torch
from torch import Tensor

from ..learning.gradients import gradient_of, set_gradient
from ..learning.memory import Fields
from ..learning.method import Batch, Loss, Method


class AveragedGem(Method):
    def loss(self, batch: Batch) -> Tensor:
        return self.cross_entropy(self.respond(batch), batch.targets)

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer) -> Loss:
        loss, weights = self.loss(batch), list(self.network.parameters())
        gradient = gradient_of(loss, weights)
        if self.memory.from_before(batch.task).any():
            old_losses = (
                self.cross_entropy(self.respond_apart(batch, draw), draw["targets"])
                for draw in self.references(batch)
            )
            constraints = torch.stack([gradient_of(each, weights) for each in old_losses])
            if (constraints @ gradient < 0).any():
                gradient = self.project(gradient, constraints)
        set_gradient(weights, gradient)
        self.take_step(batch, optimiser)
        return loss.detach()

    def references(self, batch: Batch) -> list[Fields]:
        """Draw the batches from the memory whose losses must not rise."""
        is_old = self.memory.from_before(batch.task)
        return [self.memory.draw(self.recipe.replay_batch_size, batch.rng, is_old)]

    def project(self, gradient: Tensor, constraints: Tensor) -> Tensor:
        """Return the nearest gradient that has no negative inner product with a constraint."""
        (old,) = constraints
        return gradient - (gradient @ old) / (old @ old).clamp(min=1e-30) * old
