"""MIR (Aljundi et al., 2019): ER that replays the samples whose loss a step would raise most."""

import torch
from pydantic import PositiveInt

from staer_datasets.settings import Settings, setting

from ..learning.gradients import Weights, losses_of, probe, trial_on
from ..learning.memory import Fields
from ..learning.method import Batch, Loss
from .er import Er


class MirSettings(Settings):
    pool: PositiveInt = setting(5, "Candidates drawn for each replayed sample")


class Mir(Er):
    settings: MirSettings = MirSettings()

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer) -> Loss:
        if not len(self.memory):
            return super().update(batch, optimiser)
        ahead = trial_on(self.network, optimiser, self.augmented(batch), batch.targets)
        replayed = self.most_interfered(batch, ahead)
        return self.step_on(self.loss_with(batch, replayed), batch, optimiser)

    @torch.no_grad()
    def most_interfered(self, batch: Batch, ahead: Weights) -> Fields:
        count = self.recipe.replay_batch_size
        candidates = self.memory.draw(self.settings.pool * count, batch.rng)
        before, after = (
            losses_of(probe(self.network, candidates["samples"], weights), candidates["targets"])
            for weights in (None, ahead)
        )
        worst = (after - before).argsort(descending=True, stable=True)[:count].cpu().numpy()
        return {name: values[worst] for name, values in candidates.items()}
