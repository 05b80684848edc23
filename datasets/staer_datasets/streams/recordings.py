"""`LongRecording`, which yields an uncut recording in blocks, and opening such recordings."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from ..events.binning import check_sensor, check_takes_events
from ..events.formats import RECORDING_SUFFIXES
from ..events.recording import Events, check_coordinates, in_time_order, summarise
from ..preprocessing import EventInput, ReadOptions, SignalInput
from ..progress import log, quiet, warn_by_name
from ..samples import is_binned, one_by_one
from ..settings import ReadingSettings
from ..signals.clips import Clip, raw_blocks, reading_notes
from ..signals.formats import SUFFIXES_OF
from ..signals.recording import SignalSummary, summarise_signal
from ..sources.folders import self_labelling
from ..sources.layout import find_layout
from ..sources.listing import Folder
from ..sources.recordings import Entry
from ..sources.signals import SignalReader, are_labelled_by_column, labelled_clips
from ..spans import LABELS_SUFFIX, Span, labels_file

_TABLES_EXAMINED = 8
_DATA_SET_SUFFIXES = {".npz", ".h5", ".hdf5", ".gz"}  # a file of these may hold many clips


@dataclass(frozen=True)
class LongRecording:
    name: str
    start_us: int  # on the recording's own clock
    end_us: int  # exclusive
    # Gives the same on every call. A signal's blocks are the front end's raw `[samples, channels]`.
    # A camera's are events on the sensor, sorted by time within and across blocks. None is empty.
    blocks: Callable[[], Iterator[np.ndarray | Events]]
    truth: list[Span] | None  # the labelled events, by start; None if the recording has no labels
    rate: float | None  # the samples a second that give a signal's times; None for events


def microseconds(samples: int, rate: float) -> int:
    return round(samples * 1e6 / rate)


def span_of(clip: Clip, rate: float, start_us: int = 0) -> Span:
    first, after = (start_us + microseconds(at, rate) for at in clip[:2])
    return Span(first, after - 1, clip.label)


def rate_of(how: SignalInput, reading: ReadingSettings | None) -> float:
    """The rate that turns sample numbers into times. Without any, a row counts as a second."""
    return how.front_end.rate or (reading and reading.rate) or 1


def open_recordings(
    given: Any, how: SignalInput | EventInput, reading: ReadingSettings, labelled: bool = True
) -> list[LongRecording]:
    """Open a file, a folder, an array or a list of them. Arrays are named by their position.

    Without `labelled`, their labels are not read, so a faulty span file stops nothing.
    """
    entries = []
    for number, one in enumerate(one_by_one(given, how, reading)):
        if not isinstance(one, Path):
            entries.append(Entry(f"array {number}", partial(np.asarray, one), ""))
        elif one.is_file():
            entries.append(Entry.of_file(one, ""))
        else:
            raise DataError(f"{one}: no such file.")
        if is_binned(one, how):
            raise DataError(
                f"{entries[-1].name}: holds frames, which have no times. Give a raw recording."
            )
    return _open(entries, how, reading, labelled)


def load_test_streams(
    data: Any, how: SignalInput | EventInput, reading: ReadingSettings
) -> list[LongRecording] | None:
    """The labelled long recordings that `data` is scored on. None if it is a data set of clips."""
    if not isinstance(data, str | os.PathLike):
        return None
    path, is_signal = Path(data).expanduser(), isinstance(how, SignalInput)
    suffixes = SUFFIXES_OF[how.source] if isinstance(how, SignalInput) else RECORDING_SUFFIXES
    has_columns = isinstance(how, SignalInput) and how.source == "sensor"
    is_labelled = self_labelling(ReadOptions(reading, how.reading)) if has_columns else labels_file
    if path.is_file():
        if is_labelled(path):
            return open_recordings(path, how, reading)
        if path.suffix.lower() in _DATA_SET_SUFFIXES:
            return None
        (background,) = open_recordings(path, how, reading)
        log.warning(f"{path}: has no labels, so every class that is found counts as a false alarm.")
        return [replace(background, truth=[])]
    if not path.is_dir() or not (has_columns or any(path.rglob("*" + LABELS_SUFFIX))):
        return None
    root = Folder.read(path)

    def scored() -> list[Entry]:
        layout = find_layout(
            root, suffixes, labels_itself=is_labelled, are_signals=is_signal, has_background=True
        )
        files = layout.test or layout.train
        is_uncut = all(is_labelled(file) for file, _ in files)
        return [Entry.of_file(*file) for file in files] if is_uncut else []

    with quiet():  # a data set of clips gets its messages when it is loaded as one
        try:
            entries = scored()
        except DataError:
            return None
        few = entries[:: len(entries) // _TABLES_EXAMINED + 1]
        if not any(e.span_file or _has_pauses(*_open([e], how, reading)) for e in few):
            return None
    return _open(scored(), how, reading)


def _has_pauses(recording: LongRecording) -> bool:
    labelled = sum(span.length for span in recording.truth or ())
    return labelled < recording.end_us - recording.start_us


def _open(
    entries: Sequence[Entry],
    how: SignalInput | EventInput,
    reading: ReadingSettings,
    labelled: bool = True,
) -> list[LongRecording]:
    if not entries:
        return []
    if isinstance(how, EventInput):
        opened = [_open_events(entry, how, reading, labelled) for entry in entries]
    else:
        if not (how.front_end.rate or reading.rate):
            log.warning(
                "The model has no rate, so times count rows: a second is one row. Give the rows a "
                "second as `rate` for true times."
            )
        reader = SignalReader(reading, how)
        summaries = [summarise_signal(reader.open(entry)) for entry in entries]
        by_column = are_labelled_by_column(entries[0].name, entries, summaries)
        pairs = zip(entries, summaries, strict=True)
        opened = [
            _open_signal(entry, summary, by_column, reader, labelled) for entry, summary in pairs
        ]
    warn_by_name((recording.name, notes) for recording, notes in opened)
    return [recording for recording, _ in opened]


def _open_signal(
    entry: Entry, summary: SignalSummary, by_column: bool, reader: SignalReader, labelled: bool
) -> tuple[LongRecording, list[str]]:
    how = reader.model
    assert how
    rate, start = rate_of(how, reader.settings), summary.start_us
    if not how.front_end.rate:  # the file was read without a rate, so its summary counts rows
        if labelled and entry.span_file and not reader.settings.rate:
            raise DataError(
                f"{entry.span_file}: gives times, and the model has no rate. Give the rows a "
                f"second of {entry.name} as `rate`."
            )
        runs = summary.runs and [(a / rate, b / rate, label) for a, b, label in summary.runs]
        summary = replace(summary, last=summary.last / rate, runs=runs)
    truth = None
    if labelled and (entry.span_file or summary.runs is not None):
        clips = labelled_clips(entry, summary, rate, by_column, reader)
        truth = sorted(span_of(clip, rate, start) for clip in clips if clip.label)

    def blocks() -> Iterator[np.ndarray]:
        return (block for block in raw_blocks(reader.open(entry), how) if len(block))

    end = start + microseconds(summary.length(rate), rate)
    return LongRecording(entry.name, start, end, blocks, truth, rate), reading_notes(summary, how)


def _open_events(
    entry: Entry, how: EventInput, reading: ReadingSettings, labelled: bool
) -> tuple[LongRecording, list[str]]:
    check_takes_events(entry.name, how)
    options = ReadOptions(reading, how.reading)
    recording = entry.open(options).on_sensor(how.sensor_override)
    if not (summary := summarise(recording)).events:
        return LongRecording(entry.name, 0, 0, lambda: iter(()), None, None), ["has no events"]
    check_sensor(entry.name, summary, how)
    first, last, earliest = summary.t_first_us, summary.t_last_us, []
    for events in recording:
        check_coordinates(entry.name, events, how.sensor)
        earliest.append(events.t.min())
    # A file may be out of order, so an event is held back until no later chunk can precede it.
    limits = np.minimum.accumulate([last, *earliest[:0:-1]])[::-1]

    def blocks() -> Iterator[Events]:
        held = in_time_order([])
        for events, limit in zip(recording, limits, strict=True):
            held = in_time_order([held, events])
            if ready := int(np.searchsorted(held.t, limit, side="right")):
                yield held.select(slice(ready))
            held = held.select(slice(ready, None))

    truth = None
    if labelled and entry.span_file:
        spans = entry.spans(summary, options)
        truth = sorted(Span(max(s.start, first), min(s.end, last), s.label) for s in spans)
    return LongRecording(entry.name, first, last + 1, blocks, truth, None), summary.notes
