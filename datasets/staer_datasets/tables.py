"""Lines of text as spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from .errors import DataError

_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.I)
_LONGEST_LINE = 10_000


def text_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from iter(lambda: file.readline(_LONGEST_LINE), "")
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: is not text in UTF-8. Save it with that encoding.") from error


def delimiter_of(line: str) -> str | None:
    """None stands for any run of spaces and tabs."""
    unquoted = re.sub(r'"[^"]*"', "", line).strip()
    return next((mark for mark in ";\t|," if unquoted.count(mark) >= 2), None)


def fields_of(line: str) -> list[str]:
    """Without the empty fields that a spreadsheet leaves at the end."""
    if delimiter := delimiter_of(line):
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:  # a unit in brackets belongs to the name before it
        fields = re.findall(r'"[^"]*"|[^\s(\[]+(?:\s*[(\[].*?[)\]])?', line)
    fields = [field.strip().strip('"') for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def number(field: str) -> float:
    return float(field.replace(",", ".").replace("−", "-"))
