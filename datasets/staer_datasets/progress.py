"""Log messages and progress bars. They go to standard error, leaving standard output to results."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("staer")
console = Console(stderr=True)

Item = TypeVar("Item")

# All bars share one display, because work that has a bar may start other work that has one.
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=console,
    transient=True,
    redirect_stdout=False,
    refresh_per_second=2,
)
_MAX_WARNINGS = 5
_NAMED_FILES = 3


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the log, for repeated work whose messages have already been shown."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


def track(items: Iterable[Item], description: str, total: int, done: int = 0) -> Iterator[Item]:
    """Yield `items` while showing a progress bar, if standard error is a terminal."""
    if not console.is_terminal:
        yield from items
        return
    bar = _bars.add_task(description, total=total, completed=done)
    _bars.start()
    try:
        for item in items:
            yield item
            _bars.advance(bar)
    finally:
        _bars.remove_task(bar)
        if not _bars.tasks:
            _bars.stop()


def first_few(names: Iterable[object], shown: int = 4) -> str:
    """Join the first names for a message, as in "a, b, c, d and 12 more"."""
    every = list(map(str, names))
    more = f" and {len(every) - shown} more" if len(every) > shown else ""
    return ", ".join(every[:shown]) + more


@contextmanager
def limited_warnings() -> Iterator[None]:
    """Show only the first few warnings and count the rest, since a folder may cause thousands."""
    numbers = count()

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING or next(numbers) < _MAX_WARNINGS

    log.addFilter(is_shown)
    try:
        yield
    finally:
        log.removeFilter(is_shown)
    if (hidden := next(numbers) - _MAX_WARNINGS) > 0:
        log.warning(f"{hidden} more warnings about samples are not shown.")


def warn_by_name(notes: Iterable[tuple[str, list[str]]]) -> None:
    """Log (file name, notes) pairs as warnings. Files that have the same note share one line."""
    files: dict[str, list[str]] = {}
    for name, found in notes:
        for note in found:
            files.setdefault(note, []).append(name)
    for note, names in files.items():
        log.warning(f"{first_few(names, _NAMED_FILES)}: {note}.")
