"""Tracing rules for tensor operations: arithmetic, views, and splitting or stacking time steps."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from staer_export.graph import Add, ClippedRelu, Constant, Neurons, Pool, Relu, Scale
from staer_export.graph.routing import Concat

from .layers import Kind
from .tape import BATCH, ONE_STEP, STEPS, Signal, Tape, Unsupported, features_of, unknown

# A rule takes the tape, the call's result, and then the call's arguments.
Rule = Callable[..., Signal | list[Signal] | None]


def _add(sign: int, tape: Tape, _: Tensor, input: Any, other: Any, alpha: float = 1) -> Signal:
    if not _is_traced(tape, other):
        return _scaled(tape, "shift", input, 1.0, _fixed(other) * (sign * alpha))
    if not _is_traced(tape, input):
        return _scaled(tape, "shift", other, sign * alpha, _fixed(input))
    first, second = tape.read(input), _scaled(tape, "weigh", other, sign * alpha, 0.0)
    if first.step != second.step:
        raise Unsupported(
            "adds values of different steps",
            "Use LIFRecurrentCell for feedback, and leave a sum over time to our head.",
        )
    if input.shape != other.shape:
        raise Unsupported(
            f"adds values of shapes {tape.features(input)} and {tape.features(other)}",
            "Give both branches the same shape.",
        )
    return tape.record(Add("add", (first.name, second.name)), first.step)


def _multiply(tape: Tape, _: Tensor, input: Any, other: Any) -> Signal:
    x, factor = (input, other) if _is_traced(tape, input) else (other, input)
    if _is_traced(tape, factor):
        raise Unsupported("multiplies two branches", "Add them, or multiply by a number.")
    return _scaled(tape, "scale", x, _fixed(factor), 0.0)


def _divide(tape: Tape, _: Tensor, input: Any, other: Any, rounding_mode: Any = None) -> Signal:
    if _is_traced(tape, other) or rounding_mode:
        raise Unsupported("divides by a branch, or rounds", "Divide by a number, or use BatchNorm.")
    return _scaled(tape, "scale", input, 1 / torch.as_tensor(_fixed(other), dtype=torch.float64), 0)


def _scaled(tape: Tape, role: str, x: Tensor, *constants: Tensor | float) -> Signal:
    signal = tape.read(x)
    if any(torch.broadcast_shapes(x.shape, np.shape(each)) != x.shape for each in constants):
        raise Unsupported("spreads a value over a larger constant", "Give both the same shape.")
    gain, shift = (tape.constant(each, x, tape.shape_of(signal.name)) for each in constants)
    return scaled(tape, role, signal, gain, shift)


def scaled(tape: Tape, role: str, x: Signal, gain: Constant, shift: Constant = 0.0) -> Signal:
    if np.all(gain == 1) and not np.any(shift):
        return x
    return tape.record(Scale(role, x.name, gain, shift), x.step)


def _fixed(value: Any) -> Any:
    if isinstance(value, nn.Parameter) and value.requires_grad:
        raise Unsupported(
            "scales or shifts by a parameter, which training would leave as it is",
            "Use BatchNorm or a layer's bias, or make it a buffer.",
        )
    return value


def _is_traced(tape: Tape, value: Any) -> bool:
    return isinstance(value, Tensor) and value in tape.tags


def _over_positions(
    kind: Kind, tape: Tape, _: Tensor, input: Tensor, dim: Any = None, *__: Any, **named: Any
) -> Signal:
    dim = named.get("axis", dim)
    axes = set(range(input.ndim) if dim is None else np.ravel(dim) % input.ndim)
    sides = range(input.ndim - len(tape.features(input)) + 1, input.ndim)
    if not axes.issubset(sides):
        raise Unsupported(
            f"takes the {kind} over steps, samples or channels",
            "Take it over positions alone. Return every step, and our head decodes them.",
        )
    x = tape.signal(input)
    channels, height, width = tape.shape_of(x.name)
    if len(axes) < len(sides) and tape.features(input) == (channels, height, width):
        height, width = (height, 1) if sides[0] in axes else (1, width)
    elif len(axes) < len(sides) or tape.features(input)[0] != channels:
        raise Unsupported(f"takes the {kind} of a rearranged map", "Use AvgPool2d or MaxPool2d.")
    return tape.record(Pool(kind, x.name, kind, (height, width), (height, width)), x.step)


def _rectify(name: str, tape: Tape, _: Tensor, input: Tensor, *args: Any, **named: Any) -> Signal:
    """Skip a function that leaves its input's range unchanged. Otherwise only ReLU has a node."""
    low, high = _UNCHANGED_WITHIN[name](*args, **named)
    signal = tape.signal(input)
    max_value = tape.types[signal.name].largest
    is_inside = (
        math.isfinite(max_value)
        and (high is None or max_value <= high)
        and (low is None or low <= 0)
    )
    if is_inside:
        return signal
    if name in _NOT_FLAT_BELOW or not (np.isscalar(low) and low == 0):
        raise unknown(name)
    x = tape.read(input)
    relu = Relu() if high is None else ClippedRelu(float(high))
    signal = tape.record(Neurons(tape.role(name), x.name, relu), x.step)
    tape.only_in_anns[signal.name] = tape.refused(unknown(name)).message
    return signal


def _view(tape: Tape, result: Tensor, input: Tensor, *_: Any, **__: Any) -> Signal | None:
    """Follow a view or a copy. The next layer checks whether it can read the new shape."""
    if not _is_traced(tape, input):  # as in `constant.to(x)`
        return None
    if not result.is_floating_point():
        raise Unsupported(f"rounds values to {result.dtype}", "Keep them as floats.")
    signal = tape.signal(input)
    if len(features_of(result, signal.step)) > 1:
        return signal
    tape.tags[result] = signal
    return tape.read(result)


def _item(tape: Tape, result: Tensor, input: Tensor, index: Any) -> Signal | None:
    first, *rest = index if isinstance(index, tuple) else (index,)
    if _is_step(first, rest) and _is_sequence(tape, input):
        return Signal(tape.signal(input).name, first % STEPS)
    if result.numel() == input.numel() and all(map(_keeps_all, (first, *rest))):
        return _view(tape, result, input)
    raise unknown("getitem")


def _unbind(tape: Tape, _: Any, input: Tensor, dim: int = 0) -> list[Signal]:
    if dim or not _is_sequence(tape, input):
        raise Unsupported("loops over another axis than time, which is the first", ONE_STEP)
    return [Signal(tape.signal(input).name, step) for step in range(STEPS)]


def _stack(tape: Tape, _: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> Signal:
    signals = [tape.tags.get(each) for each in tensors]
    if len({each and each.step for each in signals}) == 1:
        raise unknown("stack")
    if dim or not signals[0] or signals != [Signal(signals[0].name, t) for t in range(STEPS)]:
        raise Unsupported(
            "stacks what is not one layer's output at every step, time first", ONE_STEP
        )
    return Signal(signals[0].name, None)


def _concat(
    tape: Tape, result: Tensor, tensors: Sequence[Tensor], dim: int = 0, **named: int
) -> Signal:
    if not all(_is_traced(tape, each) for each in tensors):
        raise Unsupported("concatenates a constant", "Give the next layer a bias instead.")
    parts = [tape.read(each) for each in tensors]
    if len({part.step for part in parts}) > 1:
        raise Unsupported(
            "concatenates values of different steps",
            "Use LIFRecurrentCell for feedback, and `torch.stack` to return every step.",
        )
    channel_axis = result.ndim - len(tape.features(tensors[0]))
    sides = {tape.shape_of(part.name)[1:] for part in parts}
    if named.get("axis", dim) % result.ndim != channel_axis or len(sides) > 1:
        raise Unsupported(
            "concatenates along another axis than the channels",
            "Concatenate the channels of equal maps, or flatten each part first.",
        )
    return tape.record(Concat("cat", tuple(part.name for part in parts)), parts[0].step)


def _set_item(tape: Tape, _: None, input: Tensor, index: Any, value: Any) -> Signal:
    """Follow `outputs[t] = z`. The check after tracing notices a step that was left out."""
    first, *rest = index if isinstance(index, tuple) else (index,)
    if _is_traced(tape, value) and _is_step(first, rest) and input.shape == (STEPS, *value.shape):
        whole = Signal((signal := tape.signal(value)).name, None)
        if signal.step == first and tape.tags.get(input, whole) == whole:
            return whole
    raise Unsupported("writes into a part of a tensor", ONE_STEP)


def _is_sequence(tape: Tape, x: Tensor) -> bool:
    return tape.signal(x).step is None and x.shape[:2] == (STEPS, BATCH)


def _is_step(first: Any, rest: list[Any]) -> bool:
    return isinstance(first, int) and all(map(_keeps_all, rest))


def _keeps_all(index: Any) -> bool:
    return index is None or index is ... or (isinstance(index, slice) and index == slice(None))


# Each entry takes a function's arguments after the input, named as in torch, and returns the range
# of values that the function leaves unchanged.
_UNCHANGED_WITHIN: dict[str, Callable[..., tuple[Any, Any]]] = {
    **dict.fromkeys(("relu", "leaky_relu", "elu", "abs"), lambda *_, **__: (0, None)),
    **dict.fromkeys(("clamp", "clip", "clamp_min"), lambda min=None, max=None: (min, max)),
    "relu6": lambda **_: (0, 6),
    "hardtanh": lambda min_val=-1, max_val=1, inplace=False: (min_val, max_val),
}
_NOT_FLAT_BELOW = ("leaky_relu", "elu", "abs")
_VIEWS = "view reshape view_as reshape_as flatten unflatten squeeze unsqueeze"
_COPIES = "contiguous clone detach data to cpu float type type_as requires_grad"
_CONSTANTS = "zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty"

RULES: dict[str, Rule] = {
    **dict.fromkeys(("add", "iadd", "radd"), partial(_add, 1)),
    **dict.fromkeys(("sub", "isub"), partial(_add, -1)),
    "rsub": lambda tape, result, input, other: _add(-1, tape, result, other, input),
    "neg": lambda tape, result, input: _multiply(tape, result, input, -1),
    **dict.fromkeys(("mul", "imul", "rmul", "multiply"), _multiply),
    **dict.fromkeys(("div", "idiv", "truediv", "itruediv", "divide"), _divide),
    "mean": partial(_over_positions, "average"),
    "sum": partial(_over_positions, "sum"),
    "amax": partial(_over_positions, "max"),
    **dict.fromkeys(f"{_VIEWS} {_COPIES}".split(), _view),
    **dict.fromkeys(_CONSTANTS.split(), lambda *_, **__: None),
    **{name: partial(_rectify, name) for name in _UNCHANGED_WITHIN},
    "getitem": _item,
    "setitem": _set_item,
    "unbind": _unbind,
    "stack": _stack,
    **dict.fromkeys(("cat", "concat", "concatenate"), _concat),
}
