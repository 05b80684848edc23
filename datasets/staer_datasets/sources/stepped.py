"""Recordings for a network with a fixed step, each read only when its samples are asked for.

At hundreds of steps a sample is far larger than its events, so binning again beats a cache.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..dataset import Dataset, Split
from ..events.binning import bin_events
from ..events.choosing import check_sensor, find_hot_pixels
from ..events.doubts import binning_doubts, stepping_doubts, warn_by_name, warn_of_labels_alike
from ..events.recording import Reading, Summary
from ..events.spans import count_windows, sampled_windows
from ..preparation import EventInput
from ..progress import log
from .entries import Entry
from .playing import Player
from .request import Request

_SURVEYED = 64  # training recordings, to find the sensor and a typical length


def from_recordings_by_step(
    request: Request,
    train: Sequence[Entry],
    test: Sequence[Entry],
    reading: Reading,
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
    request: Request, entries: Sequence[Entry], reading: Reading, survey: Callable[[Entry], Summary]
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
        reading: Reading,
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
