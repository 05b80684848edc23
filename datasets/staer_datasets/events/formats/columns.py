"""Columns of numbers to events: which is which, the unit of time, and how polarity is written."""

import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...errors import DataError
from ...limits import MAX_SIDE
from ...settings import ReadingSettings
from ..recording import MICROSECONDS, Events, Recording, unwrapped

Columns = tuple[np.ndarray, ...]  # t, x, y, p

_UNITS = {
    "s": r"s|secs?|seconds?",
    "ms": r"ms|msecs?|milliseconds?",
    "us": r"[uµμ]s|[uµμ]secs?|microseconds?",
    "ns": r"ns|nsecs?|nanoseconds?",
}
_ROLES = {
    "t": rf"(ts?|times?|timestamps?)({'|'.join(_UNITS.values())})?",
    "x": r"xs?|x(pos|position|coord|addr|px|pixels?)|(pos|pixel)x|col|column",
    "y": r"ys?|y(pos|position|coord|addr|px|pixels?)|(pos|pixel)y|row",
    "p": r"ps?|pols?|polarity|polarities|on|ison|isincrease",
}
_LATEST_US = 2**62


def roles_of(names: Iterable[str]) -> dict[str, int]:
    """The position of each of t, x, y and p that `names` has, in any case."""
    found: dict[str, int] = {}
    for position, name in enumerate(names):
        letters = re.sub(r"[(\[].*|[\W_]", "", name.lower())
        for role, pattern in _ROLES.items():
            if re.fullmatch(pattern, letters):
                found.setdefault(role, position)
    return found


def unit_in(name: str) -> str | None:
    """As in "t_us", "time (ms)" and "startTime_usec"."""
    words = re.findall(r"[^\W_]+", name.lower())[1:]
    return next((unit for unit, p in _UNITS.items() for w in words if re.fullmatch(p, w)), None)


def column_order(
    name: str, names: list[str] | None, width: int, settings: ReadingSettings
) -> list[int]:
    """Where t, x, y and p are among `width` columns."""
    if settings.columns:
        if len(settings.columns) > width:
            raise DataError(f"{name}: has {width} columns, and `columns` names more.")
        return [settings.columns.index(role) for role in "txyp"]
    if names is None and width == 4:
        return [0, 1, 2, 3]
    if len(roles := roles_of(names or ())) < 4:
        found = f"the columns {names}" if names else f"{width} columns and no header"
        raise DataError(
            f"{name}: has {found}. Name them t, x, y and p, or give their order as `columns`, "
            'such as "x,y,p,t", with _ for one to pass over.'
        )
    return [roles[role] for role in "txyp"]


def from_columns(
    name: str,
    read: Callable[[], Iterator[Columns]],
    settings: ReadingSettings,
    *,
    named: bool,
    unit: str | None = None,
    size: tuple[int, int] | None = None,
    offset_us: int = 0,
) -> Recording:
    """The first chunk decides what the file leaves open, and the others are held to that."""
    first = next(read(), None)
    if first is None or not len(first[0]):
        return Recording(name, lambda: iter(()), size)
    if any(column.dtype.kind not in "buif" or column.ndim != 1 for column in first):
        raise DataError(f"{name}: t, x, y and p must each be one column of numbers.")
    notes = []
    if not (named or settings.columns):
        _check_assumed_order(name, first)
        notes.append("no header, so the columns are taken as t x y p")
    guessed = not (unit := settings.time_unit or unit)
    if unit is None:
        unit = "us" if _is_whole(first[0]) else "s"
        if first[0].dtype.kind == "f":
            written = "whole numbers, taken as µs" if unit == "us" else "decimals, taken as seconds"
            notes.append(f"times are {written} (`time_unit` overrides that)")
    polarity_from_1 = bool(first[3].max() == 2 and first[3].min() >= 1)
    one_based = settings.one_based
    if one_based is None and polarity_from_1 and min(first[1].min(), first[2].min()) >= 1:
        one_based = True
        notes.append("polarity is 1 or 2, so x and y count from 1 too (`one_based` overrides that)")

    def chunks() -> Iterator[Events]:
        for t, x, y, p in read():
            if guessed and unit == "us" and not _is_whole(t):
                raise DataError(f"{name}: some times have decimals. Give their `time_unit`.")
            if not (_is_whole(x) and _is_whole(y)):
                raise DataError(f"{name}: x and y must be whole numbers. Check its `columns`.")
            x, y = (
                np.clip(c, None, 2**31).astype(np.int64) if c.dtype.kind == "f" else c
                for c in (x, y)
            )
            if one_based:
                x, y = x.astype(np.int64) - 1, y.astype(np.int64) - 1
            times = _microseconds(name, t, unit, guessed) + offset_us
            yield Events(times, x, y, _is_on(name, p, polarity_from_1))

    wraps = first[0].dtype.kind in "ui" and first[0].itemsize == 4 and unit == "us"
    return Recording(
        name, (lambda: unwrapped(chunks(), 32)) if wraps else chunks, size, unit, notes
    )


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(
        (np.isfinite(values) & (values == np.rint(values))).all()
    )


def _microseconds(name: str, t: np.ndarray, unit: str, guessed: bool) -> np.ndarray:
    largest = max(float(t.max()), -float(t.min())) * MICROSECONDS[unit]
    # Three thousand years: no clock since 1970 reads more, unless the unit is not what we took.
    if not largest < (1e17 if guessed else _LATEST_US):
        raise DataError(f"{name}: has a time of {t.max()}, which can't be {unit}. Set `time_unit`.")
    if t.dtype.kind == "f":
        return np.rint(t.astype(np.float64) * MICROSECONDS[unit]).astype(np.int64)
    t = t.astype(np.int64)
    return t // 1000 if unit == "ns" else t * int(MICROSECONDS[unit])


def _is_on(name: str, p: np.ndarray, from_1: bool) -> np.ndarray:
    if p.dtype.kind == "b":
        return p
    on = p == 1 + from_1
    if not (on | (p == 1) if from_1 else on | (p == 0) | (p == -1)).all():
        raise DataError(
            f"{name}: polarity runs from {p.min()} to {p.max()}, but must be 0 and 1, or -1 and 1. "
            'If the columns are in another order, give it as `columns`, such as "x,y,p,t".'
        )
    return on


def _check_assumed_order(name: str, columns: Columns) -> None:
    def rises(values: np.ndarray) -> bool:
        return bool((values[1:] >= values[:-1]).all() and values[-1] > values[0])

    t, x, y, p = columns
    misplaced_time = len(t) >= 8 and not rises(t) and any(map(rises, (x, y))) and np.ptp(t) < 256
    coordinates = all(_is_whole(c) and c.max() < MAX_SIDE for c in (x, y))
    if misplaced_time or not coordinates or not np.isin(p, (-1, 0, 1, 2)).all():
        raise DataError(
            f"{name}: has no header, and its values can't be t x y p. Give the order as "
            '`columns`, such as "x,y,p,t".'
        )
