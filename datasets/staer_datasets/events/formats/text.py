"""Events as CSV or text, one to a line."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...settings import ReadingSettings
from ...tables import delimiter_of, fields_of, is_number, text_lines
from ..recording import CHUNK, Recording
from .columns import Columns, column_order, from_columns, roles_of, unit_in

_MAX_PREAMBLE_LINES = 200
_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}
_WORD = re.compile(rf"\b({'|'.join(_WORDS)})\b", re.I)
# Not empty and not a comment. A spreadsheet's errors, such as #N/A, are not comments.
_HAS_CONTENT = re.compile(r"""[\s,;|"']*([^\s,;|"'#%\x1a]|#N/A|#[A-Z/0]+[!?])""")


def read(path: Path, settings: ReadingSettings) -> Recording:
    lines = list(islice(text_lines(path), _MAX_PREAMBLE_LINES))
    start = next((i for i, line in enumerate(lines) if _is_event(line)), len(lines))
    names, size = _preamble(lines[:start])
    if start == len(lines):
        if names is None or start == _MAX_PREAMBLE_LINES:
            raise DataError(f"{path}: has no lines of numbers. Write each event as t x y p.")
        return Recording(str(path), lambda: iter(()))
    delimiter = delimiter_of(lines[start])
    order = column_order(str(path), names, len(fields_of(lines[start])), settings)

    def parse(block: list[str]) -> np.ndarray:
        text = "".join(block).replace("−", "-")
        if delimiter != ",":
            text = text.replace(",", ".")  # where commas don't separate, they are decimal
        if "e" in text or "E" in text or "o" in text or "O" in text:
            text = _WORD.sub(lambda word: _WORDS[word[0].lower()], text)
        rows = text.split("\n")
        return np.loadtxt(
            rows, delimiter=delimiter, usecols=order, quotechar='"', comments=None, ndmin=2
        )

    def chunks() -> Iterator[Columns]:
        remaining, number = islice(text_lines(path), start, None), start
        while block := list(islice(remaining, CHUNK)):
            if rows := list(filter(_HAS_CONTENT.match, block)):
                try:
                    table = parse(rows)
                except ValueError:
                    raise _bad_line(block, number) from None
                # A last number that lost its end is still a number, but a time goes back.
                unfinished = not block[-1].endswith("\n")
                rising = np.diff(table[:, 0]) >= 0
                if len(rising) > 8 and rising[:-1].all() and not rising[-1] and unfinished:
                    raise DataError(f"{path}: is cut short, in its last line. Copy it again.")
                yield tuple(table.T)
            number += len(block)

    def _bad_line(block: list[str], before: int) -> DataError:
        for number, line in enumerate(block, before + 1):
            try:
                if _HAS_CONTENT.match(line):
                    parse([line])
            except ValueError:
                return DataError(
                    f"{path}: line {number}, {line.strip()[:80]!r}, is cut short or is not an "
                    "event's plain numbers. Mend it or remove it."
                )
        return DataError(f"{path}: a quote is left open after line {before}. Remove it.")

    unit = unit_in(names[order[0]]) if names and order[0] < len(names) else None
    return from_columns(str(path), chunks, settings, named=names is not None, unit=unit, size=size)


def _is_event(line: str) -> bool:
    return bool(_HAS_CONTENT.match(line)) and sum(map(is_number, fields_of(line))) >= 3


def _preamble(lines: list[str]) -> tuple[list[str] | None, tuple[int, int] | None]:
    """The header, which may be a comment, and a line of the sensor's width and height."""
    names = size = None
    for line in lines:
        fields = fields_of(line.lstrip("#% "))
        if len(roles_of(fields)) >= 2:
            names = fields
        elif len(fields) == 2 and all(field.isdecimal() for field in fields):
            size = int(fields[0]), int(fields[1])
    return names, size
