"""What every method has, and the few moments at which the training loop turns to it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..augment import augment
from ..memory import Fields, Memory
from ..networks.resnet import ResNet
from ..recipe import Recipe
from ..selection.reservoir import reservoir


@dataclass(frozen=True)
class Batch:
    """New samples of the current task."""

    samples: np.ndarray  # uint8 [B, F, C, H, W], not augmented
    targets: np.ndarray  # int64 [B]
    rng: np.random.Generator  # this step's only source of randomness, so that resuming is exact
    in_last_epoch: bool


class Method(ABC):
    has_memory: ClassVar[bool] = True

    def __init__(self, network: ResNet, recipe: Recipe) -> None:
        self.network, self.recipe = network, recipe
        self.memory = Memory(recipe.buffer if self.has_memory else 0)
        # Anything else that must survive a checkpoint.
        self.state: Fields = {}

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    def begin_task(self) -> None:  # noqa: B027
        """Called once the head has grown for the task's classes."""

    def record(self, samples: np.ndarray) -> Fields:
        """What to store beside samples that enter the memory."""
        return {}

    def remember(self, batch: Batch) -> None:
        """Offer a batch to the memory, after the optimiser has stepped on it."""
        if not self.memory.capacity:
            return
        if self.recipe.admit == "last-epoch" and not batch.in_last_epoch:
            return
        if admitted := reservoir(self.memory, batch.targets, batch.rng):
            positions = list(admitted.values())
            entries = {"samples": batch.samples[positions], "targets": batch.targets[positions]}
            self.memory.put(np.array(list(admitted)), entries | self.record(entries["samples"]))

    def replay(self, batch: Batch) -> Fields:
        """A draw from the memory. While that is empty, it has no samples and no targets."""
        if not len(self.memory):
            return {"samples": batch.samples[:0], "targets": batch.targets[:0]}
        return self.memory.draw(self.recipe.replay_batch_size or len(batch.targets), batch.rng)

    def respond(self, batch: Batch, *replayed: Fields) -> Tensor:
        """Logits `[B, T, classes]` for the new samples and then the replayed, in one pass."""
        samples = np.concatenate([batch.samples, *(draw["samples"] for draw in replayed)])
        return self.network(augment(samples, self.recipe.augment, batch.rng))


def cross_entropy(logits: Tensor, *targets: np.ndarray) -> Tensor:
    """Of the time-mean logits."""
    wanted = torch.from_numpy(np.concatenate(targets)).to(logits.device)
    return functional.cross_entropy(logits.mean(dim=1), wanted)
