"""Which stretches of a recording become samples, and `<name>_labels.csv`, which labels them."""

import re
from pathlib import Path
from typing import NamedTuple

from ..errors import DataError
from ..labels import label_text
from ..preparation import EventInput
from ..tables import fields_of, is_number, number, text_lines
from .formats.columns import unit_in
from .recording import MICROSECONDS, Summary

LABELS_SUFFIX = "_labels.csv"
_HEADINGS = (r"label|class|gesture|name", r"start|begin|from|onset", r"end|stop|\bto\b|offset")


class Span(NamedTuple):
    start: int  # µs
    end: int  # the last µs that belongs to it
    label: str = ""


def whole(summary: Summary, label: str = "") -> Span:
    return Span(summary.t_first_us, summary.t_last_us, label)


def count_windows(span: Span, preparation: EventInput, keep_last: bool) -> int:
    """Enough to reach the span's end; without `keep_last`, not one that is mostly past it."""
    if preparation.window_us is None:
        return 1
    window, stride, length = preparation.window_us, preparation.stride_us, span.end - span.start + 1
    count = min(1 + max(0, -((window - length) // stride)), 1 + (length - 1) // stride)
    mostly_empty = length - (count - 1) * stride < window / 2
    return count - (count > 1 and mostly_empty and not keep_last)


def labels_file(recording: Path) -> Path | None:
    path = recording.with_name(recording.stem + LABELS_SUFFIX)
    return path if path.is_file() else None


def read_spans(path: Path, summary: Summary) -> list[Span]:
    """Times are on the recording's clock, and in its unit unless the header or decimals say."""
    order, unit, decimals = [0, 1, 2], None, False
    rows: list[tuple[int, str, float, float]] = []
    for line, text in enumerate(text_lines(path), 1):
        fields = fields_of(text)
        label, start, end = (fields[i] if i < len(fields) else "" for i in order)
        if text.count('"') % 2:
            raise DataError(f"{path}: line {line} leaves a quote open. Keep a label to one line.")
        if label and is_number(start) and is_number(end):
            rows.append((line, label_text(label), number(start), number(end)))
            decimals |= bool(re.search("[.,]", start + end))
        elif not rows and (header := _header(fields)):
            order, unit = header, unit_in(fields[header[1]])
        elif fields and not text.startswith("#") and (rows or any(map(is_number, fields[1:3]))):
            raise DataError(f"{path}: line {line} is not a label, a start and an end. Mend it.")
    if not rows:
        raise DataError(f"{path}: labels nothing. Give it lines of label, start, end.")
    if unit is None:
        unit = "s" if decimals and summary.time_unit == "us" else summary.time_unit

    spans = []
    for line, label, *times in rows:
        first, after = (round(min(time * MICROSECONDS[unit], 2**62)) for time in times)
        if after <= max(first, summary.t_first_us) or first > summary.t_last_us:
            raise DataError(
                f"{path}: line {line}, read as {first} to {after} µs, holds nothing of the "
                f"recording, which runs from {summary.t_first_us} to {summary.t_last_us} µs. Use "
                "its clock, and name the unit in the header, as in start_ms."
            )
        spans.append(Span(first, after - 1, label))
    return spans


def _header(fields: list[str]) -> list[int] | None:
    found = [
        next((i for i, field in enumerate(fields) if re.search(words, field, re.I)), -1)
        for words in _HEADINGS
    ]
    return found if len({*found} - {-1}) == 3 else None
