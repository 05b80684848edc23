"""Soft-DTW and its divergence: in numpy, or for long traces in `softdtw.c`."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .maps import library

SoftDtw = Callable[[Tensor, Tensor, float], Tensor]  # `soft_dtw`, or its kernel for a GPU

_VALUES_AT_ONCE = 1 << 20
_LONG = 512  # pairs of steps; a smaller table costs too little to be worth compiling for


def soft_dtw(x: Tensor, y: Tensor, gamma: float = 1.0) -> Tensor:
    """Soft-DTW (Cuturi and Blondel, 2017), where matching two steps costs `½‖x − y‖²`."""
    return _SoftDtw.apply(x, y, gamma)


def divergence(x: Tensor, y: Tensor, gamma: float = 1.0, kernel: SoftDtw = soft_dtw) -> Tensor:
    """The Soft-DTW divergence (Blondel, Mensch and Vert, 2021): never negative, and 0 if x = y."""
    return kernel(x, y, gamma) - (kernel(x, x, gamma) + kernel(y, y, gamma)) / 2


def align(x: np.ndarray, y: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return Soft-DTW's values, `[B]`, and the probability that each pair of steps is matched."""
    if _is_for_c(x, y):
        matches = np.empty((len(x), x.shape[1], y.shape[1]), np.float32)
        return _align_in_c(x, y, gamma, matches), matches
    score = -0.5 * _square_distances(x, y) / gamma
    # A path through a cell is a path up to it and a path on from it. The second sum is the first,
    # computed on the reversed table.
    sums = _log_sum_of_paths(np.concatenate([score, score[:, ::-1, ::-1]]))
    up_to, onward = sums[: len(score)], sums[len(score) :, ::-1, ::-1]
    total = up_to[:, -1, -1]
    return -gamma * total, np.exp(up_to + onward - score - total[:, None, None])


def _values(x: np.ndarray, y: np.ndarray, gamma: float) -> np.ndarray:
    if _is_for_c(x, y):
        return _align_in_c(x, y, gamma, None)
    return -gamma * _log_sum_of_paths(-0.5 * _square_distances(x, y) / gamma)[:, -1, -1]


def _is_for_c(x: np.ndarray, y: np.ndarray) -> bool:
    is_long = x.shape[1] * y.shape[1] >= _LONG
    return is_long and x.dtype == y.dtype == np.float32 and library("softdtw") is not None


def _align_in_c(
    x: np.ndarray, y: np.ndarray, gamma: float, matches: np.ndarray | None
) -> np.ndarray:
    assert x.shape[::2] == y.shape[::2]  # the C code does not check its arguments
    x, y, values = np.ascontiguousarray(x), np.ascontiguousarray(y), np.empty(len(x))
    sizes = (ctypes.c_long * 5)(*x.shape[:2], *y.shape[1:], torch.get_num_threads())
    outputs = values.ctypes, None if matches is None else matches.ctypes
    if library("softdtw").align(sizes, x.ctypes, y.ctypes, ctypes.c_double(gamma), *outputs):
        raise MemoryError
    return values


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
                return x.new_tensor(_values(a, b, gamma))
            values, matches = align(a, b, gamma)
        ctx.arrays = a, b, matches
        return x.new_tensor(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        x, y, matches = ctx.arrays
        weights = matches * gradient.numpy(force=True)[:, None, None]
        d_x = gradient.new_tensor(weights.sum(axis=2)[..., None] * x - weights @ y)
        if not ctx.needs_input_grad[1]:
            return d_x, None, None
        d_y = weights.sum(axis=1)[..., None] * y - weights.swapaxes(1, 2) @ x
        return d_x, gradient.new_tensor(d_y), None
