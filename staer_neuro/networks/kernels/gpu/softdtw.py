"""Soft-DTW on a GPU, with one program for each pair of traces.

A program walks the table's anti-diagonals, with a lane for each row. As in `softdtw.c`, the forward
pass keeps each cell's shares of the paths from its three neighbours, and the backward pass hands
the probabilities back along those shares.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable
from triton.language import tensor

_NEVER = tl.constexpr(-1e30)  # the logarithm of no path; −∞ would give NaN in a difference


def soft_dtw_in_triton(x: Tensor, y: Tensor, gamma: float = 1.0) -> Tensor:
    assert x.shape[::2] == y.shape[::2]  # the programs do not check their arguments
    return _SoftDtw.apply(x.float().contiguous(), y.float().contiguous(), float(gamma))


class _SoftDtw(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, gamma: float) -> Tensor:
        (pairs, rows, classes), columns = x.shape, y.shape[1]
        values, shares = x.new_empty(pairs), x.new_empty(pairs, rows, columns, 3)
        lanes = _lanes(rows)
        with torch.cuda.device_of(x):  # Triton launches on the current device
            sum_paths[(pairs,)](
                x, y, values, shares, rows, columns, classes, gamma, lanes, max(1, 1024 // lanes)
            )
        ctx.save_for_backward(x, y, shares)
        return values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        x, y, shares = ctx.saved_tensors
        pairs, rows, columns, _ = shares.shape
        weights = x.new_empty(pairs, rows, columns)
        with torch.cuda.device_of(x):
            hand_back[(pairs,)](shares, gradient.contiguous(), weights, rows, columns, _lanes(rows))
        d_x = torch.baddbmm(weights.sum(dim=2)[..., None] * x, weights, y, alpha=-1)
        if not ctx.needs_input_grad[1]:
            return d_x, None, None
        return d_x, torch.baddbmm(weights.sum(dim=1)[..., None] * y, weights.mT, x, alpha=-1), None


def _lanes(rows: int) -> int:
    return max(128, triton.next_power_of_2(rows))  # at least a lane for each of a program's threads


@triton.jit(do_not_specialize=["rows", "columns", "classes"])
def sum_paths(
    x: tensor, y: tensor, values: tensor, shares: tensor, rows: tensor, columns: tensor,
    classes: tensor, gamma: tensor, LANES: tl.constexpr, CLASSES: tl.constexpr,
) -> None:  # fmt: skip
    pair, i = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    # The logarithms of the sums over paths grow large, and only their differences matter.
    left = tl.full((LANES,), _NEVER, tl.float64)
    corner = tl.where(i == 0, 0.0, left)
    for diagonal in range(rows + columns - 1):
        j = diagonal - i
        inside = (i < rows) & (j >= 0) & (j < columns)
        distance = tl.zeros((LANES,), tl.float32)
        for start in range(0, classes, CLASSES):
            k = start + tl.arange(0, CLASSES)[None, :]
            mask = inside[:, None] & (k < classes)
            difference = tl.load(x + (pair * rows + i[:, None]) * classes + k, mask, other=0.0)
            difference -= tl.load(y + (pair * columns + j[:, None]) * classes + k, mask, other=0.0)
            distance += tl.sum(difference * difference, 1)
        above = tl.where(i == 0, _NEVER, tl.gather(left, tl.maximum(i - 1, 0), 0))
        most = tl.maximum(tl.maximum(left, above), corner)
        from_left = tl.exp((left - most).to(tl.float32))
        from_above = tl.exp((above - most).to(tl.float32))
        from_corner = tl.exp((corner - most).to(tl.float32))
        whole = from_left + from_above + from_corner
        cell = shares + 3 * ((pair * rows + i) * columns + j)
        tl.store(cell, from_left / whole, inside)
        tl.store(cell + 1, from_above / whole, inside)
        tl.store(cell + 2, from_corner / whole, inside)
        left = tl.where(inside, most + (tl.log(whole) - 0.5 * distance / gamma), _NEVER)
        corner = above
    tl.store(values + pair, -gamma * tl.sum(tl.where(i == rows - 1, left, 0.0), 0))


@triton.jit(do_not_specialize=["rows", "columns"])
def hand_back(
    shares: tensor, gradient: tensor, weights: tensor, rows: tensor, columns: tensor,
    LANES: tl.constexpr,
) -> None:  # fmt: skip
    """A cell's weight is the probability that its steps are matched, times the pair's gradient."""
    pair, i = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    weight = tl.where(i == rows - 1, tl.load(gradient + pair), 0.0)
    to_corner = tl.zeros((LANES,), tl.float32)
    for back in range(rows + columns - 1):
        j = rows + columns - 2 - back - i
        inside = (i < rows) & (j >= 0) & (j < columns)
        cell = (pair * rows + i) * columns + j
        tl.store(weights + cell, weight, inside)
        upwards = to_corner + weight * tl.load(shares + 3 * cell + 1, inside, other=0.0)
        to_corner = weight * tl.load(shares + 3 * cell + 2, inside, other=0.0)
        weight *= tl.load(shares + 3 * cell, inside, other=0.0)
        weight += tl.where(i == LANES - 1, 0.0, tl.gather(upwards, tl.minimum(i + 1, LANES - 1), 0))
