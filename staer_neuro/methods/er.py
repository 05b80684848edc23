"""Experience replay: new and remembered samples, learnt together."""

from torch import Tensor

from ..learning.method import Batch, Method, cross_entropy


class Er(Method):
    def loss(self, batch: Batch) -> Tensor:
        replayed = self.replay(batch)
        return cross_entropy(self.respond(batch, replayed), batch.targets, replayed["targets"])
