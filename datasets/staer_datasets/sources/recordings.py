"""Labelled recordings that have not been read yet."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..dataset import Dataset, Played, Split
from ..errors import DataError
from ..events import cache
from ..events.binning import (
    bin_events,
    binning_doubts,
    check_not_empty,
    check_sensor,
    check_takes_events,
    choose_event_preparation,
    count_windows,
    find_hot_pixels,
    locate,
    sampled_windows,
    stepping_doubts,
    whole,
)
from ..events.formats import open_recording
from ..events.formats.arrays import events_from_arrays
from ..events.recording import Recording, Summary, summarise
from ..labels import warn_of_labels_alike
from ..preprocessing import EventInput, ReadOptions
from ..progress import log, track, warn_by_name
from ..spans import Span, labels_file, read_spans
from . import Request

_SURVEYED = 64  # training recordings, to find the sensor and a typical length


class Entry(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def has_spans(self) -> bool: ...  # with labels of their own
    def digest(self) -> str: ...
    def open(self, reading: ReadOptions) -> Recording: ...
    def spans(self, summary: Summary, reading: ReadOptions) -> list[Span]: ...


@dataclass(frozen=True)
class FileEntry:
    path: Path
    label: str

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def has_spans(self) -> bool:
        return labels_file(self.path) is not None

    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() + self.path.suffix.lower()

    def open(self, reading: ReadOptions) -> Recording:
        return open_recording(self.path, *reading)

    def spans(self, summary: Summary, reading: ReadOptions) -> list[Span]:
        labels = labels_file(self.path)
        if not labels:
            return [whole(summary, self.label)]
        return read_spans(labels, summary.t_first_us, summary.t_last_us, summary.time_unit, reading)


@dataclass(frozen=True)
class ArrayEntry:
    name: str
    fetch: Callable[[], np.ndarray]
    label: str
    has_spans = False

    def digest(self) -> str:
        events = self.fetch()
        return hashlib.sha256(f"{events.dtype}".encode() + events.tobytes()).hexdigest()

    def open(self, reading: ReadOptions) -> Recording:
        arrays = {"events": self.fetch()}
        return events_from_arrays(self.name, lambda: nullcontext(arrays), reading)

    def spans(self, summary: Summary, reading: ReadOptions) -> list[Span]:
        return [whole(summary, self.label)]


def from_recordings(request: Request, train: Sequence[Entry], test: Sequence[Entry]) -> Dataset:
    entries, settings = [*train, *test], request.settings
    fixed = request.fixed_preparation(EventInput)
    if fixed:
        check_takes_events(request.name, fixed)
    reading = (
        ReadOptions(settings.reading, fixed.reading) if fixed else ReadOptions(settings.reading)
    )
    read_as = [part.model_dump() for part in reading]
    sensor = fixed.set_sensor if fixed else settings.sensor_size

    def survey(entry: Entry) -> tuple[str, Summary]:
        digest = entry.digest()
        place = cache.entry(digest, read_as, sensor)
        summary = cache.cached_summary(
            place, lambda: summarise(entry.open(reading).on_sensor(sensor))
        )
        check_not_empty(entry.name, summary)
        return digest, summary

    def summary_of(entry: Entry) -> Summary:
        return survey(entry)[1]

    if request.is_by_step:
        return from_recordings_by_step(request, train, test, reading, summary_of)
    digests, summaries = zip(*_in_parallel(survey, entries, "Reading recordings"), strict=True)
    names = [entry.name for entry in entries]
    warn_by_name(zip(names, (summary.notes for summary in summaries), strict=True))
    chosen_from = len(train) or len(test)
    preparation = fixed or choose_event_preparation(
        request.name, list(summaries[:chosen_from]), settings, request.steps
    )
    if settings.hot_pixels and not fixed:
        recordings = (entry.open(reading) for entry in entries[:chosen_from])
        hot = find_hot_pixels(recordings, preparation.sensor, settings.hot_pixels)
        preparation = preparation.model_copy(update={"hot_pixels": hot})
        log.info(f"{request.name}: ignoring {len(hot)} hot pixels.")
    # `learn` may cut its recordings more or less densely than `train` did.
    cutting = preparation.model_copy(update={"stride": settings.stride or preparation.stride})
    how = cache.entry(cutting.model_dump(), read_as).name

    def fill(number: int) -> tuple[Path, list[str], np.ndarray, list[str]]:
        entry, spans = entries[number], entries[number].spans(summaries[number], reading)
        check_sensor(entry.name, summaries[number], preparation)
        counts = [count_windows(span, cutting, keep_last=False) for span in spans]
        longest = max(span.end - span.start + 1 for span in spans)
        _check_spans(entry.name, len(spans), longest, cutting)
        path = cache.entry(digests[number], how, [span[:2] for span in spans])
        totals = cache.cached_frames(
            path,
            sum(counts) * math.prod(cutting.sample_shape),
            lambda: bin_events(entry.name, entry.open(reading), spans, cutting, keep_last=False),
        )
        doubts = binning_doubts(summaries[number].events, totals[0], longest, cutting)
        return path, np.repeat([span.label for span in spans], counts).tolist(), totals, doubts

    filled = _in_parallel(fill, range(len(entries)), "Binning recordings")
    paths, labels, totals, doubts = zip(*filled, strict=True)
    warn_by_name(zip(names, doubts, strict=True))
    warn_of_labels_alike(request.name, (label for part in labels for label in part))
    counts = [len(part) for part in labels]
    frames = cache.CachedFrames(list(paths), counts, preparation.sample_shape)
    origins = np.repeat(np.arange(len(entries)), counts)
    every = Split.of(frames, (label for part in labels for label in part), origins)
    every = replace(every, events=Player(entries, origins, cutting, reading, summary_of))
    counted, kept = np.sum(totals, axis=0)
    splits = every.select(origins < len(train)), every.select(origins >= len(train))
    return Dataset(request.name, preparation, *splits, clipped=float(1 - kept / max(counted, 1)))


def _check_spans(name: str, count: int, longest: int, preparation: EventInput) -> None:
    """Labels written in ms and read as µs would give samples with next to nothing in them."""
    if count > 1 and longest < (preparation.window_us or 0) / 20:
        raise DataError(
            f"{name}: its longest labelled span is {longest} µs, far less than a window. "
            "Name the unit in its labels' header, as in start_ms."
        )


def _in_parallel(work: Callable[[Any], Any], items: Sequence[Any], description: str) -> list[Any]:
    """On threads: hashing, reading and numpy all let go of the interpreter's lock."""
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        return list(track(pool.map(work, items), description, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


def from_recordings_by_step(
    request: Request,
    train: Sequence[Entry],
    test: Sequence[Entry],
    reading: ReadOptions,
    survey: Callable[[Entry], Summary],
) -> Dataset:
    entries = [*train, *test]
    fixed = request.fixed_preparation(EventInput)
    preparation = fixed or _choose(request, train or test, reading, survey)
    cutting = preparation.model_copy(
        update={"stride": request.settings.stride or preparation.stride}
    )

    def labels_of(entry: Entry) -> list[str]:
        if not (entry.has_spans or cutting.stride):
            return [entry.label]
        spans = entry.spans(survey(entry), reading)
        return [span.label for span in spans for _ in range(count_windows(span, cutting, False))]

    labels = [labels_of(entry) for entry in entries]
    warn_of_labels_alike(request.name, (label for part in labels for label in part))
    origins = np.repeat(np.arange(len(entries)), [len(part) for part in labels])
    frames = _BinnedOnDemand(entries, origins, cutting, reading, survey)
    every = Split.of(frames, (label for part in labels for label in part), origins)
    every = replace(every, events=Player(entries, origins, cutting, reading, survey))
    splits = every.select(origins < len(train)), every.select(origins >= len(train))
    return Dataset(request.name, preparation, *splits)


def _choose(
    request: Request,
    entries: Sequence[Entry],
    reading: ReadOptions,
    survey: Callable[[Entry], Summary],
) -> EventInput:
    assert request.network
    few, settings = entries[:: -(-len(entries) // _SURVEYED)], request.settings
    summaries = [survey(entry) for entry in few]
    spans = [span for e, s in zip(few, summaries, strict=True) for span in e.spans(s, reading)]
    if all(summary.columns_are_named for summary in summaries):  # a model's are for unnamed ones
        settings = settings.model_copy(update={"columns": None})
    preparation = request.network.for_recordings(
        request.name,
        (max(s.width for s in summaries), max(s.height for s in summaries)),
        all(summary.size_is_stated for summary in summaries),
        float(np.median([span.end - span.start + 1 for span in spans])),
        settings,
    )
    if not settings.hot_pixels:
        return preparation
    recordings = (entry.open(reading) for entry in few)
    hot = find_hot_pixels(recordings, preparation.sensor, settings.hot_pixels)
    log.info(f"{request.name}: ignoring {len(hot)} hot pixels.")
    return preparation.model_copy(update={"hot_pixels": hot})


class _BinnedOnDemand:
    def __init__(
        self,
        entries: list[Entry],
        origins: np.ndarray,
        preparation: EventInput,
        reading: ReadOptions,
        survey: Callable[[Entry], Summary],
    ) -> None:
        self._entries, self._origins, self._preparation = entries, origins, preparation
        self._reading, self._survey = reading, survey
        self._said: set[str] = set()

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        samples = np.empty((len(rows), *self._preparation.sample_shape), np.uint8)
        owners = self._origins[rows]
        for owner in np.unique(owners):
            places = rows[owners == owner] - np.searchsorted(self._origins, owner)
            samples[owners == owner] = self._binned(self._entries[owner], places)
        return samples

    def _binned(self, entry: Entry, places: np.ndarray) -> np.ndarray:
        how, summary = self._preparation, self._survey(entry)
        check_sensor(entry.name, summary, how)
        windows = sampled_windows(entry.spans(summary, self._reading), how)
        wanted, first = [windows[i] for i in places], how.model_copy(update={"stride": None})
        binned = bin_events(entry.name, entry.open(self._reading), wanted, first)
        longest = max(span.end - span.start + 1 for span in windows)
        notes = summary.notes + binning_doubts(summary.events, binned.counted, longest, how)
        notes += stepping_doubts(binned.is_clipped, longest, how)
        warn_by_name([(entry.name, [note for note in notes if note not in self._said])])
        self._said.update(notes)
        return binned.samples


@dataclass(frozen=True)
class Player:
    entries: Sequence[Entry]
    origins: np.ndarray  # for each sample, its entry's place
    preparation: EventInput
    reading: ReadOptions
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
