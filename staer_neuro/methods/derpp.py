"""DER++ (Buzzega et al., 2020): DER, and a second draw that is learnt by its labels."""

from torch import Tensor

from .base import Batch, cross_entropy
from .der import Der, logit_distance


class DerPlusPlus(Der):
    def loss(self, batch: Batch) -> Tensor:
        first, second = self.replay(batch), self.replay(batch)
        sizes = [len(batch.targets), len(first["targets"]), len(second["targets"])]
        new, distilled, labelled = self.respond(batch, first, second).split(sizes)
        loss = cross_entropy(new, batch.targets)
        if not len(self.memory):
            return loss
        return (
            loss
            + self.recipe.der.alpha * logit_distance(distilled, first["logits"])
            + self.recipe.der.beta * cross_entropy(labelled, second["targets"])
        )
