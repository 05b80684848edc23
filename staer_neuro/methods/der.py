"""Dark experience replay (Buzzega et al., 2020): replayed samples keep their stored logits."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..memory import Fields
from ..networks.build import frozen
from .base import Batch, Method, cross_entropy


class Der(Method):
    def begin_task(self) -> None:
        self.memory.widen("logits", self.network.classes)

    def loss(self, batch: Batch) -> Tensor:
        replayed = self.replay(batch)
        logits, new = self.respond(batch, replayed), len(batch.targets)
        loss = cross_entropy(logits[:new], batch.targets)
        if not len(self.memory):
            return loss
        return loss + self.recipe.der.alpha * logit_distance(logits[new:], replayed["logits"])

    def record(self, samples: np.ndarray) -> Fields:
        with frozen(self.network):
            return {"logits": self.network(samples).mean(dim=1).cpu().numpy()}


def logit_distance(logits: Tensor, stored: np.ndarray) -> Tensor:
    # A class that came after a sample was stored is as unlikely as the least likely before it.
    # Left free, its logit would rise unopposed: the stored logits are DER's only defence.
    wanted = np.where(np.isnan(stored), np.nanmin(stored, axis=1, keepdims=True), stored)
    return functional.mse_loss(logits.mean(dim=1), torch.from_numpy(wanted).to(logits.device))
