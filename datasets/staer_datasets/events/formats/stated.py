"""What headers, comments and attributes say in words: the sensor's size and the unit of time."""

import re

UNITS = {
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msecs?|millis|milliseconds?",
    "us": r"[uµμ]s|[uµμ]secs?|micros|microseconds?",
    "ns": r"ns|nsecs?|nanos|nanoseconds?",
}
ANY_UNIT = "|".join(UNITS.values())
_GAP = r"""[ \t:=,;|"'(\[]"""
_SIZE = re.compile(
    rf"\b(?:geometry|resolution|dimensions|(?:sensor|camera)(?:[ _]?(?:size|resolution))?"
    rf"|(?<![a-z] )size){_GAP}*(\d{{1,9}})(?: *[x×,;] *|[ \t]+)(\d{{1,9}})\b(?! *[uµμm]m)",
    re.I,
)
_PIXELS = re.compile(r"\b(\d{2,9}) *[x×] *(\d{2,9}) *(?:px|pixels?|sensor|camera)\b", re.I)
# "times are in ms" and "time_unit: s", but not "exposure time (ms): 5".
_UNIT_OF_TIME = re.compile(
    r"\b(?:t|ts|times?|time ?stamps?|units?|start|end)"
    rf"(?:(?:{_GAP}|_)+(?:units?|is|are|in|given|float|int|integer|tick(?: is|:) 1))*"
    rf"(?:{_GAP}|_)+({ANY_UNIT})\b(?![)\]]?{_GAP}*\d)",
    re.I,
)


def size_in(text: str) -> tuple[int, int] | None:
    """Width and height, as in "geometry:1280,720", "640x480 pixels" or "Width 64"."""
    width, height = (
        re.search(rf"\b(?:sensor_)?{side}{_GAP}+(\d{{1,9}})\b(?! *[uµμm][ms])", text, re.I)
        for side in ("width", "height")
    )
    if width and height:
        return int(width[1]), int(height[1])
    both = _SIZE.search(text) or _PIXELS.search(text)
    return (int(both[1]), int(both[2])) if both else None


def unit_named(word: str) -> str | None:
    return next((unit for unit, p in UNITS.items() if re.fullmatch(p, word.strip(), re.I)), None)


def words_of(name: str) -> list[str]:
    """Of a column's name, in lower case: "startTime_usec" has three."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())


def unit_in(name: str) -> str | None:
    """As in "t_us", "time (ms)", "timems" and "startTimeMs"."""
    words = words_of(re.sub(r"^(t|time|timestamp)([muµμn]s)$", r"\1 \2", name, flags=re.I))
    return next(filter(None, map(unit_named, words[1:])), None)


def units_in(comments: str) -> set[str]:
    """Those that sentences give for the times."""
    return {unit for word in _UNIT_OF_TIME.findall(comments) if (unit := unit_named(word))}
