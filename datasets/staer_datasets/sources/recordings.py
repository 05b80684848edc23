"""Data sets from labelled event recordings, in files or in arrays."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from .. import cache
from ..dataset import Dataset, EventClip, Frames, RawEvents, Split
from ..errors import DataError
from ..events.binning import (
    all_warnings,
    bin_events,
    binning_warnings,
    check_not_empty,
    check_sensor,
    check_takes_events,
    choose_event_preprocessing,
    find_hot_pixels,
    locate,
    sampled_windows,
    whole_span,
    without_unneeded_columns,
)
from ..events.formats import open_recording
from ..events.formats.arrays import events_from_array
from ..events.recording import Recording, Summary, check_coordinates, in_time_order, summarise
from ..labels import warn_of_similar_labels
from ..preprocessing import EventInput, ReadOptions
from ..progress import log, track, warn_by_name
from ..settings import ReadingSettings
from ..spans import Span, labels_file, read_spans
from . import Request

# How many recordings are read to find the sensor size and a typical length.
_SCANNED_FOR_NETWORK = 64


class Entry(NamedTuple):
    """A labelled recording that has not been read yet."""

    name: str
    source: Path | Callable[[], np.ndarray]  # a file, or a function that returns an array
    label: str
    # The (start, stop) of the only parts to take, which get no label: in µs for events, and in the
    # front end's samples for a signal.
    parts: Sequence[tuple[int, int]] = ()

    @classmethod
    def of_file(cls, path: Path, label: str) -> "Entry":
        return cls(str(path), path, label)

    @property
    def span_file(self) -> Path | None:
        return labels_file(self.source) if isinstance(self.source, Path) else None

    def digest(self) -> str:
        if isinstance(self.source, Path):
            with self.source.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() + self.source.suffix.lower()
        events = self.source()
        return hashlib.sha256(
            f"{events.dtype}{events.shape}".encode() + events.tobytes()
        ).hexdigest()

    def open(self, options: ReadOptions) -> Recording:
        if isinstance(self.source, Path):
            return open_recording(self.source, *options)
        return events_from_array(self.name, self.source(), options)

    def spans(self, summary: Summary, options: ReadOptions) -> list[Span]:
        if self.parts:
            return [Span(start, stop - 1) for start, stop in self.parts]
        if not (path := self.span_file):
            return [whole_span(summary, self.label)]
        return read_spans(path, summary.t_first_us, summary.t_last_us, summary.time_unit, options)


def from_recordings(request: Request, train: Sequence[Entry], test: Sequence[Entry]) -> Dataset:
    fixed = request.fixed_preprocessing(EventInput)
    if fixed:
        check_takes_events(request.name, fixed)
    recordings = Recordings.of(request, train, test)
    if request.has_fixed_step:
        return _binned_on_demand(recordings, fixed or _choose_for_network(recordings))
    return _binned_into_cache(recordings, fixed)


@dataclass(frozen=True)
class Recordings:
    """The recordings of a data set, with the options that they are all read with."""

    request: Request
    entries: list[Entry]  # the training split, and then the test split
    train_count: int
    options: ReadOptions
    sensor: tuple[int, int] | None  # overrides the size in the files

    @classmethod
    def of(cls, request: Request, train: Sequence[Entry], test: Sequence[Entry] = ()) -> Self:
        fixed, settings = request.fixed_preprocessing(EventInput), request.settings
        options = ReadOptions(settings.reading, fixed.reading if fixed else ReadingSettings())
        sensor = fixed.sensor_override if fixed else settings.sensor_size
        return cls(request, [*train, *test], len(train), options, sensor)

    @property
    def representative(self) -> list[Entry]:
        """The entries that decide the preprocessing: the training split, unless it is empty."""
        return self.entries[: self.train_count] or self.entries

    @property
    def options_key(self) -> list[dict[str, Any]]:
        return [settings.model_dump() for settings in self.options]

    def scan(self, entry: Entry) -> tuple[str, Summary]:
        """The hash of a recording's content, and its summary, which is cached."""
        digest = entry.digest()
        summary = cache.cached(
            cache.path_for(digest, self.options_key, self.sensor),
            Summary,
            lambda: summarise(entry.open(self.options).on_sensor(self.sensor)),
        )
        check_not_empty(entry.name, summary)
        return digest, summary

    def spans(self, entry: Entry) -> list[Span]:
        return entry.spans(self.scan(entry)[1], self.options)

    def with_hot_pixels(self, preprocessing: EventInput, entries: list[Entry]) -> EventInput:
        """Add the hot pixels of `entries` to `preprocessing`, if the settings ask for that."""
        if not (factor := self.request.settings.hot_pixels):
            return preprocessing
        opened = (entry.open(self.options) for entry in entries)
        hot = find_hot_pixels(opened, preprocessing.sensor, factor)
        log.info(f"{self.request.name}: ignoring {len(hot)} hot pixels.")
        return preprocessing.model_copy(update={"hot_pixels": hot})

    def with_stride(self, preprocessing: EventInput) -> EventInput:
        """Apply the requested stride, since `learn` may use another one than `train` did."""
        stride = self.request.settings.stride or preprocessing.stride
        return preprocessing.model_copy(update={"stride": stride})


class _Windows:
    """The samples of recordings, binned only when they are read.

    With hundreds of steps a sample is far larger than its events, so binning it again is cheaper
    than caching it.
    """

    def __init__(
        self, recordings: Recordings, binning: EventInput, labels: list[list[str]]
    ) -> None:
        """`labels` has a list for each recording, with the label of each of its samples."""
        self._recordings, self._binning = recordings, binning
        self._labels = [label for part in labels for label in part]
        self._origins = np.repeat(np.arange(len(labels)), [len(part) for part in labels])
        self._warned: set[str] = set()
        warn_of_similar_labels(recordings.request.name, self._labels)

    def splits(self, frames: Frames) -> tuple[Split, Split]:
        """The training and the test split, whose samples are read from `frames`."""
        every = Split.of(frames, self._labels, self._origins)
        every = replace(every, events=self.raw_events, clips=self.clips)
        is_train = self._origins < self._recordings.train_count
        return every.select(is_train), every.select(~is_train)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        samples = np.empty((len(rows), *self._binning.sample_shape), np.uint8)
        owners = self._origins[rows]
        for owner in np.unique(owners):
            numbers = rows[owners == owner] - np.searchsorted(self._origins, owner)
            samples[owners == owner] = self._bin(self._recordings.entries[owner], numbers)
        return samples

    def _bin(self, entry: Entry, numbers: np.ndarray) -> np.ndarray:
        """Bin the windows of one recording that have these numbers."""
        binning, options = self._binning, self._recordings.options
        _, summary = self._recordings.scan(entry)
        check_sensor(entry.name, summary, binning)
        windows = sampled_windows(entry.spans(summary, options), binning)
        one_window = binning.model_copy(update={"stride": None})
        wanted = [windows[i] for i in numbers]
        binned = bin_events(entry.name, entry.open(options), wanted, one_window)
        longest = max(span.length for span in windows)
        notes = all_warnings(summary, binned, longest, binning)
        warn_by_name([(entry.name, [note for note in notes if note not in self._warned])])
        self._warned.update(notes)
        return binned.samples

    def raw_events(self, rows: np.ndarray) -> Iterator[RawEvents]:
        """The events of each sample before binning, for a runtime that takes them one by one."""
        for row, (events, length) in zip(rows, self.clips(rows), strict=True):
            name = self._recordings.entries[self._origins[row]].name
            cells = locate(name, events, self._binning)[1] if len(events.t) else events.x
            yield RawEvents(cells, length / 1e6)

    def clips(self, rows: np.ndarray) -> Iterator[EventClip]:
        recordings, window_us = self._recordings, self._binning.window_us
        for origin, own_rows in groupby(rows, lambda row: int(self._origins[row])):
            entry, first_row = recordings.entries[origin], np.searchsorted(self._origins, origin)
            windows = sampled_windows(recordings.spans(entry), self._binning)
            events = in_time_order(entry.open(recordings.options))
            check_coordinates(entry.name, events, self._binning.sensor)
            for window in (windows[row - first_row] for row in own_rows):
                length = min(window.length, window_us or window.length)
                inside = slice(*np.searchsorted(events.t, [window.start, window.start + length]))
                # Copied, so that a clip does not keep its whole recording in memory.
                yield EventClip(in_time_order([events.select(inside).later(-window.start)]), length)


def _binned_into_cache(recordings: Recordings, fixed: EventInput | None) -> Dataset:
    """Bin every recording now. The samples stay on disk, and are read from there when needed."""
    request, entries, options = recordings.request, recordings.entries, recordings.options
    scans = in_parallel(recordings.scan, entries, "Reading recordings")
    digests, summaries = zip(*scans, strict=True)
    names = [entry.name for entry in entries]
    warn_by_name(zip(names, (summary.notes for summary in summaries), strict=True))
    if not (preprocessing := fixed):
        known = list(summaries[: len(recordings.representative)])
        chosen = choose_event_preprocessing(
            request.name, known, request.settings, request.event_steps
        )
        preprocessing = recordings.with_hot_pixels(chosen, recordings.representative)
    binning = recordings.with_stride(preprocessing)
    binning_key = cache.path_for(binning.model_dump(), recordings.options_key).name

    def fill(number: int) -> tuple[Path, list[str], np.ndarray, list[str]]:
        entry, summary = entries[number], summaries[number]
        spans = entry.spans(summary, options)
        check_sensor(entry.name, summary, binning)
        longest = max(span.length for span in spans)
        _check_spans(entry.name, len(spans), longest, binning)
        labels = [window.label for window in sampled_windows(spans, binning)]
        path = cache.path_for(digests[number], binning_key, [span[:2] for span in spans])

        def binned() -> Iterator[tuple[np.ndarray, int]]:
            found = bin_events(entry.name, entry.open(options), spans, binning, keep_last=False)
            yield found.samples, found.counted

        totals = cache.cached_frames(path, len(labels) * math.prod(binning.sample_shape), binned)
        return path, labels, totals, binning_warnings(summary.events, totals[0], longest, binning)

    filled = in_parallel(fill, range(len(entries)), "Binning recordings")
    paths, labels, totals, warnings = zip(*filled, strict=True)
    warn_by_name(zip(names, warnings, strict=True))
    frames = cache.CachedFrames(list(paths), list(map(len, labels)), binning.sample_shape)
    splits = _Windows(recordings, binning, list(labels)).splits(frames)
    counted, kept = np.sum(totals, axis=0)
    return Dataset(request.name, preprocessing, *splits, clipped=float(1 - kept / max(counted, 1)))


def _binned_on_demand(recordings: Recordings, preprocessing: EventInput) -> Dataset:
    """For a network with a fixed time step. A recording is opened now only to count its samples."""
    binning = recordings.with_stride(preprocessing)
    labels = [
        [window.label for window in sampled_windows(recordings.spans(entry), binning)]
        if entry.parts or entry.span_file or binning.stride
        else [entry.label]
        for entry in recordings.entries
    ]
    windows = _Windows(recordings, binning, labels)
    return Dataset(recordings.request.name, preprocessing, *windows.splits(windows))


def _choose_for_network(recordings: Recordings) -> EventInput:
    """Choose the preprocessing from the network's input and an even sample of the recordings."""
    request, entries = recordings.request, recordings.representative
    assert request.network
    few = entries[:: -(-len(entries) // _SCANNED_FOR_NETWORK)]
    summaries = [recordings.scan(entry)[1] for entry in few]
    spans = (e.spans(s, recordings.options) for e, s in zip(few, summaries, strict=True))
    preprocessing = request.network.for_recordings(
        request.name,
        (max(s.width for s in summaries), max(s.height for s in summaries)),
        all(summary.size_is_stated for summary in summaries),
        float(np.median([span.length for part in spans for span in part])),
        without_unneeded_columns(request.settings, summaries),
    )
    return recordings.with_hot_pixels(preprocessing, few)


def _check_spans(name: str, count: int, longest: int, preprocessing: EventInput) -> None:
    """Refuse spans far shorter than a window, which suggest times in ms that were read as µs."""
    if count > 1 and longest < (preprocessing.window_us or 0) / 20:
        raise DataError(
            f"{name}: its longest labelled span is {longest} µs, far less than a window. "
            "Name the unit in its labels' header, as in start_ms."
        )


def in_parallel(work: Callable[[Any], Any], items: Sequence[Any], description: str) -> list[Any]:
    """Map on threads, which is enough because hashing, file reads and numpy release the GIL."""
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        return list(track(pool.map(work, items), description, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)
