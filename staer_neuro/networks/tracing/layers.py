"""Tracing rules for the functions behind torch's layers. Parameters are named as in torch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from torch import Tensor

from staer_export.graph import Conv, Dense, Dropout, Norm, Pad, Pair, Pool, Scale

from .tape import Signal, Tape, Unsupported, array

Sides = int | Sequence[int]
Kind = Literal["sum", "average", "max"]


def _conv(
    tape: Tape,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sides = 1,
    padding: Sides | str = 0,
    dilation: Sides = 1,
    groups: int = 1,
) -> Signal:
    x, on_map = _map(tape, input, weight.ndim - 2)
    size, spacing = on_map(weight.shape[2:], 1), on_map(dilation, 1)
    reach = np.subtract(size, 1) * spacing
    # torch pads an even kernel more at the end, which equals a kernel that starts with zeros.
    first = reach % 2 if padding == "same" else np.zeros(2, int)
    kernel = np.zeros((*weight.shape[:2], *(first + reach + 1)), np.float32)
    taps = kernel[..., first[0] :: spacing[0], first[1] :: spacing[1]]
    taps[:] = array(weight).reshape(taps.shape)
    if isinstance(padding, str):
        rows, columns = ((first + reach) // 2 * (padding == "same")).tolist()
    else:
        rows, columns = on_map(padding, 0)
    node = Conv(
        tape.role("conv"),
        x.name,
        kernel,
        _optional(bias),
        on_map(stride, 1),
        (rows, columns),
        groups,
    )
    signal = tape.record(node, x.step, weight, bias)
    if kernel.shape[2:] != size:
        tape.notes[signal.name] = (
            f"becomes a kernel of {kernel.shape[2:]} with zeros where it has no weights. "
            "Training fills them, unless the layer is frozen."
        )
    return signal


def _linear(tape: Tape, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Signal:
    x = vector(tape, input)
    node = Dense(tape.role("linear"), x.name, array(weight), _optional(bias))
    return tape.record(node, x.step, weight, bias)


def vector(tape: Tape, x: Tensor) -> Signal:
    if len(features := tape.features(x)) != 1:
        raise Unsupported(
            f"weighs only the last axis of values of shape {features}",
            "Put nn.Flatten() before it.",
        )
    return tape.read(x)


def _batch_norm(
    tape: Tape,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Signal:
    if training or running_mean is None or running_var is None:
        raise Unsupported(
            "normalises by each batch even in eval mode", "Give it `track_running_stats=True`."
        )
    x, _ = _map(tape, input, input.ndim - 2)
    gain = running_mean.new_ones(len(running_mean)) if weight is None else weight
    shift = running_mean.new_zeros(len(running_mean)) if bias is None else bias
    arrays = array(gain), array(shift), array(running_mean), array(running_var)
    node = Norm(tape.role("norm"), x.name, *arrays, eps)
    return tape.record(node, x.step, weight, bias, running_mean)


def _max_pool(
    axes: int,
    tape: Tape,
    input: Tensor,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    dilation: Sides = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Signal:
    if np.max(dilation) > 1:
        raise Unsupported("pools with a dilation", "Leave `dilation` out.")
    return _pool("max", axes, tape, input, kernel_size, stride, padding, ceil_mode)


def _avg_pool(
    axes: int,
    tape: Tape,
    input: Tensor,
    kernel_size: Sides,
    stride: Sides | None = None,
    padding: Sides = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Signal:
    if np.any(padding) and not (count_include_pad or divisor_override):
        raise Unsupported(
            "leaves the padding out of its average", "Give it `count_include_pad=True`."
        )
    kind: Kind = "sum" if divisor_override else "average"
    x = _pool(kind, axes, tape, input, kernel_size, stride, padding, ceil_mode)
    if divisor_override in (None, 1):
        return x
    return tape.record(Scale("divisor", x.name, 1 / (divisor_override or 1)), x.step)


def _pool(
    kind: Kind,
    axes: int,
    tape: Tape,
    input: Tensor,
    size: Sides,
    stride: Sides | None,
    padding: Sides,
    ceil_mode: bool,
) -> Signal:
    x, on_map = _map(tape, input, axes)
    window = on_map(size, 1), on_map(stride or size, 1), on_map(padding, 0)
    spare = np.add(tape.shape_of(x.name)[1:], np.multiply(2, window[2])) - window[0]
    if ceil_mode and np.any(spare % window[1]):
        raise Unsupported("pools windows that stick out of the map", "Leave `ceil_mode` out.")
    return tape.record(Pool(tape.role("pool"), x.name, kind, *window), x.step)


def _adaptive_pool(
    kind: Kind, axes: int, tape: Tape, input: Tensor, output_size: Any, return_indices: bool = False
) -> Signal:
    sides = input.shape[-axes:]
    wanted = np.broadcast_to(np.array(output_size, object), axes)
    size, rest = np.divmod(sides, [new or old for new, old in zip(wanted, sides, strict=True)])
    if rest.any():
        raise Unsupported(
            f"pools a map of {tuple(sides)} to {output_size}, in uneven windows",
            "Choose a size that divides the map's, or use AvgPool2d.",
        )
    return _pool(kind, axes, tape, input, size.tolist(), None, 0, False)


def _pad(
    tape: Tape,
    input: Tensor,
    pad: Sequence[int],
    mode: str = "constant",
    value: float | None = None,
) -> Signal:
    x, on_map = _map(tape, input, input.ndim - 2)
    starts, ends = [*pad[::2], 0, 0][: input.ndim - 2], [*pad[1::2], 0, 0][: input.ndim - 2]
    if mode != "constant" or value or starts != ends or any(pad[2 * len(starts) :]):
        raise Unsupported(
            "pads with other values than zeros, or one side more than its opposite",
            "Pad opposite sides alike, with zeros.",
        )
    return tape.record(Pad(tape.role("pad"), x.name, on_map(starts[::-1], 0)), x.step)


def _dropout(whole: bool, tape: Tape, input: Tensor, p: float = 0.5, *_: Any, **__: Any) -> Signal:
    x = tape.read(input)
    return tape.record(Dropout(tape.role("dropout"), x.name, p, whole), x.step) if p else x


def _map(tape: Tape, x: Tensor, axes: int) -> tuple[Signal, Callable[[Any, int], Pair]]:
    """Return the input's signal, and a function that turns a layer's setting into (rows, columns).

    For a 1d layer, the function gives the missing axis the `neutral` value.
    """
    if axes > 2 or x.ndim != axes + 2 or len(tape.features(x)) != axes + 1:
        raise Unsupported(
            f"takes values of shape {tape.features(x)} as channels with {axes} axes",
            "Give 2d layers `[batch, channels, height, width]`, and 1d layers one axis less.",
        )
    signal = tape.read(x)
    is_column = tape.shape_of(signal.name)[1] > 1
    if axes == 2 and x.shape[2:] != tape.shape_of(signal.name)[1:]:
        raise Unsupported("reads a row as a column", "Keep the axes in the input's order.")

    def on_map(setting: Any, neutral: int) -> Pair:
        sides = np.broadcast_to(setting, axes).tolist()
        rows, columns = sides if axes == 2 else [*sides, neutral][:: 1 if is_column else -1]
        return rows, columns

    return signal, on_map


def _optional(tensor: Tensor | None) -> np.ndarray | None:
    return None if tensor is None else array(tensor)


RULES: dict[str, Callable[..., Signal]] = {
    "conv1d": _conv,
    "conv2d": _conv,
    "linear": _linear,
    "batch_norm": _batch_norm,
    "pad": _pad,
    "dropout": partial(_dropout, False),
    **{f"dropout{n}d": partial(_dropout, True) for n in (1, 2)},
    **{f"max_pool{n}d": partial(_max_pool, n) for n in (1, 2)},
    **{f"avg_pool{n}d": partial(_avg_pool, n) for n in (1, 2)},
    **{f"adaptive_max_pool{n}d": partial(_adaptive_pool, "max", n) for n in (1, 2)},
    **{f"adaptive_avg_pool{n}d": partial(_adaptive_pool, "average", n) for n in (1, 2)},
}
