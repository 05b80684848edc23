"""A sensor's readings in a text table: a column for each channel, and maybe times and labels."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

import numpy as np

from ..errors import DataError
from ..preprocessing import ReadOptions, SignalInput
from ..progress import first_few
from ..spans import label_in
from ..tables import MICROSECONDS, SparseRows, unit_in, units_in
from .columns import Head, listed_columns, read_head, role_named
from .recording import BLOCK, GAP, Block, Signal

_ROW = "a reading of each channel"
_CLOCK = re.compile(r"(\d+):(\d\d):(\d\d(?:\.\d+)?)")
_EPOCH_US = 1e15, 4e15  # from 2001 to 2096
_MAX_RATE_RATIO = 30  # units are a factor of 1000 apart, so a wrong one is further off than this


def numbered(count: int) -> tuple[str, ...]:
    """The names of channels that have none."""
    return tuple(f"channel {number}" for number in range(1, count + 1))


def read_table(path: Path, options: ReadOptions, model: SignalInput | None) -> Signal:
    if not (head := read_head(path, options)):
        raise DataError(f"{path}: has no rows of numbers. Give it a column for each channel.")
    notes: list[str] = []
    columns, names = _channels(path, head, options, model, notes)
    time, label = (_column_for(role, head, options) for role in ("time", "label"))
    has_rate = not model or model.front_end.rate
    if time is not None and not has_rate:
        notes.append("its times are ignored, because the training data had no rate")
    rows = partial(_rows, path, head, options, columns, label)
    spare = (
        [head.names[i] for i in head.having("channel") if i not in columns] if head.names else []
    )
    rate = (options.explicit.rate or options.trained.rate) if has_rate else None
    untimed = Signal(
        str(path), "sensor", partial(rows, None), names, rate, spare=tuple(spare), notes=notes
    )
    if time is not None and has_rate:
        try:
            return _timed(untimed, partial(rows, time), head, time, options, model)
        except _UselessTimes:
            if not rate:
                raise
            notes.append(
                "its times can't be used, so its rows are taken as evenly spaced at `rate`"
            )
    if model and has_rate and not rate:
        raise DataError(
            f"{path}: has no times, as the training data had. Give its rows a second as `rate`."
        )
    return untimed


def _key(name: str) -> str:
    return re.sub(r"[\s_]", "", name.casefold())


def _channels(
    path: Path, head: Head, options: ReadOptions, model: SignalInput | None, notes: list[str]
) -> tuple[list[int], tuple[str, ...]]:
    """The positions and the names of the channels, in the order that a model takes them."""
    listed = listed_columns(options.explicit)
    wanted = [name for name in listed if name != "_" and role_named(name) not in ("time", "label")]
    known = list(model.columns) if model else []
    keys = list(map(_key, head.names or ()))
    is_by_name = bool(keys and known) and tuple(known) != numbered(len(known))
    if is_by_name and (not listed or set(map(_key, known)) <= set(map(_key, wanted))):
        wanted = known
    if wanted:
        if faulty := [name for name in wanted if keys.count(_key(name)) != 1]:
            raise DataError(
                f"{path}: needs exactly one column named {first_few(faulty)}, and has "
                f"{first_few(head.names or (), 30)}. Name the channels in `columns`."
            )
        columns = [keys.index(_key(name)) for name in wanted]
    else:
        columns = head.having("channel")
        wanted = [head.names[i] for i in columns] if head.names else list(numbered(len(columns)))
        if len(set(map(_key, wanted))) < len(wanted):
            raise DataError(f"{path}: two columns have the same name. Rename one.")
        if others := [(head.names or numbered(head.width))[i] for i in head.having("other")]:
            shown = first_few(name or "an unnamed column" for name in others)
            notes.append(f"left out {shown}, as text or an id (`columns` overrides that)")
        if known and wanted != known:
            notes.append(f"its channels are taken in their order, as {first_few(known)}")
    if not columns or (known and len(columns) != len(known)):
        needs = f", and the model takes {len(known)}: {', '.join(known)}" if known else ""
        raise DataError(f"{path}: has {len(columns)} channels{needs}. Name them in `columns`.")
    return columns, tuple(known or wanted)


def _column_for(role: str, head: Head, options: ReadOptions) -> int | None:
    """The column of times or of labels. Of several, one that `columns` names comes first."""
    names = head.names or []
    listed = [_key(name) for settings in options for name in listed_columns(settings)]

    def rank(column: int) -> tuple[bool, ...]:
        name = _key(names[column])
        if role == "label":
            return name not in listed, name != "label"
        return name not in listed, name == "date", not unit_in(names[column])

    return min(
        (i for i, name in enumerate(names) if role_named(name) == role), key=rank, default=None
    )


def _rows(
    path: Path,
    head: Head,
    options: ReadOptions,
    columns: list[int],
    label: int | None,
    time: int | None,
) -> Iterator[Block]:
    """Yield the rows, with their times as the file has them, or in seconds if they are text."""
    is_timed = time in head.numeric
    order = [time, *columns] if time is not None and is_timed else columns
    unit = options.explicit.time_unit or (unit_in(head.names[order[0]]) if head.names else None)
    table = SparseRows(
        *(path, head.start, head.delimiter, head.width, order, unit, options, _ROW),
        block_lines=max(256, BLOCK // head.width),
        is_timed=is_timed,
        filled=head.numeric[-1] + 1,
    )
    label_of = cache(lambda cell: "" if cell.lower() == "nan" else label_in(str(path), cell))
    for numbers, texts in table.read_with([label, None if is_timed else time]):
        labels = None if label is None else np.array(list(map(label_of, texts[0])))
        if is_timed:
            yield Block(numbers[:, 1:], numbers[:, 0], labels)
        else:
            times = None if time is None else np.array(list(map(_seconds, texts[1])))
            yield Block(numbers, times, labels)


def _seconds(text: str) -> float:
    """Parse an ISO date and time, or a time of day. Other forms of dates are ambiguous."""
    if clock := _CLOCK.fullmatch(text := text.replace(",", ".")):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3])
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class _UselessTimes(DataError):
    """A column of times that tells nothing, so that a stated rate may stand in for it."""


def _timed(
    signal: Signal,
    rows: "partial[Iterator[Block]]",
    head: Head,
    column: int,
    options: ReadOptions,
    model: SignalInput | None,
) -> Signal:
    name, heading = signal.name, (head.names or [])[column]
    times = next(rows()).times
    assert times is not None
    steps = np.diff(times[np.isfinite(times)])
    if not len(steps) or not np.median(steps):
        raise _UselessTimes(
            f"{name}: the times in {heading} repeat, as when a spreadsheet rounds them, or are "
            "neither numbers nor ISO dates. Write them in full, or state the `rate`."
        )
    first, step = times[0], _usual_step(np.abs(steps))
    unit = _unit(name, head, column, first, step, options) if column in head.numeric else "s"
    rate = 1e6 / (step * MICROSECONDS[unit])

    def read() -> Iterator[Block]:
        last, count = first, 0
        for block in rows():
            assert block.times is not None
            if not (advances := np.diff(block.times, prepend=last) >= 0).all():
                raise DataError(
                    f"{name}: {heading} is missing or falls back in row "
                    f"{count + advances.argmin() + 1} of the readings. Sort the rows, split "
                    "the file there, or rename the column if it is not a time."
                )
            last, count = block.times[-1], count + len(block.times)
            yield block._replace(times=np.rint((block.times - first) * MICROSECONDS[unit]) / 1e6)

    next(read())  # a first time that is missing gets its error here
    expected = (model and model.front_end.rate) or rate
    if not 1 / _MAX_RATE_RATIO < rate / expected < _MAX_RATE_RATIO:
        raise DataError(
            f"{name}: read in {unit}, it has {rate:.3g} rows a second, and the training data had "
            f"{expected:g}. Check `time_unit`."
        )
    start_us = round(first * MICROSECONDS[unit])
    return replace(signal, read=read, rate=rate, start_us=start_us, time_unit=unit)


def _usual_step(steps: np.ndarray) -> float:
    """The median step, refined by a mean, because a clock in whole ms rounds 33.3 down to 33."""
    median = np.median(steps)
    near = steps[np.abs(steps - median) <= median / 2]
    unbroken = steps[steps <= GAP * np.percentile(steps, 90, method="lower")]
    # Rows that arrive in bursts have a median step that covers little of the time.
    return float((near if near.sum() > unbroken.sum() / 2 else unbroken).mean())


def _unit(
    name: str, head: Head, column: int, first: float, step: float, options: ReadOptions
) -> str:
    heading, declared = (head.names or [])[column], units_in(head.preamble)
    since_1970 = (u for u, us in MICROSECONDS.items() if _EPOCH_US[0] < first * us < _EPOCH_US[1])
    epoch_unit = next(since_1970, None)
    if epoch_unit == "s" and step >= 1:  # this may as well be a microcontroller's clock in µs
        epoch_unit = None
    unit = (
        options.explicit.time_unit
        or unit_in(heading)
        or (min(declared) if len(declared) == 1 else None)
        or epoch_unit
        or options.trained.time_unit
        or ("s" if step < 0.75 else None)
    )
    if not unit:
        raise DataError(
            f"{name}: {heading} rises by about {step:.3g} a row, in no stated unit. Give the unit "
            "as `time_unit`, or in the header, as in time_ms."
        )
    return unit
