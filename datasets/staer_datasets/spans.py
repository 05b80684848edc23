"""Span files: `<name>_labels.csv`, whose rows give a label to a time range of a recording."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from .errors import DataError
from .labels import label_text
from .preprocessing import ReadOptions
from .tables import (
    ANY_UNIT,
    MICROSECONDS,
    Line,
    ambiguity_message,
    decimal_mark_of,
    delimiter_of,
    is_ambiguous,
    is_number,
    number,
    read_lines,
    unit_in,
    unit_named,
    units_in,
    usual_decimal_mark,
    words_of,
)

LABELS_SUFFIX = "_labels.csv"
_LABEL = (r"label|class|gesture|action|activity", r"name")
_START = r"t?(start|begin)\w*|from|onset|t0"
_END = r"t?(end|stop)(e|time\w*|" + ANY_UNIT + r")?|finish|to|until|offset|t1"
_DURATION = r"duration|length"
_OTHER_UNITS = r"frames?|samples?|index|idx|mins?|minutes?|h|hours?"
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)
_FAILED_FORMULA = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_NAME_THE_UNIT = "Use its clock, and name the unit in the header, as in start_ms."


class Span(NamedTuple):
    start: int  # in µs
    end: int  # in µs, inclusive
    label: str = ""

    @property
    def length(self) -> int:
        return self.end - self.start + 1


def window_count(length: int, window: int, stride: int, keep_last: bool = False) -> int:
    """How many windows cover a span. Only `keep_last` counts one that lies mostly past its end."""
    count = min(1 + max(0, -((window - length) // stride)), 1 + (length - 1) // stride)
    mostly_empty = length - (count - 1) * stride < window / 2
    return count - (count > 1 and mostly_empty and not keep_last)


def labels_file(recording: Path) -> Path | None:
    path = recording.with_name(recording.stem + LABELS_SUFFIX)
    return path if path.is_file() else None


class _Header(NamedTuple):
    order: tuple[int, int, int] = (0, 1, 2)  # the positions of the label, the start and the end
    units: tuple[str | None, str | None] = (None, None)
    has_durations: bool = False  # whether the end column holds durations
    width: int = 3


class _Row(NamedTuple):
    line: int
    label: str
    times: tuple[str, str]


def read_spans(
    path: Path, first_us: int, last_us: int, time_unit: str, options: ReadOptions
) -> list[Span]:
    """Read the spans of a recording that runs from `first_us` to `last_us`.

    Times are on the recording's clock. Unless the span file declares a unit, they are in the
    recording's `time_unit`, except that decimals beside a recording in µs are seconds.
    """
    header, rows, delimiter, above = _read_rows(path)
    comment_unit = min(units) if len(units := units_in(above)) == 1 else None
    declared = header.units[0] or header.units[1] or comment_unit
    times = [time for row in rows for time in row.times]
    mark = decimal_mark_of(times, options)
    # In seconds, 2.500 very likely has three decimals. In finer units it may well mean 2500.
    in_seconds = declared == "s" or (not declared and delimiter == "," and time_unit != "ms")
    ambiguous = [
        (row.line, time)
        for row in (rows if mark is None else ())
        for time in filter(is_ambiguous, row.times)
        if not (in_seconds and usual_decimal_mark(delimiter) in time)
    ]
    mark = mark or (ambiguous[0][1][-4] if ambiguous else usual_decimal_mark(delimiter))
    decimals = any(mark in time or not number(time, mark).is_integer() for time in times)
    unit = declared or ("s" if decimals and time_unit == "us" else time_unit)

    *summed, last = (number(row.times[1], mark) for row in rows)
    if _TOTAL.fullmatch(rows[-1].label) and summed and math.isclose(sum(summed), last):
        rows.pop()

    spans = []
    for line, label, written in rows:
        first, after = (
            round(max(-(2**61), min(number(time, mark) * MICROSECONDS[own or unit], 2**61)))
            for time, own in zip(written, header.units, strict=True)
        )
        after += first if header.has_durations else 0
        if after <= max(first, first_us) or first > last_us:
            raise DataError(
                f"{path}: line {line}, read as {first} to {after} µs, holds nothing of the "
                f"recording, which runs from {first_us} to {last_us} µs. "
                + (ambiguity_message(ambiguous[0][1]) if ambiguous else _NAME_THE_UNIT)
            )
        spans.append(Span(first, after - 1, label))
    if ambiguous:
        raise DataError(f"{path}: line {ambiguous[0][0]}: {ambiguity_message(ambiguous[0][1])}")
    # Units are a factor of 1000 apart, so a wrong one ends the spans far from the recording's end.
    end = max(span.end for span in spans) + 1
    if not declared and not last_us / 500 < end < 100 * max(1, last_us):
        raise DataError(
            f"{path}: read in {unit}, its labels end at {end} µs, and the recording at "
            f"{last_us} µs. {_NAME_THE_UNIT}"
        )
    return spans


def _read_rows(path: Path) -> tuple[_Header, list[_Row], str | None, str]:
    """Return the header, the rows, the rows' delimiter, and the text above the rows."""
    header, delimiter = None, None
    rows: list[_Row] = []
    above: list[str] = []
    lines = list(read_lines(path))
    widths = {len(line.fields) for line in lines if sum(map(is_number, line.fields)) > 1}
    for line in lines:
        text, fields, is_comment = line.text, line.fields, line.is_comment
        place = f"{path}: line {line.number}"
        order, *_, width = header or _Header()
        label, start, end = (fields[i] if i < len(fields) else "" for i in order)
        is_row = label and is_number(start) and is_number(end)
        # "# " starts a comment, but "#1" may be a label.
        if is_row and not re.match(r"\s*#\s", text):
            if line.has_open_quote or any(map(str.isdecimal, fields[width:])):
                raise DataError(
                    f"{place} leaves a quote open, or has more than {width} columns. "
                    "Name each in a header, and write numbers with no separator in them."
                )
            rows.append(_Row(line.number, label_in(place, label), (start, end)))
            delimiter = delimiter or delimiter_of(text)
        elif line.has_open_quote and not is_comment:
            raise DataError(f"{place} leaves a quote open. Keep a label to one line.")
        elif not (rows or (header and is_comment)) and (found := _header(path, line, widths)):
            header = found
        elif fields and not is_comment and (rows or _has_times(fields[1:3], header, start + end)):
            raise DataError(f"{place} is not a label, a start and an end. Mend it.")
        elif not rows:
            above.append(text)
            if header and (units := [unit_named(f.strip("()[]")) for f in (start, end)])[0]:
                header = header._replace(units=(units[0], units[1]))  # this line is a row of units
    if not rows:
        raise DataError(f"{path}: labels nothing. Give it lines of label, start, end.")
    return header or _Header(), rows, delimiter, "".join(above)


def label_in(place: str, field: str) -> str:
    if _FAILED_FORMULA.fullmatch(field):
        raise DataError(f"{place} has a spreadsheet's error, {field}, as its label. Mend it.")
    # A spreadsheet may have saved the class 1 as 1.0 or 1E+00.
    is_reformatted = re.fullmatch(r"[0-9]+[.,]0{1,2}|[0-9]([.,][0-9]+)?E\+0[0-9]", field, re.I)
    return label_text(number(field) if is_reformatted else field.strip("\0"))


def _has_times(fields: list[str], header: _Header | None, times: str) -> bool:
    """Whether a line above the first valid row has times, and so is a faulty row, not a title."""
    return bool(re.search(r"\d", times)) if header else any(map(is_number, fields))


def _header(path: Path, line: Line, widths: set[int]) -> _Header | None:
    """Parse `line` as a header, or return None. `widths` are the field counts of the data rows.

    A title or comment may contain the words of a header, so the line must also have the right
    shape.
    """
    fields = line.fields[1:] if line.fields[:1] in (["#"], ["%"]) else line.fields
    words = [words_of(field) for field in fields]
    has_shape = len(fields) in widths and all(len(parts) <= 3 for parts in words)
    if not has_shape and (line.is_comment or not delimiter_of(line.text)):
        return None

    def find(pattern: str) -> list[int]:
        return [i for i, parts in enumerate(words) if any(re.fullmatch(pattern, w) for w in parts)]

    def best_time(columns: list[int]) -> int:
        """Prefer a column with a unit of time, such as start_ms over start_frame."""
        return min(columns, key=lambda i: (i in find(_OTHER_UNITS), not unit_in(fields[i])))

    ends = find(_END) or find(_DURATION)
    starts = find(_START) or [i for i in find("t|time|timestamp") if i not in ends]
    if not starts or not ends or (start := best_time(starts)) == (end := best_time(ends)):
        return None
    others = [i for i in range(len(fields)) if i not in (*starts, *ends, *find(_DURATION))]
    labels = [i for pattern in _LABEL for i in others if re.search(pattern, fields[i], re.I)]
    labels = labels or (others if len(others) == 1 else [])
    if not labels or (line.is_comment and find("is|are|and|the")):
        return None
    if other := next((fields[i] for i in (start, end) if i in find(_OTHER_UNITS)), None):
        raise DataError(f"{path}: {other} is not in s, ms, us or ns. Give times in one of those.")
    units = unit_in(fields[start]), unit_in(fields[end])
    return _Header((labels[0], start, end), units, not find(_END), len(fields))
