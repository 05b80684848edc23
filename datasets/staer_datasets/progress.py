"""Notes and progress bars. Both go to standard error, which leaves standard output to results."""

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

# One display holds every bar, since work that has one may start more.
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
    """For work that is repeated, and whose notes have been given once."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


def track(items: Iterable[Item], description: str, total: int, done: int = 0) -> Iterator[Item]:
    """Yield `items` under a bar that shows the time left, where there is a terminal to show it."""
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
    """The first few, and a count of the rest."""
    every = list(map(str, names))
    more = f" and {len(every) - shown} more" if len(every) > shown else ""
    return ", ".join(every[:shown]) + more


@contextmanager
def limited_warnings() -> Iterator[None]:
    """The first few are shown, and the rest are counted."""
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
    """One line for each note, however many files have it."""
    files: dict[str, list[str]] = {}
    for name, found in notes:
        for note in found:
            files.setdefault(note, []).append(name)
    for note, names in files.items():
        log.warning(f"{first_few(names, _NAMED_FILES)}: {note}.")
