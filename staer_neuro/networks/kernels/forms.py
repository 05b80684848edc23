"""Choose the form of each of a convolution's three products, by costs that hold on this processor.

The choice depends only on the shape, the firing rate and the instruction set. Nothing is timed or
remembered, so a resumed run makes the same choices. `benchmarks.products` shows how good they are.
"""

import math
from typing import Literal, NamedTuple

from staer_export.graph import Shape, Window

BLOCK = 32  # as in sparse.c and sparse3x3.c
Form = Literal["sparse", "sparse3x3", "winograd", "col2im"] | None  # a C file, or None for torch
# These take their input as bits.
SPARSE_FORMS: tuple[Literal["sparse", "sparse3x3"], ...] = "sparse", "sparse3x3"


class Forms(NamedTuple):
    forward: Form
    weight_gradient: Form
    input_gradient: Form


class Costs(NamedTuple):
    """Times as shares of that of torch's forward product in fp32. A pair is `a + b·x`.

    Moving values weighs more where channels are few, by the factor 1/√(inputs·outputs).
    """

    winograd: tuple[float, float]  # x is that factor
    sparse: tuple[tuple[float, float], tuple[float, float]]  # x is the rate; forward, then gradient
    sparse3x3: tuple[tuple[float, float], tuple[float, float]] | None
    torch_gradient: float  # that of the weights
    torch_moves: float = 0  # times that factor
    dense_share: float = 1  # what bf16 dot products leave of a dense product's time


AVX2 = Costs((0.33, 3.5), ((0.11, 1.55), (0.11, 2.85)), None, 1.5)
AVX512 = Costs((0.28, 4.0), ((0.12, 1.65), (0.11, 3.5)), ((0.07, 1.15), (0.08, 1.25)), 1.1, 4)
AVX512_BF16 = AVX512._replace(torch_gradient=1.4, dense_share=0.5)


def forms_for(window: Window) -> tuple[Form, ...]:
    """List the forms that support a window."""
    forms: tuple[Form, ...] = None, "sparse", "col2im"
    if window.size == (3, 3) and window.stride == (1, 1) and max(window.padding) <= 2:
        forms += ("winograd", "sparse3x3") if window.padding == (1, 1) else ("winograd",)
    return forms


def cheapest_forms(
    inputs: int, result: Shape, window: Window, rate: float | None, costs: Costs
) -> Forms:
    """`rate` is the firing rate, or None if the input is not spikes."""
    (outputs, height, width), forms, dense = result, forms_for(window), costs.dense_share
    moves = 1 / math.sqrt(inputs * outputs)
    by_torch = dense + costs.torch_moves * moves
    forward: dict[Form, float] = {None: by_torch}
    weight_gradient: dict[Form, float] = {None: by_torch * costs.torch_gradient}
    # With a stride, torch takes longer for the input gradient, and a short sum slows `col2im`.
    input_gradient: dict[Form, float] = {
        None: by_torch * (1 if window.stride == (1, 1) else 1.5),
        "col2im": dense * (1 + 16 / outputs),
    }
    if "winograd" in forms:
        tiles = _filled(height, 4) * _filled(width, 4)
        products, transforms = costs.winograd[0], costs.winograd[1] * moves
        forward["winograd"] = tiles * (products + transforms)
        weight_gradient["winograd"] = 1.1 * forward["winograd"]
        input_gradient["winograd"] = tiles * (dense * products + transforms)
    for form in SPARSE_FORMS:
        if rate is not None and form in forms and (lines := getattr(costs, form)):
            for found, (lists, rows) in zip((forward, weight_gradient), lines, strict=True):
                per_block = lists * _filled(inputs, BLOCK) + rows * rate
                found[form] = per_block * _filled(outputs, BLOCK)
    return Forms(*map(_cheapest, (forward, weight_gradient, input_gradient)))


def _cheapest(costs: dict[Form, float]) -> Form:
    return min(costs, key=costs.__getitem__)


def _filled(count: int, unit: int) -> float:
    """Return the factor by which rounding `count` up to whole units increases the work."""
    return math.ceil(count / unit) * unit / count
