"""Events in CSV or text files, one on each line, and the header and comments above them."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ...errors import DataError
from ...preprocessing import ReadOptions
from ...tables import (
    ANY_UNIT,
    Line,
    NumberRows,
    delimiter_of,
    fields_of,
    is_number,
    read_lines,
    size_in,
    unit_named,
    units_in,
)
from ..columns import (
    IF_A_SENSOR,
    Columns,
    Table,
    column_positions,
    names_all_columns,
    table_to_recording,
)
from ..recording import Recording

_MAX_PREAMBLE_LINES = 200
_ROW = "an event's time, place and polarity"
_METAVISION = re.compile(r"%\s*geometry:")
_LEAD = re.compile(
    r"(?:columns|fields|format|layout|order|header|events|each line)"
    r"(?: is| are| has| as)?[\s:=]+",
    re.I,
)
# A column's name, with any remark in brackets.
_NAME = r"[^\s,;|()\[\]]+(?:\s*[(\[][^()\[\]]*[)\]])?"


def read_text(path: Path, options: ReadOptions) -> Recording:
    lines = list(islice(read_lines(path), _MAX_PREAMBLE_LINES))
    start = next((i for i, line in enumerate(lines) if _is_event(line)), len(lines))
    above = lines[:start]
    preamble = "".join(line.text for line in above)
    if start == len(lines):
        has_header = any(names_all_columns(_names_in(above, width, None) or ()) for width in (4, 6))
        if not has_header or start == _MAX_PREAMBLE_LINES:
            raise DataError(
                f"{path}: has no lines of numbers. Write each event as t x y p.{IF_A_SENSOR}"
            )
        return Recording(str(path), lambda: iter(()), _size_above(preamble))
    width, delimiter = len(lines[start].fields), delimiter_of(lines[start].text)
    names = _names_in(above, width, delimiter)
    if names and not (options.explicit.columns or options.trained.columns):
        width = len(names)
    width = max(width, len(names or ()))

    def read(order: list[int], unit: str | None) -> Iterator[Columns]:
        return NumberRows(path, start, delimiter, width, order, unit, options, _ROW).read()

    table = Table(
        name=str(path),
        width=width,
        read=read,
        names=names,
        units=units_in(preamble),
        size=_size_above(preamble),
        writer_order="xypt" if any(_METAVISION.match(line.text) for line in above) else None,
    )
    return table_to_recording(table, options)


def _is_event(line: Line) -> bool:
    return line.has_content and sum(map(is_number, line.fields)) >= 3


def _names_in(lines: list[Line], width: int, delimiter: str | None) -> list[str] | None:
    """Find the names of the `width` columns in the lines above the first event.

    A header row beats a comment, and a line that names all of t, x, y and p beats one that doesn't.
    """
    best, names = (False, False), None
    for line in lines:
        text, is_comment = line.text.strip().lstrip("#% \t"), line.is_comment
        fields = fields_of(text)
        if listed := _listed(text, width):
            found, rank = listed, (not is_comment, True)
        elif names and (unit := _unit_under(names, fields)):
            names[column_positions(names)["t"]] += f" ({unit})"
            continue
        elif _is_header(text, is_comment, width, delimiter):
            found, rank = (
                fields,
                (not is_comment and len(column_positions(fields)) > 1, names_all_columns(fields)),
            )
        else:
            continue
        if rank > best or (rank == best and (any(rank) or not column_positions(names or ()))):
            best, names = rank, found
    return names


def _listed(text: str, width: int) -> list[str] | None:
    """Parse a line that only lists the columns, such as "columns: x, y, p and t in ms"."""
    if lead := _LEAD.match(text):
        text = re.sub(rf"\s+in\s+({ANY_UNIT})\b", r" (\1)", text[lead.end() :], flags=re.I)
        text = re.sub(r"\band\b|\.$", "", re.sub(r"^[(\[](.*)[)\]]$", r"\1", text))
    names = [name.strip("\"'") for name in re.findall(_NAME, text)]
    return names if lead and len(names) == width and names_all_columns(names) else None


def _is_header(text: str, is_comment: bool, width: int, delimiter: str | None) -> bool:
    """Tell a header from a title. Words separated only by spaces must include known names."""
    fields, own_delimiter = fields_of(text), delimiter_of(text)
    if is_comment and not names_all_columns(fields):
        fields = re.findall(_NAME, text)  # split into words, so that a phrase is not one name
    if len(fields) != width and (is_comment or len(fields) < min(width, 4)):
        return False
    if names_all_columns(fields):
        return bool(own_delimiter) or len(fields) == width or names_all_columns(fields[:width])
    if not own_delimiter:
        return not is_comment and len(fields) == width and len(column_positions(fields)) > 1
    is_like_the_rows = own_delimiter == delimiter and len(fields) == width
    is_plain = is_like_the_rows and not is_comment and not any(map(is_number, fields))
    return is_plain or len(column_positions(fields)) > 1


def _unit_under(names: list[str], fields: list[str]) -> str | None:
    """The unit of time, if `fields` is a row of units under the column names."""
    at = column_positions(names).get("t", len(fields))
    is_there = at < len(fields) <= len(names) and not names_all_columns(fields)
    return unit_named(fields[at].strip("()[]")) if is_there else None


def _size_above(text: str) -> tuple[int, int] | None:
    """The sensor size from a comment, from faery's "x@640,y@480", or from a line of two numbers."""
    bare = re.search(r"\bx@(\d{1,9})\W+y@(\d{1,9})", text) or re.search(
        r"(?:\A[#% \t]*|^[ \t]*)(\d{1,9})[ \t,;x×]+(\d{1,9})[ \t,;]*$", text, re.M
    )
    return size_in(text) or ((int(bare[1]), int(bare[2])) if bare else None)
