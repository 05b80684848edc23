"""GMED (Jin et al., 2021): ER that edits replayed samples so that a step raises their loss more."""

import numpy as np
import torch
from pydantic import NonNegativeFloat

from staer_datasets.settings import Settings, setting

from ..learning.gradients import Weights, losses_of, probe, trial_on
from ..learning.memory import Fields
from ..learning.method import Batch, Loss
from .er import Er


class GmedSettings(Settings):
    stride: NonNegativeFloat = setting(0.1, "The step size of an edit, on standardized input")
    regulariser: NonNegativeFloat = setting(
        0.01, "The penalty on edits that raise the current loss"
    )


class Gmed(Er):
    settings: GmedSettings = GmedSettings()

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer) -> Loss:
        if not len(self.memory):
            return super().update(batch, optimiser)
        ahead = trial_on(self.network, optimiser, self.augmented(batch), batch.targets)
        slots = self.memory.pick(self.recipe.replay_batch_size, batch.rng)
        replayed = self.memory.at(slots)
        edited = replayed["samples"] + self.edits(replayed, ahead)
        # The memory holds bytes. Stochastic rounding lets edits far below 1 add up on average.
        edited = np.floor(edited + batch.rng.random(edited.shape))
        replayed["samples"] = edited.clip(0, 255).astype(np.uint8)
        self.memory.put(slots, replayed)
        return self.step_on(self.loss_with(batch, replayed), batch, optimiser)

    def edits(self, replayed: Fields, ahead: Weights) -> np.ndarray:
        """Return the change to each replayed sample, in pixel values or event counts."""
        samples, targets = replayed["samples"], replayed["targets"]
        frames = torch.from_numpy(self.network.frames(samples)).requires_grad_()
        before, after = (
            losses_of(probe(self.network, frames, weights), targets).mean()
            for weights in (None, ahead)
        )
        (slope,) = torch.autograd.grad(after - before - self.settings.regulariser * before, frames)
        # `stride` is for standardised inputs. In raw values, the same edit takes the factor std².
        edits = self.settings.stride * np.square(self.recipe.std)[:, None, None] * slope.numpy()
        bins, steps = samples.shape[1], frames.shape[1]
        # The time bins that are summed into one step share that step's edit.
        return np.nan_to_num(edits)[:, np.arange(bins) * steps // bins] * steps / bins
