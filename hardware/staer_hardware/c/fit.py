"""The C library's flash and RAM against a microcontroller's, with no compiler."""

import math
from bisect import bisect_left
from dataclasses import dataclass

from staer_export.passes.rounding.network import origin_of
from staer_export.writers.c import CModel
from staer_export.writers.c.blob import blob_bytes, layer_bytes
from staer_export.writers.c.layout import Layout, layout_of
from staer_export.writers.c.tables import table_bytes

PARTS = {  # flash and RAM, in KB
    "stm32f746": (1024, 320),
    "stm32h743": (2048, 1024),
    "nrf52840": (1024, 256),
}
# Measured with GCC 12 at -O2 for a Cortex-M7, with newlib's memcpy and memset.
_CODE_BYTES = 9000
_EVENT_CODE_BYTES = 400
_FIELD_BYTES = 32  # of a `staer_net`, beside its logits and its arena
_NOTE = (
    "The library alone, with one copy of the weights: your own code, the stack and a later task's "
    "weights come on top. No board was used."
)


@dataclass(frozen=True)
class LayerSize:
    name: str
    neurons: int
    flash_bytes: int


@dataclass(frozen=True)
class MicrocontrollerFit:
    chip: str
    fits: bool
    flash_bytes: int
    flash_limit: int
    ram_bytes: int
    ram_limit: int
    schedule: str
    width: int  # the first layer's channels
    width_that_fits: int | None  # the largest up to `width`, with the other layers in proportion
    problems: list[str]
    layers: list[LayerSize]
    note: str = _NOTE


def fit_on_part(model: CModel, chip: str) -> MicrocontrollerFit:
    graph, limits = model.graph, [size << 10 for size in PARTS[chip]]
    width = len(graph.layers[0].bias) if graph.layers else 1
    needs = _needs(model, model.layout)
    problems = [
        f"it needs {math.ceil(needed / 1024):,} KB of {what}, and the part has {limit >> 10:,}"
        for what, needed, limit in zip(("flash", "RAM"), needs, limits, strict=True)
        if needed > limit
    ]

    def is_too_wide(tried: int) -> bool:
        narrower = _needs(model, _narrowed(model, tried, width))
        return any(needed > limit for needed, limit in zip(narrower, limits, strict=True))

    fitting = bisect_left(range(1, width), True, key=is_too_wide) if problems else width
    if problems:
        problems.append(
            f"it would fit at a width of {fitting}, where it has {width}"
            if fitting
            else "no width fits: use `downscale`, `crop` or fewer `steps`"
        )
    shapes = graph.shapes
    return MicrocontrollerFit(
        chip=chip,
        fits=not problems,
        flash_bytes=needs[0],
        flash_limit=limits[0],
        ram_bytes=needs[1],
        ram_limit=limits[1],
        schedule="layers" if model.layout.by_layer else "steps",
        width=width,
        width_that_fits=fitting or None,
        problems=problems,
        layers=[
            LayerSize(layer.name, math.prod(shapes[layer.name]), layer_bytes(layer, graph, shapes))
            for layer in graph.layers
        ],
    )


def _needs(model: CModel, layout: Layout) -> tuple[int, int]:
    """Bytes of flash and of RAM."""
    fixed = _CODE_BYTES + _EVENT_CODE_BYTES * bool(model.camera) + table_bytes(layout, model.camera)
    state = layout.arena_bytes + 8 * model.class_limit + _FIELD_BYTES
    return fixed + blob_bytes(model.graph, layout.shapes, model.classes), -(-state // 8) * 8


def _narrowed(model: CModel, tried: int, width: int) -> Layout:
    graph = model.graph
    shapes = {
        name: (c if origin_of(name, graph).is_input else -(-c * tried // width), h, w)
        for name, (c, h, w) in graph.shapes.items()
    }
    return layout_of(graph, model.settings.schedule, shapes)
