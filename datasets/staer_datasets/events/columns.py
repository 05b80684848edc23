"""Turning columns of numbers into events, whichever file format they come from.

This module decides which columns are t, x, y and p, the unit of time, and how polarity is encoded.
The user's settings come first, then the file, then the settings of the training data.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..errors import MAX_SIDE, DataError
from ..preprocessing import ReadOptions
from ..settings import EVENT_ORDER_RULE, ReadingSettings, is_event_order
from ..tables import ANY_UNIT, MICROSECONDS, unit_in, unit_named
from .recording import Events, Recording, unwrapped

Columns = tuple[np.ndarray, ...]  # t, x, y, p

_COLUMN_NAMES = {
    "t": rf"(ts?|times?|timestamps?)((in)?({ANY_UNIT}))?",
    "x": r"xs?|x(pos|position|coord|coordinate|addr|px|pixels?)|(pos|pixel)x|col|column",
    "y": r"ys?|y(pos|position|coord|coordinate|addr|px|pixels?)|(pos|pixel)y|row",
    "p": r"ps?|pols?|polarity|polarities|on|ison|isincrease",
}
OPENMV_ORDER = "p,s,ms,us,x,y"
IF_A_SENSOR = ' If these are a sensor\'s readings, set `kind` to "sensor".'
_LATEST_US = 2**62
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Values of OpenMV's `type` column that mark a trigger, not an event.
_OPENMV_TRIGGERS = (2, 3, 4, 5)


def column_positions(names: Iterable[str]) -> dict[str, int]:
    """Map those of t, x, y and p that `names` has, under any usual name, to their positions."""
    found: dict[str, int] = {}
    for position, name in enumerate(names):
        letters = re.sub(r"[(\[@].*|[\W_]", "", name.lower())
        for role, pattern in _COLUMN_NAMES.items():
            if re.fullmatch(pattern, letters):
                found.setdefault(role, position)
    return found


def split_time_in(names: Sequence[str]) -> dict[str, int]:
    """Find the columns of a table whose time is split over several, as in type,sec,ms,us,x,y.

    Maps x, y, p and each unit of time to its position. The result is empty for any other table.
    """
    parts: dict[str, int] = {}
    for position, name in enumerate(names):
        if unit := unit_named(name) or (column_positions([name]).keys() == {"t"} and unit_in(name)):
            parts.setdefault(unit, position)
    roles = column_positions("p" if name.lower() == "type" else "" for name in names)
    roles |= column_positions(names)
    roles.pop("t", None)
    return parts | roles if len(parts) > 1 and len(roles) == 3 else {}


def names_all_columns(names: Sequence[str]) -> bool:
    return len(column_positions(names)) == 4 or bool(split_time_in(names))


def positions_in(order: str) -> dict[str, int]:
    """Map t, x, y and p to their positions in a `columns` setting such as "_xypt"."""
    return {role: order.index(role) for role in "txyp"}


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(
        (np.isfinite(values) & (values == np.rint(values))).all()
    )


def could_be_events(columns: Columns) -> bool:
    def rises(values: np.ndarray) -> bool:
        return bool((values[1:] >= values[:-1]).all() and values[-1] > values[0])

    t, x, y, p = columns
    coordinates = all(is_whole(c) and c.max() < MAX_SIDE for c in (x, y))
    misplaced_time = len(t) >= 8 and not rises(t) and any(map(rises, (x, y))) and np.ptp(t) < 256
    return coordinates and not misplaced_time and bool(np.isin(p, (-1, 0, 1, 2)).all())


@dataclass(frozen=True)
class Table:
    """Rows of numbers, with the metadata that their file declares."""

    name: str
    width: int
    # Reads chunks, given the positions of the columns (time first) and the time unit if known.
    read: Callable[[list[int], str | None], Iterator[Columns]]
    names: list[str] | None = None
    units: set[str] = field(default_factory=set)  # time units from comments or attributes
    size: tuple[int, int] | None = None
    offset: float = 0  # is added to every time; it is in the file's declared unit, or else in µs
    writer_order: str | None = None  # the column order of the program that wrote the file, if known


class _Order(NamedTuple):
    positions: dict[str, int]
    is_assumed: bool
    trained: ReadingSettings  # the training data's settings, as far as they apply to this order
    notes: list[str]


def from_table(table: Table, options: ReadOptions) -> Recording:
    for order in _orders(table, options):
        positions = [order.positions[role] for role in "txyp"]
        declared = _declared_unit(table, positions[0], options.explicit)
        unit = options.explicit.time_unit or declared or order.trained.time_unit
        first = next(table.read(positions, unit), None)
        if first is None or not len(first[0]):
            return Recording(table.name, lambda: iter(()), table.size)
        if any(column.dtype.kind not in "buif" or column.ndim != 1 for column in first):
            raise DataError(f"{table.name}: t, x, y and p must each be one column of numbers.")
        if not order.is_assumed or could_be_events(first):
            break
    else:
        raise _unknown_order(table)

    notes, one_based = order.notes, options.explicit.one_based
    if unit and not (options.explicit.time_unit or declared):
        notes.append(f"times are taken as {unit}, as in training (`time_unit` overrides that)")
    if one_based is None and min(first[1].min(), first[2].min()) >= 1:
        one_based = order.trained.one_based
        if one_based:
            notes.append("x and y count from 1, as in training (`one_based` overrides that)")
    offset_us = round(table.offset * MICROSECONDS[declared or "us"])
    read, unit = _decoding(table, positions, first, unit, one_based, offset_us, notes)
    is_named = order.positions == column_positions(table.names or ())
    return Recording(table.name, read, table.size, unit, notes, is_named)


def _unknown_order(table: Table) -> DataError:
    if table.names:
        lacking = [role for role in "txyp" if role not in column_positions(table.names)]
        cause = f"its header names {', '.join(table.names)}, and none of them is known as "
        cause += " or ".join(lacking)
    else:
        cause = f"has {table.width} columns, and no header that names t, x, y and p"
        cause += ". Its values can't be in that order" * (table.width == 4)
    example = f'"x,y,p,t", or "{OPENMV_ORDER}" for OpenMV' if table.width == 6 else '"x,y,p,t"'
    return DataError(
        f"{table.name}: {cause}. Name the columns t, x, y and p, or give their order as "
        f"`columns`, with _ for one to pass over, such as {example}.{IF_A_SENSOR}"
    )


def _orders(table: Table, options: ReadOptions) -> Iterator[_Order]:
    """Yield the column order that is set or named, or else each order that is worth trying.

    A model's `columns` apply only to tables without column names. Its `time_unit` and `one_based`
    apply only where its `columns` do.
    """
    explicit, trained, named = (
        options.explicit.columns,
        options.trained,
        column_positions(table.names or ()),
    )
    otherwise = ReadingSettings() if trained.columns else trained
    if explicit:
        if len(explicit) > table.width:
            raise DataError(f"{table.name}: has {table.width} columns, and `columns` names more.")
        applies = trained if explicit == trained.columns else otherwise
        yield _Order(positions_in(explicit), False, applies, [])
        return
    if len(named) == 4:
        note = "read by its own names, and not by the `columns` of the training data"
        yield _Order(named, False, otherwise, [note] if trained.columns else [])
        return
    plain = "txyp" if table.width == 4 and not table.names else None
    for order, holds, source in (
        (table.writer_order, ReadingSettings(), ", as its writer has them"),
        (trained.columns, trained, ", as in training"),
        (plain, otherwise, ""),
    ):
        if order and len(order) <= table.width and named.items() <= positions_in(order).items():
            note = f"t, x, y and p aren't named, so they are taken as {' '.join(order)}{source}"
            yield _Order(positions_in(order), True, holds, [note])


def _declared_unit(table: Table, position: int, explicit: ReadingSettings) -> str | None:
    if unit := unit_in("".join((table.names or [])[position : position + 1])):
        return unit
    if len(table.units) > 1 and not explicit.time_unit:
        raise DataError(
            f"{table.name}: speaks of times in {' and '.join(sorted(table.units))}. Give the "
            "events' own as `time_unit`."
        )
    return min(table.units, default=None)


def _decoding(
    table: Table,
    positions: list[int],
    first: Columns,
    known_unit: str | None,
    one_based: bool | None,
    offset_us: int,
    notes: list[str],
) -> tuple[Callable[[], Iterator[Events]], str]:
    """Return a function that reads the events, and the unit of time.

    An unknown unit or polarity encoding is inferred from the first chunk, and later chunks must
    agree with it.
    """
    name, guessed = table.name, known_unit is None
    unit = known_unit or ("us" if is_whole(first[0]) else "s")
    if guessed and first[0].dtype.kind == "f":
        written = "whole numbers, taken as µs" if unit == "us" else "decimals, taken as seconds"
        notes.append(f"times are {written} (`time_unit` overrides that)")
    polarity_from_1 = bool(first[3].max() == 2 and first[3].min() >= 1)
    if one_based is None and polarity_from_1 and min(first[1].min(), first[2].min()) >= 1:
        one_based = True
        notes.append("polarity is 1 or 2, so x and y count from 1 too (`one_based` overrides that)")

    def chunks() -> Iterator[Events]:
        for t, x, y, p in table.read(positions, known_unit):
            if guessed and unit == "us" and not is_whole(t):
                raise DataError(f"{name}: some times have decimals. Give their `time_unit`.")
            if not (is_whole(x) and is_whole(y)):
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
    return (lambda: unwrapped(chunks(), 32)) if wraps else chunks, unit


def _microseconds(name: str, t: np.ndarray, unit: str, guessed: bool) -> np.ndarray:
    largest = max(float(t.max()), -float(t.min())) * MICROSECONDS[unit]
    # 1e17 µs is 3,000 years. A larger time means that the unit was guessed wrongly.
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
            + IF_A_SENSOR
        )
    return on


def table_to_recording(table: Table, options: ReadOptions) -> Recording:
    """Read a table's events, whether its time is one column or the sum of several."""
    if options.explicit.columns and not is_event_order(options.explicit.columns):
        raise DataError(f"{table.name}: is read as events, so `columns` must {EVENT_ORDER_RULE}.")
    explicit, trained = ((settings.columns or "").split(",") for settings in options)
    if split_time_in(trained):  # settings for a split time must not apply to a single time column
        options = options._replace(trained=ReadingSettings())
    named, notes = table.names or [], []
    if options.explicit.columns:
        names = explicit
    elif names_all_columns(named) or len(trained) != table.width:
        names = named
    else:
        names, notes = trained, [f"the columns are taken as {' '.join(trained)}, as in training"]
    if not (positions := split_time_in(names)):
        return from_table(table, options)
    if len(names) > table.width:
        raise DataError(f"{table.name}: has {table.width} columns, and `columns` names more.")

    units = [unit for unit in _NANOSECONDS if unit in positions]
    order = [positions[key] for key in (*units, *"xyp")]
    has_triggers = names[positions["p"]].lower() == "type" or ",".join(names) == OPENMV_ORDER
    # T_s and t_us might each hold the full time.
    if names is named and "t" in column_positions(names):
        first = next(table.read(order, "us"), None)
        if first is None or not _are_parts(first[:-3], units):
            return from_table(table, options)

    def read(_: list[int], __: str | None) -> Iterator[Columns]:
        for *parts, x, y, p in table.read(order, "us"):
            if not _are_parts(tuple(parts), units):
                raise DataError(
                    f"{table.name}: its columns of {' and '.join(units)} can't be the parts of "
                    "one time, which are whole numbers that stay below the next unit. Give their "
                    "true order as `columns`."
                )
            nanoseconds = sum(
                part.astype(np.int64) * _NANOSECONDS[unit]
                for part, unit in zip(parts, units, strict=True)
            )
            kept = ~np.isin(p, _OPENMV_TRIGGERS if has_triggers else ())
            if kept.any():
                yield tuple(column[kept] for column in (np.asarray(nanoseconds), x, y, p))

    summed = Table(table.name, 4, read, ["t_ns", *"xyp"], size=table.size)
    settings = ReadingSettings(one_based=options.explicit.one_based)
    recording = from_table(summed, ReadOptions(settings))
    notes += recording.notes
    return replace(recording, time_unit="us", notes=notes, columns_are_named=names is named)


def _are_parts(parts: Columns, units: list[str]) -> bool:
    steps = [_NANOSECONDS[unit] for unit in units]
    return all(
        part.dtype.kind in "uif" and is_whole(part) and ((part >= 0) & (part < above // step)).all()
        for part, step, above in zip(parts, steps, [2**62, *steps], strict=False)
    )
