"""Which stretches of a recording become samples."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..preparation import EventInput
from .recording import Summary

LABELS_SUFFIX = "_labels.csv"


class Span(NamedTuple):
    start: int  # µs
    end: int  # the last µs that belongs to it
    label: str = ""


def whole(summary: Summary, label: str = "") -> Span:
    return Span(summary.t_first_us, summary.t_last_us, label)


def count_windows(span: Span, preparation: EventInput, keep_last: bool) -> int:
    """Enough to reach the span's end; without `keep_last`, not one that is mostly past it."""
    if preparation.window_us is None or preparation.takes_first_window:
        return 1
    window, stride, length = preparation.window_us, preparation.stride_us, span.end - span.start + 1
    count = min(1 + max(0, -((window - length) // stride)), 1 + (length - 1) // stride)
    mostly_empty = length - (count - 1) * stride < window / 2
    return count - (count > 1 and mostly_empty and not keep_last)


def sampled_windows(spans: Iterable[Span], preparation: EventInput) -> list[Span]:
    """For each sample of a data set, from its window's start to the end of its span."""
    return [
        Span(span.start + number * preparation.stride_us, span.end)
        for span in spans
        for number in range(count_windows(span, preparation, keep_last=False))
    ]


def labels_file(recording: Path) -> Path | None:
    path = recording.with_name(recording.stem + LABELS_SUFFIX)
    return path if path.is_file() else None
