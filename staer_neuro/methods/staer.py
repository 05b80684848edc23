"""STAER (Gianferrari et al., 2026): replay that keeps each sample's logits over time as stored.

A trace is a sample's logits at every step, `[B, steps, classes]` for a batch. A sample is stored
with its traces for T/2, T and 2T steps. When it is replayed, its current trace is compared with all
three by the Soft-DTW divergence.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from ..learning.memory import Fields
from ..learning.method import Batch, Method, cross_entropy
from ..networks.build import Statistics, batch_statistics, frozen
from ..networks.executor import Network
from ..recipe import Recipe, RecipeError, Resolved, StaerSettings

TRACES = ("contracted", "trace", "expanded")
_BYTES_PER_PAIR = 40  # bytes that Soft-DTW's tables take for each pair of steps
_MAX_BYTES = 2 << 30
_VALUES_AT_ONCE = 1 << 20


class Staer(Method):
    settings: StaerSettings = StaerSettings()
    remembers_before_step = True

    def __init__(self, network: Network, recipe: Resolved) -> None:
        super().__init__(network, recipe)
        self._statistics: Statistics = {}  # measured anew at each step, so not checkpointed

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
        loss = cross_entropy(logits, batch.targets, replayed["targets"])
        if not len(replayed["targets"]):
            return loss
        # Soft-DTW runs in numpy, and each of its calls would otherwise wait for the GPU.
        traces = logits[len(batch.targets) :].cpu()
        stored = (torch.from_numpy(replayed[name]) for name in TRACES)
        alignment = temporal_alignment(traces, *stored, settings=self.settings)
        return loss + self.settings.beta * alignment.to(loss.device)

    def respond(self, batch: Batch, *replayed: Fields) -> Tensor:
        with batch_statistics(self.network) as self._statistics:
            return super().respond(batch, *replayed)

    def record(self, samples: np.ndarray) -> Fields:
        def trace(length: int) -> Tensor:
            # Batch norm's running statistics lag the weights: early on, no neuron fires with them.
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
    # A stored trace has no logits for classes that came later, so those classes are left out.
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


def soft_dtw(x: Tensor, y: Tensor, gamma: float = 1.0) -> Tensor:
    """Soft-DTW (Cuturi and Blondel, 2017), where matching two steps costs `½‖x − y‖²`."""
    return _SoftDtw.apply(x, y, gamma)


def divergence(x: Tensor, y: Tensor, gamma: float = 1.0) -> Tensor:
    """The Soft-DTW divergence (Blondel, Mensch and Vert, 2021): never negative, and 0 if x = y."""
    return soft_dtw(x, y, gamma) - (soft_dtw(x, x, gamma) + soft_dtw(y, y, gamma)) / 2


def align(x: np.ndarray, y: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return Soft-DTW's values, `[B]`, and the probability that each pair of steps is matched."""
    score = -0.5 * _square_distances(x, y) / gamma
    # A path through a cell is a path up to it and a path on from it. The second sum is the first,
    # computed on the reversed table.
    sums = _log_sum_of_paths(np.concatenate([score, score[:, ::-1, ::-1]]))
    up_to, onward = sums[: len(score)], sums[len(score) :, ::-1, ::-1]
    total = up_to[:, -1, -1]
    return -gamma * total, np.exp(up_to + onward - score - total[:, None, None])


def _square_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute a few steps at a time: for hundreds of steps, all differences take gigabytes."""
    count = max(1, _VALUES_AT_ONCE // y.size)
    parts = (x[:, i : i + count, None] - y[:, None] for i in range(0, x.shape[1], count))
    return np.concatenate([np.square(part, dtype=np.float64).sum(axis=3) for part in parts], axis=1)


def _log_sum_of_paths(score: np.ndarray) -> np.ndarray:
    """Return log Σ exp(score) over the paths to each cell, one anti-diagonal at a time."""
    batch, rows, columns = score.shape
    table = np.full((rows + 1, columns + 1, batch), -np.inf)
    table[0, 0] = 0
    table[1:, 1:] = score.transpose(1, 2, 0)
    cells = table.reshape(-1, batch)  # an anti-diagonal is every `columns`-th cell
    for diagonal in range(2, rows + columns + 1):
        start = max(1, diagonal - columns) * columns + diagonal
        stop = min(rows, diagonal - 1) * columns + diagonal + 1
        left, above, corner = (
            cells[start - back : stop - back : columns] for back in (1, columns + 1, columns + 2)
        )
        cells[start:stop:columns] += np.logaddexp(np.logaddexp(left, above), corner)
    return table[1:, 1:].transpose(2, 0, 1)


class _SoftDtw(torch.autograd.Function):
    """This is computed in numpy, whose operators cost a fraction of torch's on small tables."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, gamma: float) -> Tensor:
        a, b = x.numpy(force=True), y.numpy(force=True)
        with np.errstate(invalid="ignore", over="ignore"):  # the training loop reports a NaN
            if not any(ctx.needs_input_grad):  # a stored trace against itself needs no matches
                sums = _log_sum_of_paths(-0.5 * _square_distances(a, b) / gamma)
                return x.new_tensor(-gamma * sums[:, -1, -1])
            values, matches = align(a, b, gamma)
        ctx.arrays = a, b, matches
        return x.new_tensor(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, y, matches = ctx.arrays
        weights = matches * gradient.numpy(force=True)[:, None, None]
        d_x = weights.sum(axis=2)[..., None] * x - weights @ y
        d_y = weights.sum(axis=1)[..., None] * y - weights.swapaxes(1, 2) @ x
        return gradient.new_tensor(d_x), gradient.new_tensor(d_y), None
