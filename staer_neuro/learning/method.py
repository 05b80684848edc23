"""The base class of continual learning methods, and the records that the loop hands to it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from staer_datasets import Split
from staer_datasets.negatives import negatives, over_background
from staer_datasets.settings import Settings
from staer_export import Bundle

from ..networks.executor import Network, Penalised
from ..networks.transfer import upload
from ..recipe import Recipe, Resolved
from .augment import augment
from .drift import ClassStatistics
from .gradients import probe
from .heads import balanced_head, discriminant, statistics_after_task
from .influence import InfluenceSelection
from .memory import Fields, Memory, Selection, balanced, reservoir

Loss = float | Tensor  # a step's loss; reading a tensor's value would wait for a GPU

_TEMPERATURE = 2.0  # softens both networks' probabilities in distillation


@dataclass(frozen=True)
class Course:
    """The whole task that a batch comes from, and the progress of training on it."""

    train: Split
    targets: np.ndarray
    step: int  # the training step, counted from 0
    steps: int

    def draw(self, count: int, rng: np.random.Generator) -> Fields:
        """Draw up to `count` of the task's samples, with their targets."""
        positions = rng.choice(len(self.train), min(count, len(self.train)), replace=False)
        return {"samples": self.train.read(positions), "targets": self.targets[positions]}


@dataclass(frozen=True)
class Batch:
    """New samples of the current task."""

    samples: np.ndarray  # uint8 [B, F, C, H, W], not augmented
    targets: np.ndarray  # int64 [B]
    rng: np.random.Generator  # this step's only source of randomness, so that resuming is exact
    in_last_epoch: bool
    task: int
    # Arrays with a row for each sample. The rows are stored beside samples that enter the memory.
    notes: Fields = field(default_factory=dict)
    course: Course = field(kw_only=True)


@dataclass(frozen=True)
class FinishedTask:
    number: int
    train: Split
    targets: np.ndarray
    rng: np.random.Generator

    def some_samples(self, count: int) -> np.ndarray:
        """Draw up to `count` of the task's samples at random."""
        return self.train.read(self.rng.permutation(len(self.train))[:count])


class Method(ABC):
    # The class holds the default settings. An instance holds them with the recipe's values applied.
    settings: Settings = Settings()
    has_memory: ClassVar[bool] = True
    default_selection: ClassVar[str] = "reservoir"
    heeds_selection: ClassVar[bool] = True  # False if the method has its own selection rule
    needs_previous: ClassVar[bool] = False
    learns_jointly: ClassVar[bool] = False
    starts_over: ClassVar[bool] = False  # each task has fresh weights, so the average restarts
    has_aligner: ClassVar[bool] = False  # `readout` returns an aligner, which some targets refuse
    trains_weights: ClassVar[bool] = True  # False if `readout` fits a head, and nothing else learns
    max_latents: ClassVar[float] = math.inf  # the most features that the head may read
    # If True, `remember` and `record` run before the optimiser changes the weights.
    remembers_before_step: ClassVar[bool] = False

    def __init__(self, network: Network, recipe: Resolved) -> None:
        self.network, self.recipe = network, recipe
        if self.has_own_table():
            self.settings = recipe.table(recipe.method, self.settings)
        elif shared := Recipe.shared_table_name(type(self.settings)):
            self.settings = getattr(recipe, shared)
        self.memory = Memory(recipe.buffer if self.has_memory else 0)
        self.select = selection_named(recipe.selection, recipe)
        # If `keeps_previous`, this is the network as the last task left it.
        self.previous: Network | None = None
        self.statistics: ClassStatistics | None = None  # those of the compensated head
        # The moving average of the weights. The learner sets it, before the first task.
        self.deployed_average: Network
        # Other networks that the method keeps. Their heads grow with the main network's.
        self.companions: dict[str, Network] = {}
        self.background: np.ndarray | None = None  # the user's samples of no class, if any
        # Anything else that must survive a checkpoint.
        self.state: Fields = {}

    @classmethod
    def has_own_table(cls) -> bool:
        """Whether the settings are in a recipe table named after the method, not a shared one."""
        kind = type(cls.settings)
        return kind is not Settings and Recipe.shared_table_name(kind) is None

    @classmethod  # noqa: B027
    def check_recipe(cls, recipe: Recipe) -> None:
        """Raise RecipeError, before any work is done, if the method can't use this recipe."""

    def keeps_previous(self) -> bool:
        return bool(self.needs_previous or self.recipe.distil or self.recipe.head == "compensated")

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor: ...

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer) -> Loss:
        """Train on one batch, clear the gradients, and return the loss to log."""
        return self.step_on(self.loss(batch), batch, optimiser)

    def step_on(self, loss: Tensor, batch: Batch, optimiser: torch.optim.Optimizer) -> Loss:
        loss.backward()
        self.take_step(batch, optimiser)
        return loss.detach()

    def take_step(self, batch: Batch, optimiser: torch.optim.Optimizer) -> None:
        """Take an optimiser step on the current gradients, and offer the batch to the memory."""
        if self.remembers_before_step:
            self.remember(batch)
        optimiser.step()
        optimiser.zero_grad()
        if not self.remembers_before_step:
            self.remember(batch)

    def begin_task(self) -> None:  # noqa: B027
        """Called once the head has grown for the task's classes."""

    def record(self, samples: np.ndarray) -> Fields:
        """Return the arrays to store beside samples that enter the memory."""
        return {}

    def end_task(self, task: FinishedTask) -> None:  # noqa: B027
        """Called after the task's last step, while its data is still available."""

    def readout(self, deployed: Network, task: FinishedTask) -> Fields:
        """Return the arrays to export in place of the trained head, if there are any."""
        known, self.statistics = self.statistics, None  # only this head keeps them up to date
        if self.recipe.head == "trained":
            return {}
        memory, settings, rng = self.memory, self.recipe.augment, task.rng
        # A task that would fit into the memory has too few samples to show how the network drifted.
        is_large = len(task.train) > memory.capacity
        if self.recipe.head == "compensated" and len(memory) and (is_large or known):
            entries = memory.at(np.flatnonzero(memory.from_before(task.number)))
            earlier = None if self.previous is None else (self.previous, known, entries)
            self.statistics = statistics_after_task(
                deployed, task.train, task.targets, settings, rng, earlier
            )
        head = None
        if not (self.statistics and is_large):
            head = balanced_head(deployed, memory, settings, rng)
        if head is None and self.statistics and self.statistics.counts.all():
            head = discriminant(self.statistics)
        return {} if head is None else {"head": head}

    @staticmethod
    def oracle_hits(bundle: Bundle, test: Split, is_old: np.ndarray) -> Fields:
        """Return a mask of the correct samples for each evaluation that uses the test label."""
        return {}

    def remember(self, batch: Batch) -> None:
        """Offer a batch to the memory. Once the memory is full, `slots_for` decides."""
        if not self.is_offered(batch):
            return
        memory = self.memory
        free = min(memory.capacity - len(memory), len(batch.targets))
        self._admit(batch, {len(memory) + i: i for i in range(free)})
        memory.count(batch.targets[:free], self.network.classes)
        if free < len(batch.targets):
            chosen = self.slots_for(batch, free)
            self._admit(batch, {slot: free + position for slot, position in chosen.items()})
            memory.count(batch.targets[free:], self.network.classes)

    def is_offered(self, batch: Batch) -> bool:
        is_time = batch.in_last_epoch or self.recipe.admit == "every-epoch"
        return is_time and self.memory.capacity > 0

    def slots_for(self, batch: Batch, first: int) -> dict[int, int]:
        """Choose slots of a full memory for the samples from `first` on: {slot: index − first}."""
        return self.select(self.memory, batch.samples[first:], batch.targets[first:], batch.rng)

    def _admit(self, batch: Batch, admitted: dict[int, int]) -> None:
        if positions := list(admitted.values()):
            entries = {
                "samples": batch.samples[positions],
                "targets": batch.targets[positions],
                "tasks": np.full(len(positions), batch.task),
                **{name: values[positions] for name, values in batch.notes.items()},
            }
            self.memory.put(np.array(list(admitted)), entries | self.record(entries["samples"]))

    def replay(self, batch: Batch) -> Fields:
        """Draw a batch from the memory. An empty memory gives empty samples and targets."""
        if not len(self.memory):
            return {"samples": batch.samples[:0], "targets": batch.targets[:0]}
        return self.memory.draw(self.recipe.replay_batch_size, batch.rng)

    def augmented(self, batch: Batch, *replayed: Fields) -> np.ndarray:
        """Return the new samples followed by the replayed ones, all augmented."""
        samples, source = _joined(batch, replayed), self.recipe.augment.signal or "events"
        if self.background is not None:
            samples = over_background(samples, self.background, source, batch.rng)
        return augment(samples, self.recipe.augment, batch.rng, new=len(batch.targets))

    def respond(self, batch: Batch, *replayed: Fields) -> Tensor:
        """Return logits `[B, T, classes]` for the new and then replayed samples, in one pass."""
        if not self.recipe.augment.negatives:
            return self.network(self.augmented(batch, *replayed))
        # Samples of no class share the pass, since they alone would distort batch norm.
        made = self._negatives(batch, *replayed)
        logits = self.network(self.augmented(batch, *replayed, {"samples": made}))
        indifference = -logits[-len(made) :].mean(dim=1).log_softmax(dim=1).mean()
        return Penalised.apply(logits[: -len(made)], self.recipe.augment.negatives * indifference)

    def _negatives(self, batch: Batch, *replayed: Fields) -> np.ndarray:
        """Make samples for which all classes should be equally likely (Hendrycks et al., 2019)."""
        samples, settings = _joined(batch, replayed), self.recipe.augment
        count = math.ceil(settings.negatives * len(samples))
        return negatives(samples, settings.signal or "events", count, batch.rng)

    def respond_apart(self, batch: Batch, replayed: Fields) -> Tensor:
        """Return logits for the replayed samples, from a pass with its own batch statistics."""
        return self.network(augment(replayed["samples"], self.recipe.augment, batch.rng, new=0))

    def cross_entropy(self, logits: Tensor, *targets: np.ndarray | Tensor) -> Tensor:
        """Return the function `cross_entropy` with the recipe's label smoothing."""
        return cross_entropy(logits, *targets, smoothing=self.recipe.label_smoothing or 0.0)

    def distillation(self, samples: np.ndarray | Tensor, logits: Tensor) -> Tensor:
        """Return the loss of `distil` (Li and Hoiem, 2016), which the loop adds to every pass."""
        assert self.previous is not None and self.recipe.distil
        with torch.no_grad():
            wanted = (probe(self.previous, samples) / _TEMPERATURE).softmax(dim=1)
        old = logits.mean(dim=1)[:, : self.previous.classes] / _TEMPERATURE
        return self.recipe.distil * _TEMPERATURE**2 * functional.cross_entropy(old, wanted)


def _joined(batch: Batch, replayed: tuple[Fields, ...]) -> np.ndarray:
    return np.concatenate([batch.samples, *(draw["samples"] for draw in replayed)])


def cross_entropy(logits: Tensor, *targets: np.ndarray | Tensor, smoothing: float = 0.0) -> Tensor:
    """Return the mean cross-entropy of logits `[B, T, classes]`, averaged over time first."""
    wanted = targets[0]
    if len(targets) > 1 or not (isinstance(wanted, Tensor) and wanted.device == logits.device):
        (wanted,) = upload(logits.device, np.concatenate(targets))
    return functional.cross_entropy(logits.mean(dim=1), wanted, label_smoothing=smoothing)


def selection_named(name: str, recipe: Resolved) -> Selection:
    if name == "influence":
        return InfluenceSelection(recipe)
    return balanced if name == "balanced" else reservoir
