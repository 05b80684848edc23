"""A convolution whose products each take the cheapest form for the input at hand.

The choice follows from that input's shape and firing rate alone: nothing is timed or remembered,
so a resumed run makes the same choices.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from staer_export.graph import Window

from .maps import WORD, dense, packed, unpacked
from .products import BLOCK, Form, Products


class Forms(NamedTuple):
    forward: Form
    weight_gradient: Form
    input_gradient: Form


def can_take(weight: Tensor, groups: int, dtype: torch.dtype) -> bool:
    # AMX multiplies bf16 far faster than vectors add, zeros or not.
    on_amx = dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported()
    return groups == 1 and weight.shape[0] % WORD == weight.shape[1] % WORD == 0 and not on_amx


def convolve(x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """`weight` is in fp32, and the result in the format of `x`."""
    x, weight = dense(x), dense(weight)
    products, (bits, rate) = products_of(x, weight, window), packed(x) or (None, None)
    return _Convolution.apply(x, weight, bits, products, cheapest_forms(products, rate))


def products_of(x: Tensor, weight: Tensor, window: Window) -> Products:
    frames, channels, height, width = x.shape
    source = channels, height, width
    # The C code trusts what it is given.
    assert x.dtype in (torch.float32, torch.bfloat16) and weight.dtype == torch.float32
    assert weight.shape[1:] == (channels, *window.size)
    return Products(frames, source, (len(weight), *window.positions(source)), window, x.dtype)


def cheapest_forms(products: Products, rate: float | None) -> Forms:
    """`rate` is None for anything but spikes. The costs are shares of torch's forward product.

    They were fitted on AVX2, and `benchmarks.products` shows how well they choose elsewhere.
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
    """What rounding up to whole units multiplies the work by."""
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
