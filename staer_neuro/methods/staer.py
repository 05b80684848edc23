"""STAER (Gianferrari et al., 2026): replay that keeps each sample's logits over time as stored.

A trace is a sample's logits at every step, `[B, steps, classes]` for a batch. A sample is stored
with its traces for T/2, T and 2T steps. When it is replayed, its current trace is compared with all
three by the Soft-DTW divergence.
"""

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from ..learning.gradients import probed_traces
from ..learning.memory import Fields
from ..learning.method import Batch, Method
from ..networks.build import Statistics, batch_statistics, frozen
from ..networks.executor import Network
from ..networks.kernels.softdtw import SoftDtw, divergence, soft_dtw
from ..networks.kernels.table import kernels_for
from ..networks.transfer import upload
from ..recipe import Recipe, RecipeError, Resolved, StaerSettings

TRACES = ("contracted", "trace", "expanded")
_BYTES_PER_PAIR = 40  # bytes that Soft-DTW's tables take for each pair of steps
_MAX_BYTES = 2 << 30


class Staer(Method):
    settings: StaerSettings = StaerSettings()
    remembers_before_step = True

    def __init__(self, network: Network, recipe: Resolved) -> None:
        super().__init__(network, recipe)
        self._statistics: Statistics = {}  # measured anew at each step, so not checkpointed
        kernels = kernels_for(recipe, device := torch.device(recipe.device))
        self._soft_dtw = kernels.soft_dtw
        # Traces are stored where they are aligned, so that they cross to another device only once.
        self._place = torch.device("cpu") if kernels.aligns_on_host else device
        self.memory.keep_on(self._place, TRACES)

    @classmethod
    def check_recipe(cls, recipe: Recipe) -> None:
        replayed, steps = min(recipe.replay_batch_size or 0, recipe.buffer), recipe.steps or 1
        if (size := -(-replayed // 2) * (2 * steps) ** 2 * _BYTES_PER_PAIR) > _MAX_BYTES:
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
        arrays = [np.concatenate([batch.targets, replayed["targets"]])]
        if self.settings.beta_previous and self.previous is not None:
            arrays.append(
                self.previous.frames(np.concatenate([batch.samples, replayed["samples"]]))
            )
        targets, *plain = upload(logits.device, *arrays)
        loss = self.cross_entropy(logits, targets)
        if self.settings.beta_previous and plain:
            loss = loss + self.settings.beta_previous * self._from_previous(plain[0], logits)
        if not (self.settings.beta and len(replayed["targets"])):
            return loss
        traces = logits[len(batch.targets) :].to(self._place)
        stored = (torch.as_tensor(replayed[name]) for name in TRACES)
        alignment = temporal_alignment(
            traces, *stored, settings=self.settings, kernel=self._soft_dtw
        )
        return loss + self.settings.beta * alignment.to(loss.device)

    def keeps_previous(self) -> bool:
        return super().keeps_previous() or bool(self.settings.beta_previous)

    def _from_previous(self, plain: Tensor, logits: Tensor) -> Tensor:
        """Our addition: align with the previous network's traces of the unaugmented samples."""
        assert self.previous is not None
        with torch.no_grad():
            wanted = probed_traces(self.previous, plain).to(self._place)
        traces = logits[..., : self.previous.classes].to(self._place)
        return trace_distance(traces, wanted, self.settings, self._soft_dtw).to(logits.device)

    def respond(self, batch: Batch, *replayed: Fields) -> Tensor:
        with batch_statistics(self.network) as self._statistics:
            return super().respond(batch, *replayed)

    def record(self, samples: np.ndarray) -> Fields:
        network, steps = self.network, self.network.steps
        lengths = (max(1, steps // 2), steps, 2 * steps)
        is_image = samples.shape[1] == 1  # an image's shorter traces are prefixes of its longest
        passes = lengths[-1:] if is_image else lengths
        inputs = upload(network.head.device, *(network.frames(samples, each) for each in passes))
        # Batch norm's running statistics lag the weights: early on, no neuron fires with them.
        with frozen(network):
            traces = [
                functional_call(network, self._statistics, each).to(self._place)
                for each in zip(inputs, passes, strict=True)
            ]
        if is_image:
            traces = [traces[0][:, :length] for length in lengths]
        return {
            name: logits.numpy() if logits.is_cpu else logits
            for name, logits in zip(TRACES, traces, strict=True)
        }


def temporal_alignment(
    traces: Tensor,
    contracted: Tensor,
    same: Tensor,
    expanded: Tensor,
    *,
    settings: StaerSettings,
    kernel: SoftDtw = soft_dtw,
) -> Tensor:
    # A stored trace has no logits for classes that came later, so those classes are left out.
    traces = traces.masked_fill(same.isnan(), 0)

    def distance(stored: Tensor, count: int) -> Tensor:
        return trace_distance(traces[:count], stored[:count].nan_to_num(), settings, kernel)

    total, half = distance(same, len(traces)), max(1, len(traces) // 2)
    for weight, stored in (settings.alpha_contract, contracted), (settings.alpha_expand, expanded):
        if weight:
            total = total + weight * distance(stored, half)
    return total / (1 + settings.alpha_contract + settings.alpha_expand)


def trace_distance(
    traces: Tensor, stored: Tensor, settings: StaerSettings, kernel: SoftDtw
) -> Tensor:
    """Return the mean distance per step. `stepwise` has Soft-DTW's cost, but only stretches."""
    if settings.distance != "stepwise":
        mean_length = (traces.shape[1] + stored.shape[1]) / 2
        return divergence(traces, stored, settings.gamma, kernel).mean() / mean_length
    stretched = functional.interpolate(stored.transpose(1, 2), traces.shape[1], mode="linear")
    return (traces - stretched.transpose(1, 2)).square().sum(dim=2).mean() / 2
