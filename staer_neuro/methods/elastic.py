"""ELASTIC: replay, a memory chosen by influence, and an aligner that undoes the latents' drift."""

import numpy as np

from ..learning.heads import balanced_head
from ..learning.memory import Fields
from ..learning.method import FinishedTask
from ..networks.aligner import Aligner, fit_aligner
from ..networks.build import latents_of
from ..networks.executor import Network
from ..recipe import AlignerSettings
from .influence import Influence
from .oracle import UNALIGNED_HEAD, oracle_hits

_MAX_SAMPLES = 2000


class Elastic(Influence):
    needs_previous = True
    has_aligner = True
    settings: AlignerSettings = AlignerSettings()
    oracle_hits = staticmethod(oracle_hits)

    def readout(self, deployed: Network, task: FinishedTask) -> Fields:
        head = super().readout(deployed, task)
        is_old = self.memory.from_before(task.number)
        if self.previous is None or not is_old.any():  # the gate would have nothing to call old
            return head
        remembered = self.memory["samples"][is_old]
        samples = task.some_samples(_MAX_SAMPLES)
        # Each step's latent is aligned by itself, so that the model can still run step by step.
        before, now, old = (
            np.concatenate(latents_of(network, shown))
            for network, shown in [
                (self.previous, samples),
                (deployed, samples),
                (deployed, remembered),
            ]
        )
        aligner = fit_aligner(before, now, old, self.settings, task.rng)
        readout = {f"aligner/{name}": value for name, value in aligner.items()}
        if "head" in head:  # it was fitted on latents that the aligner is going to move
            move = Aligner(aligner).move
            fitted = balanced_head(deployed, self.memory, self.recipe.augment, task.rng, move)
            assert fitted is not None
            readout |= {"head": fitted, UNALIGNED_HEAD: head["head"]}
        return readout
