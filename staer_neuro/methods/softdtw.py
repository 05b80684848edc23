"""Soft-DTW (Cuturi and Blondel, 2017) and its divergence (Blondel, Mensch and Vert, 2021).

Traces are `[B, steps, classes]`, and the cost of matching two steps is `½‖x − y‖²`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_VALUES_AT_ONCE = 1 << 20


def soft_dtw(x: Tensor, y: Tensor, gamma: float = 1.0) -> Tensor:
    return _SoftDtw.apply(x, y, gamma)


def divergence(x: Tensor, y: Tensor, gamma: float = 1.0) -> Tensor:
    """Unlike Soft-DTW itself, this is never negative, and is zero where the traces are equal."""
    return soft_dtw(x, y, gamma) - (soft_dtw(x, x, gamma) + soft_dtw(y, y, gamma)) / 2


def align(x: np.ndarray, y: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Soft-DTW's values, `[B]`, and how likely a path is to match each pair of steps."""
    score = -0.5 * _square_distances(x, y) / gamma
    # The paths through a cell are those up to it, times those from it on: the same sum, reversed.
    sums = _log_sum_of_paths(np.concatenate([score, score[:, ::-1, ::-1]]))
    up_to, onward = sums[: len(score)], sums[len(score) :, ::-1, ::-1]
    total = up_to[:, -1, -1]
    return -gamma * total, np.exp(up_to + onward - score - total[:, None, None])


def _square_distances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Some steps at a time: with hundreds of them, all the differences would take gigabytes."""
    count = max(1, _VALUES_AT_ONCE // y.size)
    parts = (x[:, i : i + count, None] - y[:, None] for i in range(0, x.shape[1], count))
    return np.concatenate([np.square(part, dtype=np.float64).sum(axis=3) for part in parts], axis=1)


def _log_sum_of_paths(score: np.ndarray) -> np.ndarray:
    """For each cell, log Σ exp(score along a path to it); one anti-diagonal at a time."""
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
    """In numpy: on tables this small, its operators cost a fraction of torch's."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, gamma: float) -> Tensor:
        a, b = x.numpy(force=True), y.numpy(force=True)
        with np.errstate(invalid="ignore", over="ignore"):  # the training loop reports a NaN
            if not any(ctx.needs_input_grad):  # a stored trace against itself, the longest pair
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
