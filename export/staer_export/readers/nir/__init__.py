"""A NIR file as a graph. One Euler step of `dt` seconds is one step of ours.

It needs neither torch nor `nir`, whose type check refuses files that real exporters write.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import ExportError
from ...graph import Graph
from .ending import take_head
from .file import read_file
from .idioms import in_thresholds, recognise_idioms
from .operators import translated
from .settings import in_seconds, resolve, stated_in
from .wiring import close_cycles, in_order

__all__ = ["NirModel", "read_nir"]


@dataclass(frozen=True)
class NirModel:
    graph: Graph  # not lowered; it takes what the file's input takes
    settings: dict[str, Any]  # dt, reset, max_spikes and floor
    assumed: list[str]  # a sentence for each that was neither given nor stated
    stated: dict[str, Any]  # what a file of ours says of its steps, classes and input


def read_nir(
    path: str | Path,
    *,
    dt: float | None = None,
    reset: str | None = None,
    max_spikes: int | None = None,
    floor: float | None = None,
) -> NirModel:
    """`dt` is in seconds, and `floor`, the lowest potential, in thresholds."""
    try:
        file = read_file(Path(path))
        stated = stated_in(file)
        settings, assumed = resolve(file, dt, reset, max_spikes, floor)
        file, corrected = in_seconds(file, settings.dt)
        draft = translated(file, settings)
        recognise_idioms(draft)
        if file.is_ours:
            in_thresholds(draft)
        close_cycles(draft)
        head = take_head(draft)
        steps, size = stated.get("steps", 1), stated.get("input_rms", 1.0)
        try:
            graph = Graph(draft.input_shape, steps, in_order(draft), head, size)
        except ValueError as error:
            raise ExportError(f"{error}. Correct the network, and export it again.") from None
    except ExportError as error:
        raise ExportError(f"{path}: {error}") from None
    return NirModel(graph, settings._asdict(), assumed + corrected, stated)
