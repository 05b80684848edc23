"""Translates each NIR node into graph nodes. The last of these takes the NIR node's name."""

import math
from dataclasses import replace

import numpy as np

from ...errors import ExportError
from ...graph import INPUT, Add, Conv, Delay, Dense, Flatten, Pair, Pool, Scale, Shape, Window
from ...graph.base import require
from ...graph.routing import MAX_DELAY
from .draft import Draft, compact, laid_out, reached
from .file import AGAIN, MAX_VALUES, NEURONS, NirFile, Part
from .neurons import add_neurons, add_threshold
from .settings import Settings

# By kind of node, the number of axes of the values that it reads. A Flatten reads any number.
_AXES = {"Linear": 1, "Affine": 1, "Conv1d": 2, "Conv2d": 3, "SumPool2d": 3, "AvgPool2d": 3}
OPERATORS = (*_AXES, "Flatten", "Scale", "Delay", "Threshold", *NEURONS)


def translated(file: NirFile, settings: Settings) -> Draft:
    """Translate the nodes that the file's output depends on, and leave out the others."""
    sources, readers = file.sources, file.readers
    needed, fed = reached(file.output, sources), reached(file.input, readers)
    if unfed := [name for name in needed if name not in fed]:
        raise file.parts[unfed[-1]].refusal("gets nothing from the input. Give it an edge.")
    if sources[file.input]:
        raise file.parts[file.input].refusal("has an edge into it. Lead that to the next node.")
    parts = [file.parts[name] for name in fed if name in needed]

    draft = Draft(_input_shape(parts), file.output, file.parts)
    names = {INPUT: draft.unused_name(INPUT), file.input: INPUT}
    draft.output = names.get(file.output, file.output)
    for part in parts[1:]:
        terms = tuple(names.get(name, name) for name in sources[part.name])
        shape = next(draft.shape_of(name) for name in terms if name in draft.types)
        part = replace(part, name=names.get(part.name, part.name))
        try:
            if part.kind in ("Input", "Output"):
                draft.add(Add(part.name, terms), shape)
                continue
            if len(terms) > 1:
                terms = (draft.add(Add(draft.unused_name(f"{part.name}_sum"), terms), shape),)
            _add(part, terms[0], draft, settings, file)
        except ExportError:
            raise
        except ValueError as error:
            raise part.refusal(
                f"can't be run: {error}. Correct it, and export the network again. Exporters miss "
                "what isn't a module, such as pooling by a function."
            ) from None
    return draft


def _input_shape(parts: list[Part]) -> Shape:
    """The input's shape without batch axes. The first node with a fixed rank shows which."""
    stated = parts[0].numbers("shape")
    shape = list(parts[0].whole("shape", stated.size))
    first = next((part.kind for part in parts if part.kind in (*_AXES, "Flatten")), "")
    axes = _AXES.get(first, 3 if len(shape) > 2 else 1)
    if axes == 1 and sum(side > 1 for side in shape) > 1:  # a map that `view` made flat
        axes = 3
    while len(shape) > axes and shape[0] == 1:
        del shape[0]
    if len(shape) > 3 or min(shape) < 1 or math.prod(shape) > MAX_VALUES:
        raise parts[0].refusal(
            f"has shape {tuple(shape[:8])}. Export the network on one step of one sample: "
            "a vector, (channels, length) or (channels, height, width)."
        )
    if len(shape) == 2:
        return (shape[0], 1, shape[1]) if axes == 2 else (1, shape[0], shape[1])
    channels, height, width = [*shape, 1, 1][:3]
    return channels, height, width


def _add(part: Part, source: str, draft: Draft, settings: Settings, file: NirFile) -> None:
    name, shape = part.name, draft.shape_of(source)
    match part.kind:
        case "Conv1d" | "Conv2d":
            draft.add(_conv(part, source, shape))
        case "Linear" | "Affine":
            weight = _weight(part, 2)
            if shape[1:] != (1, 1) and weight.shape[1] == math.prod(shape):  # `view` leaves no node
                source = draft.add(Flatten(draft.unused_name(f"{name}_flat"), source))
            draft.add(Dense(name, source, weight, _bias(part)))
        case "SumPool2d" | "AvgPool2d":
            size, stride, padding = (
                _pair(part, key) for key in ("kernel_size", "stride", "padding")
            )
            is_sum = part.kind == "SumPool2d"
            draft.add(Pool(name, source, "sum" if is_sum else "average", size, stride, padding))
        case "Flatten":
            # Exporters disagree on whether `start_dim` counts the batch. The values keep their
            # order either way, and a reader that needs some axes kept is refused for its shape.
            draft.add(Flatten(name, source))
        case "Scale":
            gain = laid_out(part, "scale", shape, part.numbers("scale"))
            draft.add(Scale(name, source, compact(gain, shape)))
        case "Delay":
            _add_delay(part, source, draft, settings.dt)
        case "Threshold":
            add_threshold(part, source, draft)
        case kind if kind in NEURONS:
            add_neurons(part, source, draft, settings, file)
        case _:
            raise part.refusal(f"is of a kind that we lack. Build it from {', '.join(OPERATORS)}.")


def _conv(part: Part, source: str, shape: Shape) -> Conv:
    weight = _weight(part, _AXES[part.kind] + 1)
    weight = weight[:, :, None] if part.kind == "Conv1d" else weight
    stride, (down, across) = _pair(part, "stride", 1), _pair(part, "dilation", 1)
    require(min(down, across) > 0, "its dilation is below 1")
    rows, columns = (weight.shape[2] - 1) * down + 1, (weight.shape[3] - 1) * across + 1
    top = left = 0
    named = part.fields.get("padding")
    if not isinstance(named, str):
        padding = _pair(part, "padding", 0)
    elif named == "valid":
        padding = 0, 0
    elif named == "same" and stride == (1, 1):
        # An even kernel is padded more at its end. A leading row of zeros makes it odd instead.
        padding, top, left = (rows // 2, columns // 2), 1 - rows % 2, 1 - columns % 2
    else:
        raise part.refusal(
            f"has padding {named!r:.20} at a stride of {stride}. Give it in numbers."
        )
    size = top + rows, left + columns
    Window.of(size, stride, padding).positions(shape)
    require(math.prod((*weight.shape[:2], *size)) <= MAX_VALUES, "its dilated kernel is too large")
    filled = np.zeros((*weight.shape[:2], *size), np.float32)
    filled[..., top::down, left::across] = weight
    return Conv(
        part.name, source, filled, _bias(part), stride, padding, *part.whole("groups", 1, 1)
    )


def _pair(part: Part, key: str, default: int | None = None) -> Pair:
    if part.kind == "Conv1d":
        return default or 0, part.whole(key, 1, default)[0]
    rows, columns = part.whole(key, 2, default)
    return rows, columns


def _weight(part: Part, axes: int) -> np.ndarray:
    weight = part.numbers("weight").astype(np.float32)
    if weight.ndim < axes or math.prod(weight.shape[:-axes]) > 1:
        raise part.refusal(f"has weights of shape {weight.shape}, not of {axes} axes. {AGAIN}")
    return weight.reshape(weight.shape[-axes:])


def _bias(part: Part) -> np.ndarray | None:
    """The bias, or None if it is all zeros, which exporters write for a layer without one."""
    bias = part.numbers("bias", 0.0).astype(np.float32).ravel()
    return bias if bias.any() else None


def _add_delay(part: Part, source: str, draft: Draft, dt: float) -> None:
    """Add one Delay for each distinct length, with a mask for the values of that length."""
    shape = draft.shape_of(source)
    steps = np.rint(laid_out(part, "delay", shape, part.numbers("delay")) / dt)
    lengths, terms = np.unique(steps), []
    if lengths[0] < 0 or lengths[-1] > MAX_DELAY:
        raise part.refusal(
            f"delays by {lengths[0 if lengths[0] < 0 else -1]:.0f} steps of {dt:.3g} s, and one "
            f"may be 0 to {MAX_DELAY} steps. Give the step that it was trained with, by --dt."
        )
    require(len(lengths) * steps.size <= MAX_VALUES, "it has too many different delays")
    if len(lengths) == 1 and lengths[0]:
        draft.add(Delay(part.name, source, shape, int(lengths[0])))
        return
    for length in map(int, lengths):
        term = source
        if length:
            term = draft.add(Delay(draft.unused_name(f"{part.name}_{length}"), term, shape, length))
        if len(lengths) > 1:
            mask = compact((steps == length).astype(float), shape)
            term = draft.add(Scale(draft.unused_name(f"{part.name}_{length}_mask"), term, mask))
        terms.append(term)
    draft.add(Add(part.name, tuple(terms)))
