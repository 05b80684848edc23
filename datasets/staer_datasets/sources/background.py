"""The user's recordings of the background, cut into samples like those of their data set."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..dataset import Dataset, Split
from ..preprocessing import EventInput, SignalInput
from ..progress import log, quiet
from . import Request
from .layout import Layout
from .recordings import Entry, Recordings, from_recordings
from .signals import SignalReader, from_signals

_MAX_SAMPLES = 500
_MEASURED = 256  # how many training recordings are read to find their median length


def with_background(dataset: Dataset, request: Request, layout: Layout) -> Dataset:
    """Add the layout's background, as the preprocessing that the data set already has makes it."""
    request = replace(request, preprocessing=dataset.preprocessing, network=None)
    entries = [Entry.of_file(path, "") for path in layout.background]
    if isinstance(how := dataset.preprocessing, SignalInput):
        background = _from_signals(request, entries, how)
    else:
        assert isinstance(how, EventInput)
        background = _from_events(request, entries, how, layout)
    if not (unscaled := dataset.rescaled):
        return replace(dataset, background=background)

    def rescaled(origins: np.ndarray) -> Dataset:
        again = unscaled(origins)
        with quiet():
            return with_background(again, request, layout)

    return replace(dataset, background=background, rescaled=rescaled)


def _from_signals(request: Request, entries: list[Entry], how: SignalInput) -> Split:
    reader, rate = SignalReader(request.settings.reading, how), how.front_end.rate
    ranges = [(0, reader.scan(entry)[1].length(rate)) for entry in entries]
    length = how.samples_in(how.window) if how.window else how.length
    split = from_signals(request, _cut(entries, ranges, length), []).train
    total = sum(stop for _, stop in ranges)
    _announce(request, f"{total / rate:,.1f} s" if rate else f"{total:,} rows", split)
    return split


def _from_events(request: Request, entries: list[Entry], how: EventInput, layout: Layout) -> Split:
    recordings = Recordings.of(request, entries)
    if not (length := how.window_us):
        files = layout.train or layout.test
        few = (Entry.of_file(*file) for file in files[:: len(files) // _MEASURED + 1])
        length = int(np.median([span.length for e in few for span in recordings.spans(e)]))
    summaries = (recordings.scan(entry)[1] for entry in entries)
    ranges = [(summary.t_first_us, summary.t_last_us + 1) for summary in summaries]
    split = from_recordings(request, _cut(entries, ranges, length), []).train
    _announce(request, f"{sum(stop - start for start, stop in ranges) / 1e6:,.1f} s", split)
    return split


def _cut(entries: list[Entry], ranges: Sequence[tuple[int, int]], length: int) -> list[Entry]:
    """Give the entries consecutive parts of `length`, or an even choice if there are too many.

    A recording that is shorter than `length` is one part.
    """
    firsts = np.cumsum([0, *(max(1, (stop - start) // length) for start, stop in ranges)])
    count = min(_MAX_SAMPLES, firsts[-1])
    numbers = np.arange(count) * firsts[-1] // count
    taken = np.split(numbers, numbers.searchsorted(firsts[1:-1]))
    cut = []
    for entry, (start, stop), first, own in zip(entries, ranges, firsts, taken, strict=False):
        if starts := (start + (own - first) * length).tolist():
            cut.append(entry._replace(parts=[(at, min(at + length, stop)) for at in starts]))
    return cut


def _announce(request: Request, amount: str, split: Split) -> None:
    samples = f"{len(split)} sample{'s' * (len(split) > 1)}"
    log.info(f"{request.name}: found {amount} of background, and took {samples} from it.")
