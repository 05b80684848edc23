"""Fine-tuning with no memory: the lower bound for continual learning."""

from torch import Tensor

from ..learning.method import Batch, Method


class Sgd(Method):
    has_memory = False

    def loss(self, batch: Batch) -> Tensor:
        return self.cross_entropy(self.respond(batch), batch.targets)
