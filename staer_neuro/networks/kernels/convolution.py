"""A CPU convolution that computes each of its three products in the cheapest form.

The products are the forward result, the weight gradient and the input gradient.
"""

import ctypes
import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from staer_export.graph import Shape, Window

from .forms import AVX2, AVX512, AVX512_BF16, SPARSE_FORMS, Costs, Form, Forms, cheapest_forms
from .maps import WORD, addresses, dense, library, new_map, packed, unpacked

_SLAB = 64  # as in convolution.h


@dataclass(frozen=True)
class Products:
    """The products of one convolution. The C code assumes contiguous, channels-last tensors."""

    frames: int
    source: Shape
    result: Shape
    window: Window
    dtype: torch.dtype

    def cheapest_forms(self, rate: float | None) -> Forms:
        return cheapest_forms(self.source[0], self.result, self.window, rate, costs_of(self.dtype))

    def forward(self, form: Form, source: Tensor, weight: Tensor) -> Tensor:
        if form is None:
            return functional.conv2d(source, weight.to(self.dtype), None, *self.window[1:])
        return self._call(library(form).forward, source, weight, self._new_map(self.result))

    def weight_gradient(self, form: Form, source: Tensor, d_result: Tensor) -> Tensor:
        size = self.result[0], self.source[0], *self.window.size
        if form is None:
            return self._by_torch(1, d_result, source, new_map(size, self.dtype))
        blank = new_map(size, torch.float32)
        return self._call(library(form).weight_gradient, source, d_result, blank)

    def input_gradient(self, form: Form, d_result: Tensor, weight: Tensor) -> Tensor:
        blank = self._new_map(self.source)
        if form is None:
            return self._by_torch(0, d_result, blank, weight.to(self.dtype))
        return self._call(library(form).input_gradient, d_result, weight, blank, leads_back=True)

    def _by_torch(self, operand: int, d_result: Tensor, source: Tensor, weight: Tensor) -> Tensor:
        """Return one operand's gradient. Only that operand's shape is read, not its values."""
        rest = *self.window[1:], (1, 1), False, (0, 0), 1, (operand == 0, operand == 1, False)
        return torch.ops.aten.convolution_backward(d_result, source, weight, None, *rest)[operand]

    def _new_map(self, shape: Shape) -> Tensor:
        return new_map((self.frames, *shape), self.dtype)

    def _call(
        self, product: Any, a: Tensor, b: Tensor, result: Tensor, leads_back: bool = False
    ) -> Tensor:
        if product(_described(self, leads_back, torch.get_num_threads()), *addresses(a, b, result)):
            raise MemoryError
        return result


@lru_cache(1024)
def _described(products: Products, leads_back: bool, threads: int) -> ctypes.Array[ctypes.c_long]:
    """Return the struct `Convolution` of convolution.h."""
    source, result = (products.source, products.result)[:: -1 if leads_back else 1]
    # These are the fewest parts that give every thread the same amount of work.
    slabs, rest = divmod(result[0], _SLAB)
    parts = threads if rest else threads // math.gcd(threads, slabs)
    fields = *source, *result, *chain(*products.window), products.frames
    fields += products.dtype == torch.bfloat16, threads, parts
    return (ctypes.c_long * len(fields))(*fields)


def can_take(weight: Tensor, groups: int, dtype: torch.dtype) -> bool:
    # AMX multiplies dense bf16 matrices far faster than the C kernels can skip zeros.
    on_amx = dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported()
    return groups == 1 and weight.shape[0] % WORD == weight.shape[1] % WORD == 0 and not on_amx


def convolve(x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """Convolve with an fp32 `weight`. The result has the dtype of `x`."""
    x, weight = dense(x), dense(weight)
    products, (bits, rate) = products_of(x, weight, window), packed(x) or (None, None)
    return _Convolution.apply(x, weight, bits, products, products.cheapest_forms(rate))


def products_of(x: Tensor, weight: Tensor, window: Window) -> Products:
    frames, channels, height, width = x.shape
    source = channels, height, width
    # The C code does not check its arguments.
    assert x.dtype in (torch.float32, torch.bfloat16) and weight.dtype == torch.float32
    assert weight.shape[1:] == (channels, *window.size)
    return Products(frames, source, (len(weight), *window.positions(source)), window, x.dtype)


def costs_of(dtype: torch.dtype) -> Costs:
    """Return the costs for the instructions that the kernels were compiled to."""
    if library("bits").vector_lanes() < 16:
        return AVX2
    return AVX512_BF16 if dtype == torch.bfloat16 and library("bits").has_bf16() else AVX512


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bits: Tensor | None, products: Products, forms: Forms
    ) -> Tensor:
        ctx.products, ctx.forms, ctx.is_packed = products, forms, bits is not None
        kept = x if bits is None else bits
        ctx.save_for_backward(kept if ctx.needs_input_grad[1] else None, weight)
        return products.forward(forms.forward, kept if forms.forward in SPARSE_FORMS else x, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), products, forms = ctx.saved_tensors, ctx.products, ctx.forms
        gradient, d_x, d_weight = dense(gradient), None, None
        if ctx.needs_input_grad[1]:
            form = forms.weight_gradient
            if ctx.is_packed and form not in SPARSE_FORMS:
                x = unpacked(x, (products.frames, *products.source), products.dtype)
            d_weight = products.weight_gradient(form, x, gradient)
        if ctx.needs_input_grad[0]:
            d_x = products.input_gradient(forms.input_gradient, gradient, weight)
        return d_x, d_weight, None, None, None
