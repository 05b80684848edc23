"""Experience replay (ER): new samples and samples from the memory are learnt in one batch."""

from torch import Tensor

from ..learning.memory import Fields
from ..learning.method import Batch, Method


class Er(Method):
    def loss(self, batch: Batch) -> Tensor:
        return self.loss_with(batch, self.replay(batch))

    def loss_with(self, batch: Batch, replayed: Fields) -> Tensor:
        return self.cross_entropy(self.respond(batch, replayed), batch.targets, replayed["targets"])
