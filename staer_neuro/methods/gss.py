"""Greedy GSS (Aljundi et al., 2019): ER that keeps the samples whose gradients differ most."""

from collections.abc import Iterator

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from staer_datasets.settings import Settings, setting

from ..learning.gradients import sample_gradients
from ..learning.method import Batch
from ..networks.build import Statistics, batch_statistics
from .er import Er

_FIRST_SCORE = 0.1  # given to samples that enter an empty memory


class GssSettings(Settings):
    comparisons: PositiveInt = setting(10, "Stored samples that a new one is compared with")


class Gss(Er):
    settings: GssSettings = GssSettings()
    heeds_selection = False
    remembers_before_step = True
    _statistics: Statistics  # measured anew at each step, so not checkpointed

    def loss(self, batch: Batch) -> Tensor:
        with batch_statistics(self.network) as self._statistics:
            return super().loss(batch)

    def remember(self, batch: Batch) -> None:
        if self.is_offered(batch):
            batch.notes["scores"] = self.scores(batch)
            super().remember(batch)

    def scores(self, batch: Batch) -> np.ndarray:
        """Score each new sample: 1 + its gradient's largest cosine with a stored sample's."""
        if not len(self.memory):
            return np.full(len(batch.targets), _FIRST_SCORE, np.float32)
        drawn = self.memory.draw(self.settings.comparisons, batch.rng)
        stored = torch.stack(list(self._directions(drawn["samples"], drawn["targets"])))
        new = self._directions(batch.samples, batch.targets)
        cosines = torch.stack([(stored @ direction).max() for direction in new])
        return (1 + cosines.nan_to_num()).clamp(min=1e-6).cpu().numpy()

    def _directions(self, samples: np.ndarray, targets: np.ndarray) -> Iterator[Tensor]:
        for gradient in sample_gradients(self.network, samples, targets, self._statistics):
            yield functional.normalize(gradient, dim=0)

    def slots_for(self, batch: Batch, first: int) -> dict[int, int]:
        stored, admitted = self.memory["scores"].astype(np.float64), {}
        for position, score in enumerate(batch.notes["scores"][first:]):
            if score < 1:  # its gradient has a negative cosine with every compared one
                slot = int(batch.rng.choice(len(stored), p=stored / stored.sum()))
                if batch.rng.random() < stored[slot] / (stored[slot] + score):
                    stored[slot], admitted[slot] = score, position
        return admitted
