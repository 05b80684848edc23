"""The training loop, and the `Learner`, which holds all the state that training changes."""

import copy
import math
from collections.abc import Iterator
from enum import IntEnum
from typing import SupportsFloat

import numpy as np
import torch
from torch import nn

from staer_datasets import Split
from staer_export.graph import Graph

from ..networks.build import (
    Arrays,
    estimate_norms,
    load_weights,
    part_of,
    training_network,
    weights_of,
)
from ..networks.executor import Network, spike_costs
from ..networks.quantization import QuantizedWeights, quantization_options
from ..networks.transfer import LateNumber
from ..recipe import Resolved
from .drift import ClassStatistics
from .errors import TrainingDiverged
from .gradients import optimiser_for
from .method import Batch, Course, FinishedTask, Loss, Method

# Batch norm's statistics are estimated on the memory, or on the task if the memory is smaller than
# this minimum.
_MIN_NORM_SAMPLES = 16
_MAX_NORM_SAMPLES = 1000


class RandomStream(IntEnum):
    """Each use of randomness has its own stream, so that none shifts the numbers of another."""

    HEAD = 1
    ORDER = 2
    STEP = 3
    END = 4
    DROPOUT = 5


class Learner:
    """The network, the moving average of its weights, the method and the optimiser."""

    def __init__(self, recipe: Resolved, graph: Graph, method: type[Method]) -> None:
        self.recipe = recipe
        self.network = training_network(recipe, graph, torch.device(recipe.device))
        self.network.freeze(recipe.freeze or 0)
        if recipe.train_rounded:
            self.network.weight_transform = QuantizedWeights(graph, quantization_options(recipe))
        self.average = copy.deepcopy(self.network)
        if recipe.synops_penalty:
            self.network.spike_costs = spike_costs(graph, recipe.synops_penalty)
        self.method = method(self.network, recipe)
        self.method.deployed_average = self.average
        self.readout: Arrays = {}  # arrays that are deployed in place of the average's own
        self.optimiser: torch.optim.Optimizer | None = None  # None between tasks
        self.task = 0  # counted from 1
        self.step = 0  # optimiser steps taken in this task
        self._unchecked: tuple[SupportsFloat, int] | None = None  # a loss, and its step

    def rng(self, stream: RandomStream, index: int = 0) -> np.random.Generator:
        """Derive a generator from the seed and the position, so checkpoints store no RNG state."""
        return np.random.default_rng([self.recipe.seed, stream, self.task, index])

    @property
    def tasks_done(self) -> int:
        return self.task if self.optimiser is None else self.task - 1

    @property
    def networks(self) -> dict[str, Network]:
        """Every network whose head grows with the classes, keyed by its prefix in a checkpoint."""
        others = {f"companion/{name}": each for name, each in self.method.companions.items()}
        return {"network": self.network, "average": self.average, **others}

    def begin_task(self, classes: int) -> None:
        if self.task and self.method.keeps_previous():
            self.method.previous = copy.deepcopy(self.average)
        self.task, self.step, self.readout = self.task + 1, 0, {}
        for network in self.networks.values():
            network.grow_head(classes, self.rng(RandomStream.HEAD))
        self.optimiser = optimiser_for(self.network, self.recipe)
        self.method.begin_task()

    def end_task(self, train: Split, targets: np.ndarray) -> None:
        self.check_loss()
        self.optimiser = None
        rng, memory = self.rng(RandomStream.END), self.method.memory
        finished = FinishedTask(self.task, train, targets, rng)
        self.method.end_task(finished)
        if not (self.recipe.average and self.method.trains_weights):
            load_weights(self.average, weights_of(self.network))
        elif len(memory) >= _MIN_NORM_SAMPLES:
            estimate_norms(self.average, memory.draw(_MAX_NORM_SAMPLES, rng)["samples"], rng)
        else:
            estimate_norms(self.average, finished.some_samples(_MAX_NORM_SAMPLES), rng)
        self.readout = self.average.substituted_state() | self.method.readout(
            self.average, finished
        )
        self.method.previous = None

    def note_loss(self, loss: Loss) -> SupportsFloat:
        """Check this step's loss. A GPU's is checked a step late, while the GPU has other work."""
        self.check_loss()
        if isinstance(loss, torch.Tensor) and not loss.is_cpu:
            self._unchecked = (late := LateNumber(loss)), self.step
            return late
        self._unchecked = (value := float(loss)), self.step
        self.check_loss()
        return value

    def check_loss(self) -> None:
        """Wait for any loss that has not been checked, and raise if it isn't finite."""
        unchecked, self._unchecked = self._unchecked, None
        if unchecked and not math.isfinite(loss := float(unchecked[0])):
            raise diverged(self, f"the loss is {loss}", unchecked[1])

    def is_finite(self) -> bool:
        tensors = [*self.network.state_dict().values(), *self.average.state_dict().values()]
        finite = all(np.isfinite(array).all() for array in self.readout.values())
        return finite and all(tensor.isfinite().all() for tensor in tensors)

    def state(self) -> Arrays:
        self.check_loss()
        moments = {}
        if self.optimiser is not None:
            for name, parameter in self.network.named_parameters():
                for key, value in self.optimiser.state.get(parameter, {}).items():
                    moments[f"{name}/{key}"] = value.cpu().numpy()
        parts = {
            **{part: weights_of(network) for part, network in self.networks.items()},
            "previous": weights_of(self.method.previous) if self.method.previous else {},
            "readout": self.readout,
            "statistics": vars(self.method.statistics) if self.method.statistics else {},
            "memory": self.method.memory.state(),
            "method": self.method.state,
            "optimiser": moments,
            "position": {
                "task": np.array(self.task),
                "step": np.array(self.step),
                "in_task": np.array(self.optimiser is not None),
            },
        }
        return {f"{part}/{k}": v for part, arrays in parts.items() for k, v in arrays.items()}

    def restore(self, state: Arrays) -> None:
        for part, network in self.networks.items():
            load_weights(network, part_of(state, part))
        self.method.memory.restore(part_of(state, "memory"))
        self.method.state, self.readout = part_of(state, "method"), part_of(state, "readout")
        statistics = part_of(state, "statistics")
        self.method.statistics = ClassStatistics(**statistics) if statistics else None
        if previous := part_of(state, "previous"):
            self.method.previous = copy.deepcopy(self.average)
            load_weights(self.method.previous, previous)
        self.task, self.step = int(state["position/task"]), int(state["position/step"])
        self.optimiser = None
        if state["position/in_task"]:
            self.optimiser = optimiser_for(self.network, self.recipe)
            for name, parameter in self.network.named_parameters():
                for key, value in part_of(state, f"optimiser/{name}").items():
                    self.optimiser.state[parameter][key] = _laid_out_like(parameter, value)


def learn_task(learner: Learner, train: Split, classes: list[str]) -> Iterator[SupportsFloat]:
    """Learn a task, or the rest of one, and yield the loss of each step.

    The learner can be checkpointed at each yield. `classes` lists every class seen so far,
    including those of this task.
    """
    recipe, network, method = learner.recipe, learner.network, learner.method
    if learner.optimiser is None:
        learner.begin_task(len(classes))
    optimiser = learner.optimiser
    assert optimiser is not None
    epochs, steps_per_epoch = _epochs_and_batches(recipe, len(train))
    steps = epochs * steps_per_epoch
    every_target = train.targets(classes)
    is_fresh = learner.task == 1 or method.learns_jointly or method.starts_over
    penalty = method.distillation if recipe.distil and method.previous is not None else None
    network.train()

    for epoch in range(learner.step // steps_per_epoch, epochs):
        order = learner.rng(RandomStream.ORDER, epoch).permutation(len(train))
        optimiser.param_groups[0]["lr"] = _learning_rate(recipe, epoch / epochs)
        left = train.select(order[learner.step % steps_per_epoch * recipe.batch_size :])
        targets = left.targets(classes)

        for index, samples in enumerate(left.batches(recipe.batch_size)):
            wanted = targets[index * recipe.batch_size :][: len(samples)]
            rng = learner.rng(RandomStream.STEP, learner.step)
            course = Course(train, every_target, learner.step, steps)
            batch = Batch(samples, wanted, rng, epoch == epochs - 1, learner.task, course=course)

            dropout = learner.rng(RandomStream.DROPOUT, learner.step)
            with network.dropping_out(dropout), network.penalising(penalty):
                loss = learner.note_loss(method.update(batch, optimiser))
            if recipe.average:
                rate = averaging_rate(recipe.average, learner.step, steps, is_fresh)
                update_average(learner.average, network, rate)
            learner.step += 1
            yield loss

    learner.end_task(train, every_target)


def steps_in_task(recipe: Resolved, samples: int) -> int:
    return math.prod(_epochs_and_batches(recipe, samples))


def diverged(learner: Learner, symptom: str, step: int | None = None) -> TrainingDiverged:
    step = learner.step if step is None else step
    return TrainingDiverged(
        f"Training diverged at step {step + 1} of task {learner.task}: {symptom}. The last "
        "checkpoint is intact. Start over with a lower `learning_rate`."
    )


def averaging_rate(reach: float, step: int, steps: int, is_fresh: bool) -> float:
    """Return the rate of a moving average that spans `reach` tasks of `steps` steps each."""
    rate = min(1, 1 / (reach * steps))
    # A fresh network's average starts with a high rate, to forget the random initial weights.
    return max(rate, 4 / (step + 4)) if is_fresh else rate


@torch.no_grad()
def update_average(average: Network, network: Network, rate: float) -> None:
    torch._foreach_lerp_(list(average.parameters()), list(network.parameters()), rate)


def _epochs_and_batches(recipe: Resolved, samples: int) -> tuple[int, int]:
    batches = math.ceil(samples / recipe.batch_size)
    return max(recipe.epochs, math.ceil(recipe.min_steps / batches)), batches


def _learning_rate(recipe: Resolved, progress: float) -> float:
    if recipe.schedule == "constant":
        return recipe.learning_rate
    return recipe.learning_rate * (1 + math.cos(math.pi * progress)) / 2


def _laid_out_like(parameter: nn.Parameter, value: np.ndarray) -> torch.Tensor:
    """The fused optimiser walks raw memory, so a moment must be channels last like its weight."""
    tensor = torch.tensor(value, device=parameter.device)
    return torch.empty_like(parameter).copy_(tensor) if value.ndim else tensor
