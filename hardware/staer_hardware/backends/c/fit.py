"""Compares the C library's flash and RAM with a microcontroller's, without a compiler."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from staer_export.backends.c import CLibrary
from staer_export.backends.c.blob import blob_bytes, layer_bytes
from staer_export.backends.c.detector import detector_bytes
from staer_export.backends.c.front_end import state_bytes
from staer_export.backends.c.layout import Layout, layout_of
from staer_export.backends.c.tables import table_bytes

from ...target import Fit
from .instructions import Work, instructions_for
from .parts import CORES, Part, part_named

STACK_BYTES = 1024  # an upper bound on the stack that the library uses
# Upper bounds on code size, from GCC 12 for Cortex-M4 and M7 at any -O, with memcpy and memset.
_CODE_BYTES = 12700
_EVENT_CODE_BYTES = 640
_FRONT_END_CODE_BYTES = {"mel": 1500, "scaling": 520}
_DETECTOR_CODE_BYTES = {"mel": 2100, "scaling": 2050, "layers": 2900, "steps": 1950}
_FEATURE_CODE_BYTES, _LEARNER_CODE_BYTES = 1400, 4800
_FIELD_BYTES = 44  # the size of a `staer_net` without its logits and its arena
_NOTE = (
    "The library alone, with one copy of the weights: your own code and a later task's weights "
    "come on top. Its RAM must be contiguous, and leave 1 KB for its stack. No board was used."
)


@dataclass(frozen=True)
class LayerSize:
    name: str
    neurons: int
    flash_bytes: int


def fit_on_part(model: CLibrary, chip: str, work: Work | None = None) -> Fit:
    """`work` is what a sample takes, if there is data."""
    graph, part = model.network, part_named(chip)
    # A first layer with groups, such as a converted ANN's `on_off`, is only as wide as the input.
    mixing = [layer for layer in graph.layers if getattr(layer.conv, "groups", 1) == 1]
    width = next((len(layer.bias) for layer in (*mixing, *graph.layers)), 1)
    needs = _needs(model, model.layout, part)
    problems = _problems(part, *needs)

    def is_too_wide(tried: int) -> bool:
        return bool(_problems(part, *_needs(model, _narrowed(model, tried, width), part)))

    fitting = bisect_left(range(1, width), True, key=is_too_wide) if problems else width
    if problems:
        problems.append(
            f"it would fit at a width of {fitting}, where it has {width}"
            if fitting
            else "no width fits: use `downscale`, `crop` or fewer `steps`"
        )
    shapes = graph.shapes
    totals: dict[str, Any] = {
        "flash_bytes": needs[0],
        "flash_limit": part.flash << 10,
        "ram_bytes": needs[1],
        "ram_limit": part.bank << 10,
        "schedule": "layers" if model.layout.by_layer else "steps",
        "width": width,  # the first layer's channels
        "width_that_fits": fitting or None,  # with the other layers narrowed in proportion
    }
    if model.detector:  # firmware that only classifies clips doesn't need this part of `ram_bytes`
        totals["detector_ram_bytes"] = _detector_ram(model)
    note = _NOTE
    if (learning := model.learning) and (rule := learning.rule_bytes(model.classes)):
        ram = learning.learner_bytes(model.settings.new_classes, model.class_limit)
        totals["learner_flash_bytes"] = flash = rule + _grown(_LEARNER_CODE_BYTES, part)
        totals |= {"learner_ram_bytes": ram, "ram_bytes_a_class": learning.class_bytes}
        totals["fits_with_learner"] = not _problems(part, needs[0] + flash, needs[1] + ram)
        note += " Firmware that learns needs the learner's flash and RAM too."
    if work is not None:
        totals |= _speed(work, part)
        note += (
            " Instructions are estimated. The latency's range assumes how many cycles each takes, "
            "so measure it with `staer eval --runtime board`."
        )
    layers = [
        LayerSize(layer.name, math.prod(shapes[layer.name]), layer_bytes(layer, graph, shapes))
        for layer in graph.layers
    ]
    return Fit(chip, not problems, problems, totals, layers, note)


def _speed(work: Work, part: Part) -> dict[str, Any]:
    core = CORES[part.core]
    count = instructions_for(work, core.counted_as)
    totals: dict[str, Any] = {"instructions": count}
    if part.mhz:
        for end, cycles in (("min", core.fewest_cycles), ("max", part.most_cycles)):
            totals[f"{end}_latency_ms"] = float(f"{count * cycles / part.mhz / 1000:.2g}")
    return totals


def _grown(code_bytes: int, part: Part) -> int:
    return math.ceil(code_bytes * CORES[part.core].code_growth)


def _problems(part: Part, flash: int, ram: int) -> list[str]:
    checks = [(flash, "flash, and the part has", part.flash)]
    if part.bank < part.ram:  # the stack can lie in another bank
        checks.append((ram, "RAM in one piece, and the part's largest bank has", part.bank))
    else:
        checks.append((ram + STACK_BYTES, "RAM with its stack, and the part has", part.ram))
    return [
        f"it needs {math.ceil(needed / 1024):,} KB of {what} {limit:,}"
        for needed, what, limit in checks
        if needed > limit << 10
    ]


def _needs(model: CLibrary, layout: Layout, part: Part) -> tuple[int, int]:
    """Return the bytes of flash and of RAM that the library needs."""
    code = _CODE_BYTES + _EVENT_CODE_BYTES * bool(model.camera)
    state = layout.arena_bytes + 8 * model.class_limit + _FIELD_BYTES
    if model.signal:
        code += _FRONT_END_CODE_BYTES[model.signal.front_end.kind]
        state += state_bytes(model.signal)
    if model.detector:
        schedule = "layers" if layout.by_layer else "steps"
        code += _DETECTOR_CODE_BYTES[model.signal.front_end.kind if model.signal else schedule]
    width = 0
    if learning := model.learning:
        name = learning.layer.layer
        share = layout.shapes[name][0] / model.network.shapes[name][0]  # of a narrowed network
        code, state = code + _FEATURE_CODE_BYTES, state + math.ceil(share * learning.net_bytes)
        width = math.ceil(share * learning.features) * learning.reads_features
    weights = blob_bytes(model.network, layout.shapes, model.classes, bool(model.detector), width)
    flash = _grown(code, part) + table_bytes(layout, model.sensor) + weights
    return flash, -(-state // 8) * 8 + _detector_ram(model)


def _detector_ram(model: CLibrary) -> int:
    return detector_bytes(model.sensor, model.graph.steps) if model.sensor and model.detector else 0


def _narrowed(model: CLibrary, tried: int, width: int) -> Layout:
    """Return the memory layout of the network with its channels scaled by `tried / width`."""
    graph = model.network
    shapes = {
        name: (c if graph.types[name].is_input else -(-c * tried // width), h, w)
        for name, (c, h, w) in graph.shapes.items()
    }
    return layout_of(graph, model.schedule, shapes)
