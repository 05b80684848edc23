"""Notes that stay short, though a folder may give cause for thousands."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count

from .progress import log

_SHOWN = 5


def some(names: Iterable[object], shown: int = 4) -> str:
    """The first few, and a count of the rest."""
    every = list(map(str, names))
    more = f" and {len(every) - shown} more" if len(every) > shown else ""
    return ", ".join(every[:shown]) + more


@contextmanager
def few_warnings() -> Iterator[None]:
    """The first few are shown, and the rest are counted."""
    numbers = count()

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING or next(numbers) < _SHOWN

    log.addFilter(is_shown)
    try:
        yield
    finally:
        log.removeFilter(is_shown)
    if (hidden := next(numbers) - _SHOWN) > 0:
        log.warning(f"{hidden} more warnings about samples are not shown.")
