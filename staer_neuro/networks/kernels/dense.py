"""A dense layer on the CPU that skips the zeros among its input spikes, in `dense.c`."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from .maps import WORD, addresses, library, new_map, packed

# With fewer rows, or a higher firing rate, torch's matrix product is faster.
_LEAST_ROWS, _MAX_RATE = 512, 0.4


def multiply(rows: Tensor, weight: Tensor) -> Tensor:
    """Return `rows @ weight.T`."""
    is_whole = weight.shape[0] % WORD == weight.shape[1] % WORD == 0
    if is_whole and len(rows) >= _LEAST_ROWS and rows.dtype == weight.dtype == torch.float32:
        found = packed(rows := rows.contiguous())
        if found and found[1] < _MAX_RATE:
            return _Sparse.apply(rows, weight, found[0])
    return functional.linear(rows, weight)


class _Sparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bits: Tensor) -> Tensor:
        assert rows.shape[1] == weight.shape[1]  # the C code does not check its arguments
        ctx.sizes = (ctypes.c_long * 4)(*rows.shape, len(weight), torch.get_num_threads())
        ctx.save_for_backward(weight, bits)
        sums = new_map((len(rows), len(weight), 1, 1), rows.dtype).flatten(1)
        _call("forward", ctx.sizes, bits, weight.T.contiguous(), sums)
        return sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight, bits), gradient = ctx.saved_tensors, gradient.contiguous()
        d_rows, d_weight = gradient @ weight if ctx.needs_input_grad[0] else None, None
        if ctx.needs_input_grad[1]:
            parts = weight.new_zeros(ctx.sizes[3], *weight.T.shape)
            _call("weight_gradient", ctx.sizes, bits, gradient, parts)
            d_weight = parts.sum(dim=0).T
        return d_rows, d_weight, None


def _call(product: str, sizes: Any, *tensors: Tensor) -> None:
    if getattr(library("dense"), product)(sizes, *addresses(*tensors)):
        raise MemoryError
