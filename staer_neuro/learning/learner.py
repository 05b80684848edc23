"""Everything that learning changes: the weights, their average, the memory and the optimiser."""

import copy
from enum import IntEnum

import numpy as np
import torch
from torch import nn

from staer_datasets import Split
from staer_export.graph import Graph

from ..networks.build import Arrays, load_weights, part_of, training_network, weights_of
from ..networks.executor import Network
from ..networks.norms import estimate_norms
from ..networks.rounded import RoundedWeights, quantization_options
from ..networks.synops import spike_costs
from ..recipe import Resolved
from .gradients import optimiser_for
from .method import FinishedTask, Method

# BN is estimated on the memory, or on the task's samples where the memory is too small to tell.
_MIN_NORM_SAMPLES = 16
_MAX_NORM_SAMPLES = 1000


class RandomStream(IntEnum):
    """The separate uses of randomness."""

    HEAD = 1
    ORDER = 2
    STEP = 3
    END = 4
    DROPOUT = 5


class Learner:
    def __init__(self, recipe: Resolved, graph: Graph, method: type[Method]) -> None:
        self.recipe = recipe
        self.network = training_network(recipe, graph, torch.device(recipe.device))
        self.network.freeze(recipe.freeze or 0)
        if recipe.train_rounded:
            self.network.weights_through = RoundedWeights(graph, quantization_options(recipe))
        self.average = copy.deepcopy(self.network)
        if recipe.synops_penalty:
            self.network.spike_costs = spike_costs(graph, recipe.synops_penalty)
        self.method = method(self.network, recipe)
        self.method.deployed_average = self.average
        self.readout: Arrays = {}  # after a task, what is deployed in place of the average's own
        self.optimiser: torch.optim.Optimizer | None = None  # None between tasks
        self.task = 0  # counted from 1
        self.step = 0  # optimiser steps taken in this task

    def rng(self, stream: RandomStream, index: int = 0) -> np.random.Generator:
        """Randomness is a function of the seed and the position, so there is none to store."""
        return np.random.default_rng([self.recipe.seed, stream, self.task, index])

    @property
    def tasks_done(self) -> int:
        return self.task if self.optimiser is None else self.task - 1

    @property
    def networks(self) -> dict[str, Network]:
        """All that have a row for each class, by their part of a checkpoint."""
        others = {f"companion/{name}": each for name, each in self.method.companions.items()}
        return {"network": self.network, "average": self.average, **others}

    def begin_task(self, classes: int) -> None:
        if self.method.needs_previous and self.task:
            self.method.previous = copy.deepcopy(self.average)
        self.task, self.step, self.readout = self.task + 1, 0, {}
        for network in self.networks.values():
            network.grow_head(classes, self.rng(RandomStream.HEAD))
        self.optimiser = optimiser_for(self.network, self.recipe)
        self.method.begin_task()

    def end_task(self, train: Split, targets: np.ndarray) -> None:
        self.optimiser = None
        rng, memory = self.rng(RandomStream.END), self.method.memory
        finished = FinishedTask(self.task, train, targets, rng)
        self.method.end_task(finished)
        if not self.recipe.average:
            load_weights(self.average, weights_of(self.network))
        elif len(memory) >= _MIN_NORM_SAMPLES:
            estimate_norms(self.average, memory.draw(_MAX_NORM_SAMPLES, rng)["samples"], rng)
        else:
            estimate_norms(self.average, finished.some_samples(_MAX_NORM_SAMPLES), rng)
        self.readout = self.average.substituted_state() | self.method.readout(
            self.average, finished
        )
        self.method.previous = None

    def is_finite(self) -> bool:
        tensors = [*self.network.state_dict().values(), *self.average.state_dict().values()]
        finite = all(np.isfinite(array).all() for array in self.readout.values())
        return finite and all(tensor.isfinite().all() for tensor in tensors)

    def state(self) -> Arrays:
        moments = {}
        if self.optimiser is not None:
            for name, parameter in self.network.named_parameters():
                for key, value in self.optimiser.state.get(parameter, {}).items():
                    moments[f"{name}/{key}"] = value.cpu().numpy()
        parts = {
            **{part: weights_of(network) for part, network in self.networks.items()},
            "previous": weights_of(self.method.previous) if self.method.previous else {},
            "readout": self.readout,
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


def _laid_out_like(parameter: nn.Parameter, value: np.ndarray) -> torch.Tensor:
    """The fused optimiser walks raw memory, so a moment must be channels last like its weight."""
    tensor = torch.tensor(value, device=parameter.device)
    return torch.empty_like(parameter).copy_(tensor) if value.ndim else tensor
