"""HAL (Chaudhry et al., 2021): ER that keeps the logits of learnt anchor inputs from changing.

An anchor is the input, near its task's mean latent, that later training would forget most.
"""

import copy

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor

from staer_datasets.settings import Settings, setting

from ..learning.augment import augment
from ..learning.gradients import (
    Weights,
    gradient_of,
    losses_of,
    optimiser_for,
    probe,
    set_gradient,
    trial_step,
)
from ..learning.method import Batch, FinishedTask, Loss
from ..networks.build import estimate_norms, latents_of
from ..networks.executor import Network
from .er import Er

_SAMPLES = 200  # drawn from both the task and the memory, for the mean latent and batch norm
_TINY = 1e-30


class HalSettings(Settings):
    weight: NonNegativeFloat = setting(0.2, "λ, the weight of the drift in the anchors' logits")
    closeness: NonNegativeFloat = setting(
        0.1, "γ, the weight of an anchor's distance from the mean features"
    )
    anchor_steps: NonNegativeInt = setting(100, "Steps of learning the anchors after each task")
    anchor_rate: PositiveFloat = setting(0.03, "The anchors' learning rate, on standardized input")


class Hal(Er):
    settings: HalSettings = HalSettings()

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer) -> Loss:
        if "anchors" not in self.state:
            return super().update(batch, optimiser)
        network, replayed = self.network, self.replay(batch)
        samples = self.augmented(batch, replayed)
        loss = self.cross_entropy(network(samples), batch.targets, replayed["targets"])
        gradient = gradient_of(loss, network.parameters())
        ahead = trial_step(network, optimiser, gradient)
        set_gradient(
            network.parameters(), gradient + self.anchor_gradient(samples, gradient, ahead)
        )
        self.take_step(batch, optimiser)
        return loss.detach()

    def anchor_gradient(self, samples: np.ndarray, gradient: Tensor, ahead: Weights) -> Tensor:
        """Return the term to add to a step's gradient, to limit drift in the anchors' logits."""
        network, weight = self.network, self.settings.weight
        # The anchors join the step's batch, so that batch norm treats them like any other sample.
        frames = np.concatenate([network.frames(samples), self.state["anchors"]])
        with torch.no_grad():
            now = probe(network, torch.from_numpy(frames))
            moves = torch._foreach_sub(list(ahead.values()), list(network.parameters()))
            rate = torch.stack(torch._foreach_norm(moves)).norm() / (gradient.norm() + _TINY)
        later = probe(network, torch.from_numpy(frames), ahead)
        drift = (later - now)[len(samples) :].square().mean()
        slope = gradient_of(drift, ahead.values())
        # Anchors are sensitive by design, so an explicit step would overshoot. This one is
        # implicit.
        curvature = slope @ slope / (2 * drift.detach() + _TINY)
        return weight * slope / (1 + rate * weight * curvature)

    def end_task(self, task: FinishedTask) -> None:
        shown = task.some_samples(_SAMPLES)
        remembered = self.memory.draw(_SAMPLES, task.rng).get("samples", shown[:0])
        now, later = copy.deepcopy(self.network), self.in_hindsight(task.rng)
        for network in (now, later):
            estimate_norms(network, np.concatenate([shown, remembered]), task.rng)
        anchors = self.anchors(now, later, shown, np.unique(task.targets), task.rng)
        self.state["anchors"] = np.concatenate([self.state.get("anchors", anchors[:0]), anchors])

    def in_hindsight(self, rng: np.random.Generator) -> Network:
        """Return a copy trained for one epoch on the memory, to stand in for future tasks."""
        later, size = copy.deepcopy(self.network), self.recipe.batch_size
        optimiser, order = optimiser_for(later, self.recipe), rng.permutation(len(self.memory))
        for start in range(0, len(order), size):
            drawn = self.memory.at(order[start : start + size])
            samples = augment(drawn["samples"], self.recipe.augment, rng, new=0)
            self.cross_entropy(later(samples), drawn["targets"]).backward()
            optimiser.step()
            optimiser.zero_grad()
        return later

    def anchors(
        self,
        now: Network,
        later: Network,
        shown: np.ndarray,
        targets: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Learn one anchor for each target, starting from noise. Anchors have a frame per step."""
        centre = torch.from_numpy(latents_of(now, shown).mean(axis=(0, 1))).to(now.head.device)
        mean, std = (torch.tensor(v)[:, None, None] for v in (self.recipe.mean, self.recipe.std))
        shape = (len(targets), *now.frames(shown[:1]).shape[1:])
        anchors = mean + std * torch.from_numpy(rng.standard_normal(shape, np.float32))
        with now.probing(measures=False), later.probing(measures=False):
            for _ in range(self.settings.anchor_steps):
                anchors = anchors.clamp(0, 255).requires_grad_()
                merit = self.merit(anchors, targets, now, later, centre)
                (slope,) = torch.autograd.grad(merit, anchors)
                anchors = anchors.detach() + self.settings.anchor_rate * std**2 * slope
        return anchors.clamp(0, 255).numpy()

    def merit(
        self, anchors: Tensor, targets: np.ndarray, now: Network, later: Network, centre: Tensor
    ) -> Tensor:
        latents = now.features(anchors).mean(dim=1)
        before = losses_of(latents @ now.head.T, targets)
        forgetting = losses_of(later(anchors).mean(dim=1), targets) - before
        return forgetting.sum() - self.settings.closeness * (latents - centre).square().sum()
