"""Data sets from labelled signals, in files or in arrays."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from .. import cache
from ..dataset import Dataset, Split
from ..errors import DataError
from ..labels import warn_of_similar_labels
from ..preprocessing import ReadOptions, SignalInput
from ..progress import first_few, log, warn_by_name
from ..settings import ReadingSettings
from ..signals.choice import (
    Moments,
    check_are_channels,
    choose_rate,
    choose_signal_input,
    moments_of,
    scaled,
)
from ..signals.clips import Clip, cutting_notes, raw_clips, reading_notes, whole_clip, windows_of
from ..signals.formats import HOLDS, SOUND_SUFFIXES, check_source, open_signal
from ..signals.recording import Signal, SignalSummary, summarise_signal
from ..signals.table import numbered
from ..spans import read_spans
from ..tables import TEXT_SUFFIXES
from . import Request
from .recordings import Entry, in_parallel


@dataclass(frozen=True)
class SignalReader:
    """Opens the recordings of a data set alike."""

    settings: ReadingSettings
    model: SignalInput | None

    def open(self, entry: Entry) -> Signal:
        given = entry.source if isinstance(entry.source, Path) else entry.source()
        return open_signal(entry.name, given, self.settings, self.model)

    def key(self, entry: Entry) -> str:
        """What decides how a recording is read. Nothing does for sound, so commands share it."""
        if isinstance(entry.source, Path) and entry.source.suffix.lower() in SOUND_SUFFIXES:
            return ""
        return self.settings.model_dump_json() + (
            self.model.model_dump_json() if self.model else ""
        )

    def scan(self, entry: Entry) -> tuple[str, SignalSummary]:
        """The hash of a recording's content, and its summary, which is cached."""
        path = cache.path_for("signal", digest := entry.digest(), self.key(entry))
        return digest, cache.cached(path, SignalSummary, lambda: summarise_signal(self.open(entry)))

    def following(self, first: Entry) -> "SignalReader":
        """Without a model or `columns`, the first table decides the channels and their order."""
        if self.model or self.settings.columns or not _are_tables([first]):
            return self
        signal = self.open(first)
        if signal.channels == numbered(len(signal.channels)):
            return self
        warn_by_name([(f"{first.name} and the other files", signal.notes)])
        listed = ",".join(f'"{name}"' for name in signal.channels)
        return replace(self, settings=self.settings.model_copy(update={"columns": listed}))


@dataclass(frozen=True)
class _Clips:
    """Where each sample lies in its recording, so that its raw samples can be read again."""

    reader: SignalReader
    how: SignalInput
    entries: list[Entry]
    clips: list[Clip]
    origins: np.ndarray

    def raw_signals(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for origin, own in groupby(rows, lambda row: self.origins[row]):
            signal = self.reader.open(self.entries[origin])
            yield from raw_clips(signal, self.how, [self.clips[row] for row in own])


def from_signals(request: Request, train: Sequence[Entry], test: Sequence[Entry]) -> Dataset:
    fixed, entries = request.fixed_preprocessing(SignalInput), [*train, *test]
    if request.network:
        raise DataError(
            f"{request.name}: holds signals, and an imported network has no front end for them. "
            "Give it arrays [N, T, features] of the input that it was trained on."
        )
    settings, names = request.settings, [entry.name for entry in entries]
    reader = SignalReader(settings.reading, fixed).following(entries[0])
    digests, summaries = zip(*in_parallel(reader.scan, entries, "Reading signals"), strict=True)
    _check_alike(names, summaries)
    check_source(names[0], summaries[0].source, fixed, settings)
    rate = fixed.front_end.rate if fixed else choose_rate(names, summaries, settings.rate)
    by_column = are_labelled_by_column(request.name, entries, summaries)

    def spans_at(rate: float | None) -> list[list[Clip]]:
        pairs = zip(entries, summaries, strict=True)
        return [labelled_clips(entry, summary, rate, by_column, reader) for entry, summary in pairs]

    spans, known = spans_at(rate), slice(len(train) or None)
    if not any(spans[known]):
        raise DataError(f"{request.name}: no row has a label. Fill in the label column.")
    if not (preprocessing := fixed):
        if not settings.columns and _are_tables(entries):
            check_are_channels(names[known], summaries[known])
        lengths = [span.length for part in spans[known] for span in part]
        preprocessing = choose_signal_input(
            request.name, summaries[known], lengths, rate, settings, request.steps
        )
        if preprocessing.source == "spikes":
            spans = spans_at(preprocessing.front_end.rate)
    # `learn` may use another stride than `train` did.
    windowed = {"stride": settings.stride or preprocessing.stride}
    cut = preprocessing.model_copy(update=windowed)
    clips = [windows_of(name, own, cut) for name, own in zip(names, spans, strict=True)]
    counts, flat = list(map(len, clips)), [clip for own in clips for clip in own]
    origins, labels = np.repeat(np.arange(len(entries)), counts), [clip.label for clip in flat]

    def featured(chosen: SignalInput) -> Dataset:
        how = chosen.model_copy(update=windowed)

        def fill(number: int) -> tuple[Path, np.ndarray]:
            entry, own = entries[number], clips[number]
            places = [clip[:2] for clip in own]
            path = cache.path_for(digests[number], reader.key(entry), how.model_dump_json(), places)
            size = len(own) * math.prod(how.sample_shape)
            return path, cache.cached_frames(path, size, lambda: _frames(reader, entry, how, own))

        filled = in_parallel(fill, range(len(entries)), "Computing features")
        paths, totals = zip(*filled, strict=True)
        every = Split.of(cache.CachedFrames(list(paths), counts, how.sample_shape), labels, origins)
        every = replace(every, signals=_Clips(reader, how, entries, flat, origins).raw_signals)
        counted, kept = np.sum(totals, axis=0)
        splits = every.select(origins < len(train)), every.select(origins >= len(train))
        return Dataset(request.name, chosen, *splits, clipped=float(1 - kept / max(counted, 1)))

    def scaled_by(numbers: Iterable[int]) -> Dataset:
        files = [(entries[i], digests[i], spans[i]) for i in numbers]
        return featured(_scaled(reader, preprocessing, files))

    if fixed or preprocessing.source != "sensor":
        dataset = featured(preprocessing)
    else:
        dataset = replace(scaled_by(range(len(entries))[known]), rescaled=scaled_by)
    notes = (
        reading_notes(summary, cut) + cutting_notes(own, cut) + ["has no labels"] * (not own)
        for summary, own in zip(summaries, clips, strict=True)
    )
    warn_by_name(zip(names, notes, strict=True))
    warn_of_similar_labels(request.name, labels)
    return dataset


def _frames(
    reader: SignalReader, entry: Entry, how: SignalInput, clips: list[Clip]
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield each sample, and what its features would sum to if counts of spikes had no limit."""
    for raw in raw_clips(reader.open(entry), how, clips):
        frames = how.frames_of(raw)
        yield frames, int((raw if how.source == "spikes" else frames).sum(dtype=np.int64))


def _scaled(
    reader: SignalReader, how: SignalInput, files: Sequence[tuple[Entry, str, list[Clip]]]
) -> SignalInput:
    """Scale a sensor's channels by the labelled parts only, since the rest may be mostly idle."""

    def measure(file: tuple[Entry, str, list[Clip]]) -> Moments:
        entry, digest, spans = file
        key = reader.key(entry) + how.front_end.model_dump_json()
        path = cache.path_for("moments", digest, key, [span[:2] for span in spans])
        return cache.cached(path, Moments, lambda: moments_of(reader.open(entry), how, spans))

    return scaled(how, in_parallel(measure, files, "Scaling channels"))


def _are_tables(entries: Sequence[Entry]) -> bool:
    return all(
        isinstance(e.source, Path) and e.source.suffix.lower() in TEXT_SUFFIXES for e in entries
    )


def _check_alike(names: Sequence[str], summaries: Sequence[SignalSummary]) -> None:
    def described(summary: SignalSummary) -> str:
        is_sensor = summary.source == "sensor"
        return (
            f"the channels {first_few(summary.channels, 12)}"
            if is_sensor
            else HOLDS[summary.source]
        )

    for name, summary in zip(names, summaries, strict=True):
        if (summary.source, summary.channels) != (summaries[0].source, summaries[0].channels):
            raise DataError(
                f"{name}: has {described(summary)}, and {names[0]} has {described(summaries[0])}. "
                "Save them alike, or check `columns` and `time_axis`."
            )


def are_labelled_by_column(
    name: str, entries: Sequence[Entry], summaries: Sequence[SignalSummary]
) -> bool:
    """Whether a label column names the classes, where a folder or a list names them too.

    A folder whose files have several labels is a person or a session, and not a class.
    """
    found = defaultdict[str, set[str]](set)
    for entry, summary in zip(entries, summaries, strict=True):
        if entry.label:
            found[entry.label].update(label for *_, label in summary.runs or ())
    if mixed := next((folder for folder, labels in found.items() if len(labels) > 1), None):
        log.warning(f"{name}: {mixed} holds several labels, so the label column gives the classes.")
    return bool(mixed)


def labelled_clips(
    entry: Entry, summary: SignalSummary, rate: float | None, by_column: bool, reader: SignalReader
) -> list[Clip]:
    """The labelled parts of a recording: from its span file or its label column, or all of it."""
    if entry.parts:
        return [Clip(*part) for part in entry.parts]
    whole, ranges = whole_clip(summary, rate, entry.label), summary.runs
    if path := entry.span_file:
        if not rate:
            raise DataError(
                f"{path}: gives times, and {entry.name} has none. Train with its rows a second as "
                "`rate`."
            )
        first, trained = (
            summary.start_us,
            reader.model.reading if reader.model else ReadingSettings(),
        )
        last, options = first + round(summary.last * 1e6), ReadOptions(reader.settings, trained)
        spans = read_spans(path, first, last, summary.time_unit, options)
        ranges = [((s.start - first) / 1e6, (s.end + 1 - first) / 1e6, s.label) for s in spans]
    elif entry.label and not by_column:
        ranges = [(start, end, entry.label) for start, end, _ in ranges or ()] or None
    if ranges is None:
        return [] if by_column else [whole]

    def at(seconds: float) -> int:
        return min(max(0, math.ceil(seconds * (rate or 1) - 1e-3)), whole.stop)

    clips = (Clip(at(start), at(end), label) for start, end, label in ranges)
    return [clip for clip in clips if clip.length]
