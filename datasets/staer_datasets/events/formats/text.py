"""Events as CSV or text, one to a line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...preprocessing import Reading
from ...tables import (
    ANY_UNIT,
    delimiter_of,
    fields_of,
    is_ambiguous,
    is_number,
    number,
    proven_mark,
    size_in,
    text_lines,
    two_readings,
    unit_named,
    units_in,
    usual_mark,
)
from ..columns import Columns, Table, names_all, read_table, roles_of
from ..recording import CHUNK, Recording

_MAX_PREAMBLE_LINES = 200
_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}
_WORD = re.compile(rf"\b({'|'.join(_WORDS)})\b", re.I)
# Not empty and not a comment. A spreadsheet's errors, such as #N/A, are not comments.
_HAS_CONTENT = re.compile(r"""[\s,;|"']*([^\s,;|"'#%\x1a]|#N/A|#[A-Z/0]+[!?]|#{3,}[,;\t])""")
_METAVISION = re.compile(r"%\s*geometry:")
_LEAD = re.compile(
    r"(?:the )?(?:(?:data|event|file|column) )?"
    r"(?:columns|fields|format|layout|order|header|events|each (?:line|row))"
    r"(?: is| are| has| as)?[\s:=]+",
    re.I,
)
_NAME = r"[^\s,;|()\[\]]+(?:\s*[(\[][^()\[\]]*[)\]])?"  # with what brackets say of it


def read_text(path: Path, reading: Reading) -> Recording:
    lines = list(islice(text_lines(path), _MAX_PREAMBLE_LINES))
    start = next((i for i, line in enumerate(lines) if _is_event(line)), len(lines))
    above = lines[:start]
    if start == len(lines):
        has_header = any(names_all(names_in(above, width, None) or ()) for width in (4, 6))
        if not has_header or start == _MAX_PREAMBLE_LINES:
            raise DataError(f"{path}: has no lines of numbers. Write each event as t x y p.")
        return Recording(str(path), lambda: iter(()), size_above(above))
    width, delimiter = len(fields_of(lines[start])), delimiter_of(lines[start])
    names = names_in(above, width, delimiter)
    if names and not (reading.asked.columns or reading.trained.columns):
        width = len(names)
    width = max(width, len(names or ()))
    table = Table(
        name=str(path),
        width=width,
        read=lambda order, unit: _Rows(path, start, delimiter, width, order, unit, reading).read(),
        names=names,
        units=units_in("".join(above)),
        size=size_above(above),
        writers_order="xypt" if any(map(_METAVISION.match, above)) else None,
    )
    return read_table(table, reading)


def _is_event(line: str) -> bool:
    return bool(_HAS_CONTENT.match(line)) and sum(map(is_number, fields_of(line))) >= 3


@dataclass
class _Rows:
    path: Path
    start: int  # the lines before the first event
    delimiter: str | None
    width: int
    order: list[int]
    unit: str | None
    reading: Reading

    def read(self) -> Iterator[Columns]:
        remaining, before = islice(text_lines(self.path), self.start, None), self.start
        while block := list(islice(remaining, CHUNK)):
            if any(map(_HAS_CONTENT.match, block)):
                table = self._parse(block, before)
                # A last number that lost its end is still a number, but a time goes back.
                unfinished = not block[-1].endswith("\n")
                rising = np.diff(table[:, 0]) >= 0
                if len(rising) > 8 and rising[:-1].all() and not rising[-1] and unfinished:
                    raise DataError(f"{self.path}: is cut short, in its last line. Copy it again.")
                yield tuple(table.T)
            before += len(block)

    def _parse(self, block: list[str], before: int) -> np.ndarray:
        with suppress(ValueError):
            return self._at_once(list(filter(_HAS_CONTENT.match, block)))
        lines = filter(lambda line: _HAS_CONTENT.match(line[1]), enumerate(block, before + 1))
        return np.fromiter((self._one(*line) for line in lines), (float, len(self.order)))

    def _at_once(self, rows: list[str]) -> np.ndarray:
        """Rows of one length, with plain numbers. ValueError leaves any others to `_one`."""
        self._one(0, rows[0])  # its DataError is a ValueError
        lengths = {
            row.count(self.delimiter) if self.delimiter else len(row.split()) for row in rows
        }
        text = "".join(rows).replace("−", "-")
        if len(lengths) > 1 or ("." in text and self._decimal_mark != "."):
            raise ValueError
        if self.delimiter != "," and "," in text and self._decimal_mark == ",":
            text = text.replace(",", ".")
        if "e" in text or "E" in text or "o" in text or "O" in text:
            text = _WORD.sub(lambda word: _WORDS[word[0].lower()], text)
        how = {"delimiter": self.delimiter, "usecols": self.order, "quotechar": '"'}
        table = np.loadtxt(text.split("\n"), comments=None, ndmin=2, **how)  # type: ignore[call-overload]
        if len(table) != len(rows):  # a quote left open takes the next lines with it
            raise ValueError
        return table

    def _one(self, line: int, text: str) -> list[float]:
        fields = fields_of(text, self.delimiter)
        place = f"{self.path}: line {line}"
        if any(map(is_number, fields[self.width :])):
            raise DataError(
                f"{place}, {text.strip()[:80]!r}, has more than {self.width} columns. Write "
                "numbers with no separator in them, and name every column or give `columns`."
            )
        used = [_WORDS.get(fields[i].lower(), fields[i]) for i in self.order if i < len(fields)]
        if len(used) < len(self.order) or not all(map(is_number, used)) or text.count('"') % 2:
            raise DataError(
                f"{place}, {text.strip()[:80]!r}, is cut short or is not an event's time, place "
                "and polarity in plain numbers. Mend it or remove it."
            )
        if not (unsure := next(filter(is_ambiguous, used), None)):
            return [number(field) for field in used]
        if not self._decimal_mark:
            raise DataError(f"{place}: {two_readings(unsure)}")
        return [number(field, self._decimal_mark) for field in used]

    def _fields(self, order: list[int]) -> Iterator[str]:
        for text in filter(_HAS_CONTENT.match, islice(text_lines(self.path), self.start, None)):
            fields = fields_of(text, self.delimiter)
            yield from (fields[i] for i in order if i < len(fields))

    @cached_property
    def _decimal_mark(self) -> str | None:
        """None where 1.234 might be either. The first line usually settles it."""
        asked, trained = (settings.decimal_mark for settings in self.reading)
        if mark := asked or proven_mark(self._fields(self.order)) or trained:
            return mark
        usual, (t, *others) = usual_mark(self.delimiter), self.order
        if any(map(is_ambiguous, self._fields(others))):
            return None
        if self.unit == "s" or not any(map(is_ambiguous, self._fields([t]))):
            return usual
        # With a fixed count of decimals every time has the mark; with thousands, small ones don't.
        is_fixed = self.unit in (None, "ms") and all(usual in time for time in self._fields([t]))
        return usual if is_fixed else None


def names_in(lines: list[str], width: int, delimiter: str | None) -> list[str] | None:
    """The names of `width` columns. A header counts before a comment, and all four before some."""
    best, names = (False, False), None
    for line in lines:
        text, is_comment = line.strip().lstrip("#% \t"), line.lstrip().startswith(("#", "%"))
        fields = fields_of(text)
        if listed := _listed(text, width):
            found, rank = listed, (not is_comment, True)
        elif names and (unit := _unit_under(names, fields)):
            names[roles_of(names)["t"]] += f" ({unit})"
            continue
        elif _is_header(text, is_comment, width, delimiter):
            found, rank = fields, (not is_comment and len(roles_of(fields)) > 1, names_all(fields))
        else:
            continue
        if rank > best or (rank == best and (any(rank) or not roles_of(names or ()))):
            best, names = rank, found
    return names


def _listed(text: str, width: int) -> list[str] | None:
    """The columns of a line that is their list and no more, as "columns: x, y, p and t in ms"."""
    if lead := _LEAD.match(text):
        text = re.sub(rf"\s+in\s+({ANY_UNIT})\b", r" (\1)", text[lead.end() :], flags=re.I)
        text = re.sub(r"\band\b|\.$", "", re.sub(r"^[(\[](.*)[)\]]$", r"\1", text))
    names = [name.strip("\"'") for name in re.findall(_NAME, text)]
    return names if lead and len(names) == width and names_all(names) else None


def _is_header(text: str, is_comment: bool, width: int, delimiter: str | None) -> bool:
    """Words with spaces between them may be a title, so those need the names that we know."""
    fields, own_delimiter = fields_of(text), delimiter_of(text)
    if is_comment and not names_all(fields):
        fields = re.findall(_NAME, text)  # so that a clause of several words is no name
    if len(fields) != width and (is_comment or len(fields) < min(width, 4)):
        return False
    if names_all(fields):
        return bool(own_delimiter) or len(fields) == width or names_all(fields[:width])
    if not own_delimiter:
        return not is_comment and len(fields) == width and len(roles_of(fields)) > 1
    is_like_the_rows = own_delimiter == delimiter and len(fields) == width
    is_plain = is_like_the_rows and not is_comment and not any(map(is_number, fields))
    return is_plain or len(roles_of(fields)) > 1


def _unit_under(names: list[str], fields: list[str]) -> str | None:
    """In a row of units under the names."""
    at = roles_of(names).get("t", len(fields))
    is_there = at < len(fields) <= len(names) and not names_all(fields)
    return unit_named(fields[at].strip("()[]")) if is_there else None


def size_above(lines: list[str]) -> tuple[int, int] | None:
    """Stated, or in faery's names "x@640,y@480", or as a first line of two numbers."""
    text = "".join(lines)
    bare = re.search(r"\bx@(\d{1,9})\W+y@(\d{1,9})", text) or re.search(
        r"(?:\A[#% \t]*|^[ \t]*)(\d{1,9})[ \t,;x×]+(\d{1,9})[ \t,;]*$", text, re.M
    )
    return size_in(text) or ((int(bare[1]), int(bare[2])) if bare else None)
