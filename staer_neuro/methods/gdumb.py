"""GDumb (Prabhu et al., 2020): a balanced memory, and a network trained from scratch on it alone.

The task's samples only fill the memory. Training takes as many steps as in other methods.
"""

import copy

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from staer_datasets.settings import Settings, setting

from ..learning.augment import augment
from ..learning.method import Batch, Loss, Method
from ..networks.executor import Network
from ..recipe import Recipe, RecipeError, Resolved


class GdumbSettings(Settings):
    cutmix: NonNegativeFloat = setting(
        1.0, "CutMix's α, used in half of the training steps; 0 turns it off"
    )


class Gdumb(Method):
    settings: GdumbSettings = GdumbSettings()
    default_selection = "balanced"
    starts_over = True

    def __init__(self, network: Network, recipe: Resolved) -> None:
        super().__init__(network, recipe)
        self.companions["untrained"] = copy.deepcopy(network)

    @classmethod
    def check_recipe(cls, recipe: Recipe) -> None:
        if not recipe.buffer:
            raise RecipeError("`gdumb` learns from the memory alone. Give a `buffer` above 0.")

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer) -> Loss:
        if batch.course.step == 0:
            self.fill_memory(batch)
            self.network.load_state_dict(self.companions["untrained"].state_dict())
        return super().update(batch, optimiser)

    def fill_memory(self, batch: Batch) -> None:
        train, size = batch.course.train, self.recipe.batch_size
        order = batch.rng.permutation(len(train))
        targets = np.split(batch.course.targets[order], range(size, len(order), size))
        for offered in zip(train.select(order).batches(size), targets, strict=True):
            super().remember(Batch(*offered, batch.rng, True, batch.task, course=batch.course))

    def remember(self, batch: Batch) -> None:
        """Do nothing: `fill_memory` has offered the whole task before the first step."""

    def loss(self, batch: Batch) -> Tensor:
        rng, alpha = batch.rng, self.settings.cutmix
        drawn = self.memory.draw(self.recipe.batch_size + self.recipe.replay_batch_size, rng)
        samples, targets = augment(drawn["samples"], self.recipe.augment, rng), drawn["targets"]
        pasted = 0.0
        if alpha and rng.random() < 0.5:
            samples, pasted = cut_and_mix(samples, rng.beta(alpha, alpha), rng)
        logits = self.network(samples)
        own, other = (self.cross_entropy(logits, each) for each in (targets, np.roll(targets, 1)))
        return (1 - pasted) * own + pasted * other


def cut_and_mix(
    samples: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """CutMix: paste a box of the previous sample into each. Also return the box's share of area."""
    rows, columns = (
        np.abs(np.arange(side) - rng.integers(side)) < side * np.sqrt(share) / 2
        for side in samples.shape[-2:]
    )
    box = np.outer(rows, columns)
    return np.where(box, np.roll(samples, 1, axis=0), samples), float(box.mean())
