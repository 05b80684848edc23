"""The events that samples were binned from, for a runtime that takes them one at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ..dataset import Played
from ..events.binning import locate
from ..events.recording import Reading, Summary
from ..events.spans import sampled_windows
from ..preparation import EventInput
from .entries import Entry


@dataclass(frozen=True)
class Player:
    entries: Sequence[Entry]
    origins: np.ndarray  # for each sample, its entry's place
    preparation: EventInput
    reading: Reading
    survey: Callable[[Entry], Summary]

    def __call__(self, rows: np.ndarray) -> Iterator[Played]:
        for origin, own in groupby(rows, lambda row: int(self.origins[row])):
            entry, first = self.entries[origin], np.searchsorted(self.origins, origin)
            chunks = [
                locate(entry.name, each, self.preparation) for each in entry.open(self.reading)
            ]
            times, places = map(np.concatenate, zip(*chunks, strict=True))
            order = np.argsort(times, kind="stable")
            times, places, stretches = times[order], places[order], self._stretches(entry)
            for start, stop in (stretches[row - first] for row in own):
                inside = slice(*np.searchsorted(times, [start, stop]))
                yield Played(places[inside], (stop - start) / 1e6)

    def _stretches(self, entry: Entry) -> list[tuple[int, int]]:
        """Each sample's first µs, and the one after its last."""
        length = self.preparation.window_us
        windows = sampled_windows(entry.spans(self.survey(entry), self.reading), self.preparation)
        return [
            (w.start, min(w.start + length, w.end + 1) if length else w.end + 1) for w in windows
        ]
