"""iCaRL (Rebuffi et al., 2017): distillation, a memory chosen by herding, and nearest means."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..learning.heads import nearest_mean_head, unit
from ..learning.memory import Fields
from ..learning.method import Batch, FinishedTask, Method
from ..networks.build import frozen, latents_of
from ..networks.executor import Network

_MAX_CANDIDATES = 2000  # the most new samples of one class that herding considers


class Icarl(Method):
    heeds_selection = False
    needs_previous = True

    def loss(self, batch: Batch) -> Tensor:
        replayed = self.replay(batch)
        samples = self.augmented(batch, replayed)
        logits = self.network(samples).mean(dim=1)
        targets = np.concatenate([batch.targets, replayed["targets"]])
        wanted = torch.eye(self.network.classes)[targets].to(logits.device)
        if self.previous is not None:
            old = self.previous.classes
            # New samples of an old class keep their label, as the old network never saw them.
            is_replayed = np.arange(len(targets)) >= len(batch.targets)
            distilled = np.flatnonzero((targets >= old) | is_replayed).tolist()
            with frozen(self.previous):
                wanted[distilled, :old] = self.previous(samples).mean(dim=1).sigmoid()[distilled]
        return functional.binary_cross_entropy_with_logits(logits, wanted)

    def remember(self, batch: Batch) -> None:
        """Do nothing: the memory changes only in `end_task`."""

    def end_task(self, task: FinishedTask) -> None:
        classes, memory = self.network.classes, self.memory
        exemplars = []
        for target, slots in enumerate(np.array_split(np.arange(memory.capacity), classes)):
            fresh = task.rng.permutation(np.flatnonzero(task.targets == target))
            samples = task.train.read(fresh[: max(_MAX_CANDIDATES, len(slots))])
            if len(memory):
                samples = np.concatenate([memory["samples"][memory["targets"] == target], samples])
            if len(fresh):
                latents = unit(latents_of(self.network, samples).mean(axis=1))
                samples = samples[herd(latents, len(slots))]
            exemplars.append(samples[: len(slots)])
        targets = np.repeat(np.arange(classes), [len(samples) for samples in exemplars])
        memory.replace({"samples": np.concatenate(exemplars), "targets": targets})

    def readout(self, deployed: Network, task: FinishedTask) -> Fields:
        return {"head": nearest_mean_head(deployed, self.memory)} if len(self.memory) else {}


def herd(latents: np.ndarray, count: int) -> list[int]:
    """Choose samples greedily, so that their running mean stays nearest to the mean of all."""
    centred, total = latents - latents.mean(axis=0), np.zeros(latents.shape[1])
    chosen: list[int] = []
    for _ in range(min(count, len(latents))):
        distances = np.square(total + centred).sum(axis=1)
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
        total += centred[chosen[-1]]
    return chosen
