"""Labelled recordings to a data set: survey them, choose how to bin them, fill the cache."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..dataset import Dataset, Split
from ..errors import DataError
from ..events import cache
from ..events.binning import bin_events, check_takes_events
from ..events.choosing import check_not_empty, check_sensor, choose_preparation, find_hot_pixels
from ..events.doubts import binning_doubts, warn_by_name, warn_of_labels_alike
from ..events.recording import Reading, Summary, summarise
from ..events.spans import count_windows
from ..preparation import EventInput
from ..progress import log, track
from .entries import Entry
from .playing import Player
from .request import Request
from .stepped import from_recordings_by_step


def from_recordings(request: Request, train: Sequence[Entry], test: Sequence[Entry]) -> Dataset:
    entries, settings = [*train, *test], request.settings
    fixed = request.fixed_preparation(EventInput)
    if fixed:
        check_takes_events(request.name, fixed)
    reading = Reading(settings.reading, fixed.reading) if fixed else Reading(settings.reading)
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
    preparation = fixed or choose_preparation(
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
