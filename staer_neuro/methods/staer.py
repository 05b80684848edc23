"""STAER (Gianferrari et al., 2026): replay, with each trace of logits held to its stored self.

A sample is stored with its traces at T/2, T and 2T steps. When it is replayed, its present trace
is aligned with all three by the Soft-DTW divergence.
"""

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from ..learning.memory import Fields
from ..learning.method import Batch, Method, cross_entropy
from ..networks.build import frozen
from ..networks.executor import Network
from ..networks.norms import Statistics, batch_statistics
from ..recipe import Recipe, Resolved, StaerSettings
from ..recipe.errors import RecipeError
from .softdtw import divergence

TRACES = ("contracted", "trace", "expanded")
_BYTES_A_PAIR = 40  # of steps, in Soft-DTW's tables
_MAX_BYTES = 2 << 30


class Staer(Method):
    settings: StaerSettings = StaerSettings()
    remembers_before_step = True

    def __init__(self, network: Network, recipe: Resolved) -> None:
        super().__init__(network, recipe)
        self._statistics: Statistics = {}  # of this step's pass, so no checkpoint needs them

    @classmethod
    def check_recipe(cls, recipe: Recipe) -> None:
        replayed, steps = min(recipe.replay_batch_size or 0, recipe.buffer), recipe.steps or 1
        if (size := -(-replayed // 2) * (2 * steps) ** 2 * _BYTES_A_PAIR) > _MAX_BYTES:
            raise RecipeError(
                f"`staer` aligns each step of a trace with every other, which for {steps} steps "
                f"takes {size / 2**30:.1f} GiB, past the limit of {_MAX_BYTES >> 30}. Give fewer "
                "`steps`, a lower `replay_batch_size`, or --method derpp."
            )

    def begin_task(self) -> None:
        for name in TRACES:
            self.memory.widen(name, self.network.classes)

    def loss(self, batch: Batch) -> Tensor:
        replayed = self.replay(batch)
        logits = self.respond(batch, replayed)
        loss = cross_entropy(logits, batch.targets, replayed["targets"])
        if not len(replayed["targets"]):
            return loss
        traces = logits[len(batch.targets) :]
        stored = (torch.from_numpy(replayed[name]).to(traces.device) for name in TRACES)
        settings = self.settings
        return loss + settings.beta * temporal_alignment(traces, *stored, settings=settings)

    def respond(self, batch: Batch, *replayed: Fields) -> Tensor:
        with batch_statistics(self.network) as self._statistics:
            return super().respond(batch, *replayed)

    def record(self, samples: np.ndarray) -> Fields:
        def trace(length: int) -> Tensor:
            # BN's running statistics lag the weights. Early in a run, nothing fires with them.
            with frozen(self.network):
                return functional_call(self.network, self._statistics, (samples, length))

        steps = self.network.steps
        lengths = (max(1, steps // 2), steps, 2 * steps)
        if samples.shape[1] == 1:  # an image's shorter traces are prefixes of its longest
            longest = trace(2 * steps)
            traces = [longest[:, :length] for length in lengths]
        else:
            traces = [trace(length) for length in lengths]
        return {name: logits.cpu().numpy() for name, logits in zip(TRACES, traces, strict=True)}


def temporal_alignment(
    traces: Tensor, contracted: Tensor, same: Tensor, expanded: Tensor, *, settings: StaerSettings
) -> Tensor:
    # A stored trace says nothing of classes that came after it, so those are left out.
    traces = traces.masked_fill(same.isnan(), 0)

    def distance(stored: Tensor, count: int) -> Tensor:
        mean_length = (traces.shape[1] + stored.shape[1]) / 2
        values = divergence(traces[:count], stored[:count].nan_to_num(), settings.gamma)
        return values.mean() / mean_length

    half = max(1, len(traces) // 2)
    total = (
        distance(same, len(traces))
        + settings.alpha_contract * distance(contracted, half)
        + settings.alpha_expand * distance(expanded, half)
    )
    return total / (1 + settings.alpha_contract + settings.alpha_expand)
