"""Reads a NIR file as a graph. One Euler step of `dt` seconds becomes one step of the graph.

It needs neither torch nor `nir`, whose type check refuses files that real exporters write.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ExportError
from ...graph import Graph
from .draft import close_cycles, in_order, take_head
from .file import AGAIN, read_file
from .idioms import recognise_idioms, rescale_thresholds
from .libraries import LIBRARIES, PLAIN
from .operators import translated
from .settings import Guess, library_of, resolve, stated_in

__all__ = ["LIBRARIES", "PLAIN", "NirModel", "read_nir"]


@dataclass(frozen=True)
class NirModel:
    graph: Graph  # not lowered yet, and with the same input as the file
    settings: dict[str, Any]  # dt, reset, max_spikes and floor
    library: str  # the library whose conventions were applied
    guesses: dict[str, Guess]  # by setting, for those that neither the user nor the file gave
    stated: dict[str, Any]  # the steps, and in files that this package wrote, classes and input

    @property
    def assumed(self) -> list[str]:
        return [guess.sentence for guess in self.guesses.values() if guess.sentence]


def read_nir(
    path: str | Path,
    *,
    library: str | None = None,
    dt: float | None = None,
    reset: str | None = None,
    max_spikes: int | None = None,
    floor: float | None = None,
) -> NirModel:
    """Read a file that `library` wrote. `dt` is in seconds, and `floor` is in thresholds."""
    try:
        file = read_file(Path(path))
        stated = stated_in(file)
        try:
            with np.errstate(all="ignore"):  # a neuron with no leak has an infinite tau
                library, writer = library_of(file, library)
                file, settings, guesses = resolve(file, library, dt, reset, max_spikes, floor)
        except ExportError:
            raise
        except ValueError as error:
            raise ExportError(f"has fields that don't fit each other ({error}). {AGAIN}") from None
        draft = translated(file, settings)
        recognise_idioms(draft)
        if file.is_ours:
            rescale_thresholds(draft)
        close_cycles(draft)
        head = take_head(draft)
        steps, size = stated.get("steps", 1), stated.get("input_rms", 1.0)
        try:
            graph = draft.graph(in_order(draft), steps, size, head)
        except ValueError as error:
            raise ExportError(f"{error}. Correct the network, and export it again.") from None
    except ExportError as error:
        raise ExportError(f"{path}: {error}") from None
    return NirModel(graph, settings._asdict(), library, guesses | writer, stated)
