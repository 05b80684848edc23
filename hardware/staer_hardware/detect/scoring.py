"""Scoring a detector's answers against the labelled events of long recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from staer_datasets import DataError
from staer_datasets.spans import Span
from staer_datasets.streams import LongRecording

_HOUR_US = 3600e6
_CURVE_POINTS = 40
_TIMELINE_EVENTS = 12


class Answer(NamedTuple):
    """One event that the detector reported."""

    start_us: int
    end_us: int  # exclusive
    answered_us: int
    nearest: str  # the class with the largest logit
    score: float  # it is reported as `nearest` if score >= threshold, and as "unknown" otherwise
    is_silent: bool = False  # if so, below the threshold it is not reported at all


@dataclass(frozen=True)
class StreamScores:
    """A hit is a labelled event that gets exactly one class answer, and the right one.

    An answer belongs to the labelled event that it overlaps most, and "unknown" is no class answer.
    The pauses are the time outside every labelled event. A figure that is undefined is None.
    """

    events: int  # the labelled events of known classes
    hours: float
    recall: float | None  # the percentage of `events` that are hits
    precision: float | None  # the percentage of class answers that are hits
    f1: float | None  # from 0 to 1
    false_alarms: int  # class answers that overlap no labelled event
    false_alarms_per_hour: float | None  # per hour of pauses
    unknown_per_hour: float | None  # "unknown" answers in the pauses
    latency_ms: float | None  # the median time from a hit's end to its answer
    other_events: int  # the labelled events of other classes
    others_accepted: float | None  # the percentage of those that got a class answer
    per_class: dict[str, float | None]  # recall
    curve: list[dict[str, float | None]]  # by rising threshold
    timeline: dict[str, Any]  # in seconds on the first recording's own clock


def score_streams(
    results: Sequence[tuple[LongRecording, list[Answer]]], classes: list[str], threshold: float
) -> StreamScores:
    truths: list[Span] = []
    owned: list[int] = []
    total_us = pauses_us = 0
    for recording, own in results:
        if recording.truth is None:
            raise DataError(
                f"{recording.name}: has no labels to score against. Give it a span file, named "
                "<name>_labels.csv, or a label column."
            )
        owned += [i if i < 0 else i + len(truths) for i in owners_of(recording.truth, own)]
        truths += recording.truth
        total_us += recording.end_us - recording.start_us
        pauses_us += _pauses_us(recording)
    answers, owners = [answer for _, own in results for answer in own], np.array(owned, int)
    scores, in_pause = np.array([answer.score for answer in answers], float), owners < 0
    pairs = zip(answers, owned, strict=True)
    is_right = np.array([i >= 0 and truths[i].label == a.nearest for a, i in pairs], bool)
    labels = np.array([span.label for span in truths], str)
    is_known = np.isin(labels, classes)
    events, others = int(is_known.sum()), int((~is_known).sum())

    def judged(at: float) -> tuple[np.ndarray, dict[str, float | None]]:
        """Which answers are hits at a threshold, and its point on the curve."""
        named = scores >= at
        # The extra place at the end counts the answers in the pauses, whose owner is -1.
        counts = np.bincount(owners[named] % (len(truths) + 1), minlength=len(truths) + 1)
        hits = named & is_right & (counts[owners] == 1)
        return hits, {
            "threshold": float(at),
            "misses": _ratio(100 * (events - hits.sum()), events),
            "false_alarms_per_hour": _ratio(counts[-1] * _HOUR_US, pauses_us),
            "others_accepted": _ratio(100 * np.count_nonzero(counts[:-1][~is_known]), others),
        }

    (hits, point), named = judged(threshold), scores >= threshold
    is_reported = np.array([not answer.is_silent for answer in answers], bool)
    found, found_labels = int(hits.sum()), labels[owners[hits]]
    delays = [answers[i].answered_us - truths[owned[i]].end - 1 for i in np.flatnonzero(hits)]
    return StreamScores(
        events=events,
        hours=total_us / _HOUR_US,
        recall=_ratio(100 * found, events),
        precision=_ratio(100 * found, named.sum()),
        f1=_ratio(2 * found, events + named.sum()) if events else None,
        false_alarms=int((named & in_pause).sum()),
        false_alarms_per_hour=point["false_alarms_per_hour"],
        unknown_per_hour=_ratio((~named & in_pause & is_reported).sum() * _HOUR_US, pauses_us),
        latency_ms=float(np.median(delays)) / 1000 if delays else None,
        other_events=others,
        others_accepted=point["others_accepted"],
        per_class={
            c: _ratio(100 * (found_labels == c).sum(), (labels == c).sum()) for c in classes
        },
        curve=[judged(at)[1] for at in _thresholds(scores, threshold)],
        timeline=_timeline(*results[0], threshold) if results else _stretch(0, 0, [], []),
    )


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


def owners_of(truth: list[Span], answers: Sequence[Answer | tuple[int, int]]) -> list[int]:
    """For each answer, the number of the labelled event that it overlaps most, or -1."""
    starts, stops = np.array([(s.start, s.end + 1) for s in truth], np.int64).reshape(-1, 2).T
    reached = np.maximum.accumulate(stops)  # labelled events may overlap, so stops are not sorted
    owners = []
    for start, stop, *_ in answers:
        stop = max(stop, start + 1)
        near = slice(np.searchsorted(reached, start, "right"), np.searchsorted(starts, stop))
        overlaps = np.minimum(stops[near], stop) - np.maximum(starts[near], start)
        owners.append(int(near.start + overlaps.argmax()) if len(overlaps) else -1)
    return owners


def _pauses_us(recording: LongRecording) -> int:
    pauses, now = 0, recording.start_us
    for span in recording.truth or ():
        pauses, now = pauses + max(0, span.start - now), max(now, span.end + 1)
    return pauses + max(0, recording.end_us - now)


def _thresholds(scores: np.ndarray, given: float) -> list[float]:
    """The given threshold, and others from one that accepts every answer to one that takes none."""
    if not len(levels := np.unique(scores[np.isfinite(scores)])):
        return [given]
    taken = levels[np.linspace(0, len(levels) - 1, _CURVE_POINTS - 2).round().astype(int)]
    return sorted({given, *taken.tolist(), float(np.nextafter(levels[-1], np.inf))})


def _timeline(recording: LongRecording, answers: list[Answer], threshold: float) -> dict[str, Any]:
    """The first labelled events and a margin around them. Without any, the first answers."""
    truth = recording.truth or []
    said = sorted(
        Span(a.start_us, a.end_us - 1, a.nearest if a.score >= threshold else "unknown")
        for a in answers
        if not a.is_silent
    )
    start, stop = recording.start_us, recording.end_us
    if shown := (truth or said)[:_TIMELINE_EVENTS]:
        margin, last = max(span.length for span in shown), max(span.end for span in shown) + 1
        following = [span.start for span in (truth or said)[_TIMELINE_EVENTS:][:1]]
        start = max(start, shown[0].start - margin)
        stop = max(last, min(stop, last + margin, *following))
    return _stretch(start, stop, truth, said)


def _stretch(start: int, stop: int, truth: list[Span], said: list[Span]) -> dict[str, Any]:
    def inside(spans: list[Span]) -> list[dict[str, Any]]:
        return [
            {"start_s": span.start / 1e6, "end_s": (span.end + 1) / 1e6, "label": span.label}
            for span in spans
            if span.start < stop and span.end >= start
        ]

    limits = {"start_s": start / 1e6, "end_s": stop / 1e6}
    return limits | {"truth": inside(truth), "answers": inside(said)}
