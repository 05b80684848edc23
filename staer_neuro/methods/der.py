"""Dark experience replay (Buzzega et al., 2020): replayed samples must match their stored logits.

New and replayed samples take separate passes, so that each has its own batch norm statistics.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..learning.memory import Fields
from ..learning.method import Batch, Method
from ..recipe import DerSettings


class Der(Method):
    settings: DerSettings = DerSettings()

    def begin_task(self) -> None:
        self.memory.widen("logits", self.network.classes)

    def loss(self, batch: Batch) -> Tensor:
        loss = self.cross_entropy(self.respond(batch), batch.targets)
        if not len(self.memory):
            return loss
        replayed = self.replay(batch)
        distance = logit_distance(self.respond_apart(batch, replayed), replayed["logits"])
        return loss + self.settings.alpha * distance

    def respond(self, batch: Batch, *replayed: Fields) -> Tensor:
        logits = super().respond(batch, *replayed)
        batch.notes["logits"] = logits.detach().mean(dim=1)[: len(batch.targets)].cpu().numpy()
        return logits

    def remember(self, batch: Batch) -> None:
        if "logits" not in batch.notes:  # a subclass's loss has made its own pass
            with torch.no_grad():
                self.respond(batch)
        super().remember(batch)


def logit_distance(logits: Tensor, stored: np.ndarray) -> Tensor:
    # A class that is newer than a stored sample takes that sample's lowest stored logit as its
    # target. DER has no other loss on old samples, so without a target that logit would rise.
    wanted = np.where(np.isnan(stored), np.nanmin(stored, axis=1, keepdims=True), stored)
    return functional.mse_loss(logits.mean(dim=1), torch.from_numpy(wanted).to(logits.device))
