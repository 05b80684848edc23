"""CLS-ER (Arani et al., 2022): replay, with two moving averages of the weights as teachers.

One average is fast and the other slow. The slow one is also the network that is deployed.
"""

import copy

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from staer_datasets.settings import Settings, setting

from ..learning.gradients import losses_of, probe
from ..learning.learner import averaging_rate, update_average
from ..learning.method import Batch, Method
from ..networks.executor import Network
from ..recipe import Recipe, RecipeError, Resolved


class ClsErSettings(Settings):
    weight: NonNegativeFloat = setting(0.1, "The weight of the loss on the teachers' logits")
    fast: PositiveFloat = setting(0.1, "The span of the fast teacher's moving average, in tasks")


class ClsEr(Method):
    settings: ClsErSettings = ClsErSettings()

    def __init__(self, network: Network, recipe: Resolved) -> None:
        super().__init__(network, recipe)
        self.companions["fast"] = copy.deepcopy(network)

    @classmethod
    def check_recipe(cls, recipe: Recipe) -> None:
        if not recipe.average:
            raise RecipeError(
                "`clser` is taught by the moving average of the weights, which `average = 0` "
                "turns off. Set `average = 0.5`, which is the default."
            )

    def loss(self, batch: Batch) -> Tensor:
        replayed = self.replay(batch)
        samples = self.augmented(batch, replayed)
        loss = self.cross_entropy(self.network(samples), batch.targets, replayed["targets"])
        if not len(replayed["targets"]):
            return loss
        old = samples[len(batch.targets) :]
        teachers = self.deployed_average, self.companions["fast"]
        with torch.no_grad():
            slow, fast = (probe(teacher, old) for teacher in teachers)
            slow_is_better = losses_of(slow, replayed["targets"]) < losses_of(
                fast, replayed["targets"]
            )
        teacher_logits = torch.where(slow_is_better[:, None], slow, fast)
        # The replayed samples get their own pass, so that batch norm sees the batch that the
        # teachers saw. Otherwise the network would be trained to cancel the difference in
        # statistics.
        return loss + self.settings.weight * functional.mse_loss(
            probe(self.network, old), teacher_logits
        )

    def take_step(self, batch: Batch, optimiser: torch.optim.Optimizer) -> None:
        super().take_step(batch, optimiser)
        course = batch.course
        rate = averaging_rate(self.settings.fast, course.step, course.steps, batch.task == 1)
        update_average(self.companions["fast"], self.network, rate)
