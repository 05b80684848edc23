"""A table's header, and which of its columns are channels, times, labels or none of those."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from ..errors import MAX_SIDE, DataError
from ..events.columns import column_positions, names_all_columns
from ..events.formats.text import read_text
from ..preprocessing import ReadOptions
from ..settings import ReadingSettings, is_event_order
from ..tables import (
    Line,
    fields_of,
    is_missing,
    is_number,
    number,
    read_lines,
    unit_named,
    words_of,
)

Role = Literal["channel", "time", "label", "other"]
_HEAD_LINES = 200
_SAMPLED_ROWS = 24
# A name has a role if it is made only of these words, with at least one of the first set.
_TIME = (
    {"t", "ts", "time", "times", "timestamp", "timestamps", "datetime", "date", "elapsed", "epoch"}
    | {"uptime", "clock"},
    {"stamp", "unix", "utc", "local", "system", "sensor", "device", "host", "relative", "rel"}
    | {"sample", "logging", "in", "since", "start", "boot"},
)
_LABEL = (
    {"label", "labels", "class", "category", "target", "gesture", "activity", "action"}
    | {"annotation"},
    {"id", "name", "code", "type", "true", "index", "no", "num", "number"},
)
_IDENTIFIER = (
    {"id", "idx", "counter", "seq", "sequence", "sample", "frame", "packet", "row", "unnamed"}
    | {"subject", "user", "person", "participant", "speaker", "session", "trial", "take"}
    | {"note", "notes", "comment", "comments"},
    {"0", "index", "count", "no", "nr", "num", "number", "name"},
)
_ENDS_IN_NUMBER = re.compile(r"(^|\s)\W?\d+[^\w\s]\d+$")
_NUMBER_WITH_UNIT = re.compile(r"[^\w]{0,2}\d[\d.,]*(e[-+]?\d+)?[^\d.,]*2?|true|false", re.I)


@dataclass(frozen=True)
class Head:
    """What the first lines of a table show."""

    start: int  # the number of lines before the first row
    delimiter: str | None
    names: list[str] | None
    rows: list[list[str]]  # the fields of some rows
    numeric: list[int]  # the columns that hold numbers in those rows
    preamble: str

    @property
    def width(self) -> int:
        return len(self.names or ()) or Counter(map(len, self.rows)).most_common(1)[0][0]

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows if not is_missing("".join(row[column:][:1]))]

    def role(self, column: int) -> Role:
        if self.names and (role := role_named(self.names[column], column)) != "channel":
            return role
        # Numbers with a unit are a channel, which is then refused. Leaving it out would hide that.
        cells = self.cells(column)
        is_text = sum(map(bool, map(_NUMBER_WITH_UNIT.fullmatch, cells))) < len(cells) / 2
        return "other" if is_text and column not in self.numeric else "channel"

    def having(self, role: Role) -> list[int]:
        return [column for column in range(self.width) if self.role(column) == role]


def role_named(name: str, column: int = 1) -> Role:
    words = words_of(re.sub(r"^(t|time|timestamp)([muµμn]s)$", r"\1 \2", name, flags=re.I))
    plain = {word for word in words if not unit_named(word)}

    def is_made_of(main: set[str], others: set[str]) -> bool:
        return bool(plain & main) and plain <= main | others

    if is_made_of(*_TIME) or (words and not plain and len(name) > 1):
        return "time"
    if is_made_of(*_LABEL):
        return "label"
    is_index = not words or (words == ["index"] and not column)  # further right, it is a finger
    return "other" if is_index or is_made_of(*_IDENTIFIER) or words[-1] == "id" else "channel"


def read_head(path: Path, options: ReadOptions) -> Head | None:
    """Find the rows and their header, or return None if the file is not a table with numbers."""
    lines = list(islice(read_lines(path), _HEAD_LINES))
    filled = [line for line in lines if line.has_content]
    body = [line.text for line in filled[len(filled) // 2 :] if re.search(r"\d", line.text)]
    body = body[:: len(body) // _SAMPLED_ROWS + 1]
    if not body:
        return None
    delimiter = _delimiter(body, filled[0].text)
    lines = [line._replace(delimiter=delimiter) for line in lines]
    rows = [fields_of(text, delimiter) for text in body]
    head = Head(0, delimiter, None, rows, [], "")
    numeric = [
        column
        for column in range(max(map(len, rows)))
        if sum(map(is_number, cells := head.cells(column))) > len(cells) / 2
    ]
    first = next((i for i, line in enumerate(lines) if _is_row(line, numeric)), None)
    if first is None:
        return None
    head = replace(head, start=first, numeric=numeric)
    head = _with_header(path, head, lines[:first])
    if not head.names:
        head = _named_by_setting(path, head, options)
    return replace(head, preamble="".join(line.text for line in lines[:first]))


def _delimiter(rows: list[str], top: str) -> str | None:
    """The mark that most rows have. A table may have only two columns, or one."""
    bare = [re.sub(r'"[^"]*"', "0", row).strip(" \n") for row in rows]
    for mark in ";\t|":
        if sum(mark in row.rstrip(";") for row in bare) > len(bare) / 2:
            return mark
    if all(is_number(row.rstrip(";")) for row in bare) and not re.search(r"[,\t]", top):
        return ";"  # one column, in which a comma is the decimal mark
    is_spaced = all(
        re.search(r"[^\s,] +[^\s,]", row) and is_number(row.split()[-1]) for row in bare
    )
    has_commas = sum("," in row for row in bare) > len(bare) / 2
    return "," if has_commas and (not is_spaced or re.search(r"[^\d],|,[^\d]", top)) else None


def _is_row(line: Line, numeric: list[int]) -> bool:
    fields = line.fields if line.has_content else []
    cells = [fields[column] for column in numeric if column < len(fields)]
    is_numbered = len(fields) > 2 and _are_numbered(fields)
    fitting = sum(is_number(cell) or is_missing(cell) for cell in cells)
    return any(map(is_number, cells)) and fitting > len(numeric) / 2 and not is_numbered


def _are_numbered(fields: list[str]) -> bool:
    """Whether these are the names 0, 1, 2 and so on, which pandas gives to unnamed columns."""
    named = fields[1:] if fields[:1] == [""] else fields
    return named == list(map(str, range(len(named))))


def _with_header(path: Path, head: Head, above: list[Line]) -> Head:
    """The header is the last line of names that are enough for the rows. Units may follow it."""
    found: list[tuple[Line, list[str]]] = []
    for line in above:
        names = fields_of(
            line.text.lstrip().lstrip("#% ") if line.is_comment else line.text, head.delimiter
        )
        cells = [name for name in names if name.strip("-")]  # a row of units may be all dashes
        is_faulty_row = cells and all(is_missing(c) or _ENDS_IN_NUMBER.search(c) for c in cells)
        is_words = not (is_faulty_row or any(map(is_number, names))) or _are_numbered(names)
        if names and is_words and (not line.is_comment or len(names) == head.width > 1):
            found.append((line, names))
    found = [(line, names) for line, names in found if not line.is_comment] or found
    if not found:
        return head
    last, names = found[-1]
    if len(found) > 1 and len(found[-2][1]) > head.numeric[-1] and _are_units(names):
        units, names = names, found[-2][1]
        for column, unit in enumerate(units[: len(names)]):
            if role_named(names[column]) == "time" and unit_named(unit := unit.strip("()[]")):
                names[column] += f" ({unit})"
    if len(names) > head.numeric[-1] and (head.delimiter or len(names) <= head.width + 1):
        return replace(head, start=last.number, names=names)
    if head.delimiter and len(names) > 1:
        raise DataError(
            f"{path}: line {last.number} names {len(names)} columns, and the rows have "
            f"{head.width}. Name every column, and write numbers with no separator in them."
        )
    return head


def _are_units(fields: list[str]) -> bool:
    unit = r"[(\[].*[)\]]|.*[/°%²].*|m?[gGV]|dps|deg|rad|[uµμ]T|h?Pa|-|"
    return sum(bool(unit_named(f) or re.fullmatch(unit, f)) for f in fields) > len(fields) / 2


def _named_by_setting(path: Path, head: Head, options: ReadOptions) -> Head:
    """In a table without a header, `columns` names every column in order."""
    names = listed_columns(options.explicit)
    if names and len(names) <= head.numeric[-1]:
        raise DataError(
            f"{path}: has {head.width} columns and no header. Name every column in `columns`, in "
            'order, with _ for one to pass over, such as "time,ax,ay,az,_".'
        )
    trained = listed_columns(options.trained)
    return replace(head, names=names or (trained if len(trained) == head.width else None))


def listed_columns(settings: ReadingSettings) -> list[str]:
    order = settings.columns or ""
    return list(order) if is_event_order(order) and "," not in order else fields_of(order, ",")


def has_label_column(path: Path, options: ReadOptions) -> bool:
    with suppress(DataError):  # the error is raised when the file is read as a sample
        head = read_head(path, options)
        if not (head and head.having("label") and set(head.having("channel")) & set(head.numeric)):
            return False
        # A list of files has labels too, and may have numbers such as each file's length.
        return not any(re.search(r"\.(csv|tsv|txt|npy)$", cell, re.I) for cell in head.rows[0])
    return False


def kind_of_table(path: Path, settings: ReadingSettings) -> str | None:
    """Tell "events" from a "sensor". None is a file that is neither, such as a list or notes.

    A table that may be events, even faulty ones, counts as events, so that it gets their errors.
    """
    try:
        head = read_head(path, ReadOptions(ReadingSettings()))
    except DataError:
        return None
    if not head or not (channels := set(head.having("channel")) & set(head.numeric)):
        return None
    if settings.columns:
        return "events" if is_event_order(settings.columns) else "sensor"
    if any(names_all_columns(re.findall(r"\w+", line)) for line in head.preamble.splitlines()):
        return "events"
    with suppress(DataError):
        if not _is_like_events(head, channels):
            read_text(path, ReadOptions(settings))
        return "events"
    return "sensor"


def _is_like_events(head: Head, channels: set[int]) -> bool:
    columns = [[number(cell) for cell in head.cells(i) if is_number(cell)] for i in channels]
    switches = sum(set(values) <= {-1, 0, 1, 2} for values in columns)
    switches += any(cell.lower() in ("true", "false", "on", "off") for cell in head.rows[0])
    counts = [all(v.is_integer() and 0 <= v < MAX_SIDE for v in values) for values in columns]
    if not head.names:
        are_readings = (
            values != sorted(values) and any(v < 0 or not v.is_integer() for v in values)
            for values in columns
        )
        return bool(switches and len(columns) <= 6 and sum(counts) > 0) or not any(are_readings)
    if any(words_of(name)[-1:] == ["z"] or name[-1:] in "zZ" for name in head.names if name):
        return False
    has_places = column_positions(head.names).keys() >= {"x", "y"}
    if has_places and (switches or all(counts)) and len(columns) <= 4:
        return True
    return bool(switches) and 3 <= len(columns) <= 4 and sum(counts) + switches > 3
