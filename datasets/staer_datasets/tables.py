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
UNITS = {
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msecs?|millis|millisec(?:ond)?s?",
    "us": r"[uµμ]s|[uµμ]secs?|micros|microsec(?:ond)?s?",
    "ns": r"ns|nsecs?|nanos|nanosec(?:ond)?s?",
}
ANY_UNIT = "|".join(UNITS.values())
_GAP = r"[\s:=,;|]+"
_OF_SENSOR = r"(?:(?:sensor|camera)[ _]?)?"
_PIXELS = r"(?: *(?:px|pixels))?"
_TIMES = r"t|ts|time ?stamps?|times?|start and end(?: times)?"
_FORMS = [
    rf"{_OF_SENSOR}width{_GAP}(?P<width>\d{{1,9}}){_PIXELS}",
    rf"{_OF_SENSOR}height{_GAP}(?P<height>\d{{1,9}}){_PIXELS}",
    rf"(?:{_OF_SENSOR}(?:geometry|resolution)|sensor[ _]size){_GAP}"
    rf"(?P<width>\d{{1,9}})[\s,;x×]+(?P<height>\d{{1,9}}){_PIXELS}",
    rf"(?:the |all )?(?:(?:{_TIMES})(?:[ _]units?)?|units?)(?: is| are)?(?: given)?(?: in)?"
    rf"{_GAP}(?P<unit>{ANY_UNIT})(?: since [\w -]+)?",
    r"\w+ *[:=] *[^\s:=,;|]+|format evt\S*?",  # of no use to us, but no prose either
]
_STATEMENTS = [re.compile(rf"(?:{form})\.?(?:[\s,;|]+|$)", re.I) for form in _FORMS]
MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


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


def _statements(text: str) -> Iterator[dict[str, str]]:
    for line in text.splitlines():
        rest, found = " ".join(re.sub(r"""["'()\[\]{}]""", " ", line).split()).lstrip("#% "), []
        while match := next(filter(None, (form.match(rest) for form in _STATEMENTS)), None):
            rest = rest[match.end() :]
            found.append(match.groupdict())
        if not rest:
            yield from found


def size_in(text: str) -> tuple[int, int] | None:
    """Width and height, as in "geometry:1280,720", or in "Width 64" and "Height 48"."""
    sides: dict[str, str] = {}
    for statement in _statements(text):
        sides = statement | sides
    if "width" in sides and "height" in sides:
        return int(sides["width"]), int(sides["height"])
    return None


def units_in(text: str) -> set[str]:
    """Of the times, as in "times are in ms" and "time_unit: s"."""
    words = (statement.get("unit", "") for statement in _statements(text))
    return set(filter(None, map(unit_named, words)))


def unit_named(word: str) -> str | None:
    return next((unit for unit, p in UNITS.items() if re.fullmatch(p, word.strip(), re.I)), None)


def words_of(name: str) -> list[str]:
    """Of a column's name, in lower case: "startTime_usec" has three."""
    return re.findall(r"[^\W_]+(?:['’]s)?", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())


def unit_in(name: str) -> str | None:
    """As in "t_us", "time (ms)", "timems" and "startTimeMs", or a name that is only a unit."""
    words = words_of(re.sub(r"^(t|time|timestamp)([muµμn]s)$", r"\1 \2", name, flags=re.I))
    return next(filter(None, map(unit_named, words[1:] or words)), None)
