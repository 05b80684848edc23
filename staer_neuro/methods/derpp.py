"""DER++ (Buzzega et al., 2020): DER, plus cross-entropy on a second batch from the memory."""

from torch import Tensor

from ..learning.method import Batch
from .der import Der


class DerPlusPlus(Der):
    def loss(self, batch: Batch) -> Tensor:
        loss = super().loss(batch)
        if not len(self.memory):
            return loss
        replayed = self.replay(batch)
        logits = self.respond_apart(batch, replayed)
        return loss + self.settings.beta * self.cross_entropy(logits, replayed["targets"])
