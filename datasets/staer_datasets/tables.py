"""Lines of text as spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .errors import DataError

_PLAIN = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?", re.I)
# Thousands are grouped with one mark, and any decimals follow another.
_GROUPED = re.compile(
    r"[-+−]?[1-9][0-9]{0,2}([.,'’ \xa0\u202f])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)([.,])[0-9]*)?"
)
_OTHER_MARK = {".": ",", ",": "."}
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


def fields_of(line: str, delimiter: str | None = None) -> list[str]:
    """Without the empty fields that a spreadsheet leaves at the end."""
    if delimiter := delimiter or delimiter_of(line):
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:  # a unit in brackets belongs to the name before it
        fields = re.findall(r'"[^"]*"|[^\s(\[]+(?:\s*[(\[].*?[)\]])?', line)
    fields = [field.strip().strip('"') for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def is_number(field: str) -> bool:
    return bool(_PLAIN.fullmatch(field) or _GROUPED.fullmatch(field))


def is_ambiguous(field: str) -> bool:
    """As 2,500 and 2.500 are, while 0,500, 2.5 and 2,500,000 are not."""
    return bool(_GROUPED.fullmatch(field) and _PLAIN.fullmatch(field))


def proven_mark(fields: Iterable[str]) -> str | None:
    """The decimal mark of the first number that can be read in only one way and shows it."""
    for field in fields:
        grouped, plain = _GROUPED.fullmatch(field), _PLAIN.fullmatch(field)
        if grouped and not plain and (mark := grouped[2] or _OTHER_MARK.get(grouped[1])):
            return mark
        if plain and not grouped and (found := re.search("[.,]", field)):
            return found[0]
    return None


def usual_mark(delimiter: str | None) -> str:
    """Spreadsheets separate with semicolons where the comma is decimal."""
    return "," if delimiter == ";" else "."


def two_readings(field: str) -> str:
    return (
        f"{field} may be {number(field, field[-4]):g} or {number(field, ''):.0f}. Write numbers "
        'without grouping their thousands, or set `decimal_mark` to "." or ",".'
    )


def number(field: str, decimal_mark: str = ".") -> float:
    """`decimal_mark` decides only what is ambiguous."""
    grouped = _GROUPED.fullmatch(field)
    if grouped and not (grouped[1] == decimal_mark and _PLAIN.fullmatch(field)):
        field = field.replace(grouped[1], "")
    return float(field.replace(",", ".").replace("−", "-"))
