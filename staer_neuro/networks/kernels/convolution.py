"""A CPU convolution that picks the cheapest algorithm for each of its three products.

The products are the forward result, the weight gradient and the input gradient. Each is computed in
one form: by `sparse.c`, by `winograd.c` or by torch. The choice depends only on the input's shape
and firing rate. Nothing is timed or remembered, so a resumed run makes the same choices.
"""

import ctypes
import math
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from staer_export.graph import Shape, Window

from .maps import WORD, addresses, dense, library, new_map, packed, unpacked

BLOCK = 32  # as in sparse.c
_SLAB = 64  # as in common.h
Form = Literal["sparse", "winograd"] | None  # None is torch's; "sparse" takes its input as bits


class Forms(NamedTuple):
    forward: Form
    weight_gradient: Form
    input_gradient: Form


@dataclass(frozen=True)
class Products:
    """The products of one convolution. The C code assumes contiguous, channels-last tensors."""

    frames: int
    source: Shape
    result: Shape
    window: Window
    dtype: torch.dtype

    @property
    def has_tiles(self) -> bool:
        """Whether the Winograd kernel supports this convolution."""
        size, stride, padding = self.window
        return size == (3, 3) and stride == (1, 1) and max(padding) <= 2

    def forward(self, form: Form, source: Tensor, weight: Tensor) -> Tensor:
        if form is None:
            return functional.conv2d(source, weight.to(self.dtype), None, *self.window[1:])
        return self._call(library(form).forward, source, weight, self._new_map(self.result))

    def weight_gradient(self, form: Form, source: Tensor, d_result: Tensor) -> Tensor:
        outputs, inputs, size = self.result[0], self.source[0], self.window.size
        if form is None:
            return self._by_torch(
                1, d_result, source, new_map((outputs, inputs, *size), self.dtype)
            )
        parts = torch.empty((self._parts, outputs, *size, inputs), dtype=torch.float32)
        self._call(library(form).weight_gradient, source, d_result, parts)
        return (parts.sum(dim=0) if len(parts) > 1 else parts[0]).permute(0, 3, 1, 2)

    def input_gradient(self, form: Form, d_result: Tensor, weight: Tensor) -> Tensor:
        blank = self._new_map(self.source)
        if form is None:
            return self._by_torch(0, d_result, blank, weight.to(self.dtype))
        rows, columns = self.window.padding
        window = self.window._replace(padding=(2 - rows, 2 - columns))
        back = Products(self.frames, self.result, self.source, window, self.dtype)
        return back._call(library(form).input_gradient, d_result, weight, blank)

    def _by_torch(self, operand: int, d_result: Tensor, source: Tensor, weight: Tensor) -> Tensor:
        """Return one operand's gradient. Only that operand's shape is read, not its values."""
        rest = *self.window[1:], (1, 1), False, (0, 0), 1, (operand == 0, operand == 1, False)
        return torch.ops.aten.convolution_backward(d_result, source, weight, None, *rest)[operand]

    def _new_map(self, shape: Shape) -> Tensor:
        return new_map((self.frames, *shape), self.dtype)

    @property
    def _parts(self) -> int:
        """The fewest ranges of positions that give every thread the same amount of work."""
        threads, (slabs, rest) = torch.get_num_threads(), divmod(self.result[0], _SLAB)
        return threads if rest else threads // math.gcd(threads, slabs)

    def _call(self, product: Any, a: Tensor, b: Tensor, result: Tensor) -> Tensor:
        fields = *self.source, *self.result, *chain(*self.window), self.frames
        fields += self.dtype == torch.bfloat16, torch.get_num_threads(), self._parts
        if product((ctypes.c_long * len(fields))(*fields), *addresses(a, b, result)):
            raise MemoryError
        return result


def can_take(weight: Tensor, groups: int, dtype: torch.dtype) -> bool:
    # AMX multiplies dense bf16 matrices far faster than the C kernels can skip zeros.
    on_amx = dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported()
    return groups == 1 and weight.shape[0] % WORD == weight.shape[1] % WORD == 0 and not on_amx


def convolve(x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """Convolve with an fp32 `weight`. The result has the dtype of `x`."""
    x, weight = dense(x), dense(weight)
    products, (bits, rate) = products_of(x, weight, window), packed(x) or (None, None)
    return _Convolution.apply(x, weight, bits, products, cheapest_forms(products, rate))


def products_of(x: Tensor, weight: Tensor, window: Window) -> Products:
    frames, channels, height, width = x.shape
    source = channels, height, width
    # The C code does not check its arguments.
    assert x.dtype in (torch.float32, torch.bfloat16) and weight.dtype == torch.float32
    assert weight.shape[1:] == (channels, *window.size)
    return Products(frames, source, (len(weight), *window.positions(source)), window, x.dtype)


def cheapest_forms(products: Products, rate: float | None) -> Forms:
    """Choose by estimated cost, relative to torch's forward product.

    `rate` is the firing rate, or None if the input is not spikes. The costs were fitted on AVX2,
    and `benchmarks.products` shows how well they choose on other processors.
    """
    (inputs, *_), (outputs, height, width) = products.source, products.result
    winograd = forward = gradient = math.inf
    if products.has_tiles:
        transforms = 3.5 / math.sqrt(inputs * outputs)
        winograd = _filled(height, 4) * _filled(width, 4) * (0.33 + transforms)
    if rate is not None:
        lists = 0.11 * _filled(inputs, BLOCK) * _filled(outputs, BLOCK)
        rows = rate * _filled(outputs, BLOCK)
        forward, gradient = lists + 1.55 * rows, lists + 2.85 * rows
    return Forms(
        _cheapest({None: 1, "winograd": winograd, "sparse": forward}),
        _cheapest({None: 1.5, "winograd": 1.1 * winograd, "sparse": gradient}),
        _cheapest({None: 1, "winograd": winograd}),
    )


def _cheapest(costs: dict[Form, float]) -> Form:
    return min(costs, key=costs.__getitem__)


def _filled(count: int, unit: int) -> float:
    """Return the factor by which rounding `count` up to whole units increases the work."""
    return math.ceil(count / unit) * unit / count


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bits: Tensor | None, products: Products, forms: Forms
    ) -> Tensor:
        ctx.products, ctx.forms, ctx.is_packed = products, forms, bits is not None
        kept = x if bits is None else bits
        ctx.save_for_backward(kept if ctx.needs_input_grad[1] else None, weight)
        return products.forward(forms.forward, kept if forms.forward == "sparse" else x, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), products, forms = ctx.saved_tensors, ctx.products, ctx.forms
        gradient, d_x, d_weight = dense(gradient), None, None
        if ctx.needs_input_grad[1]:
            form = forms.weight_gradient
            if ctx.is_packed and form != "sparse":
                x = unpacked(x, (products.frames, *products.source), products.dtype)
            d_weight = products.weight_gradient(form, x, gradient)
        if ctx.needs_input_grad[0]:
            d_x = products.input_gradient(forms.input_gradient, gradient, weight)
        return d_x, d_weight, None, None, None
