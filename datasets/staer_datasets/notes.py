"""Warnings about single samples, of which a folder may give thousands."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from .progress import log

_SHOWN = 5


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
