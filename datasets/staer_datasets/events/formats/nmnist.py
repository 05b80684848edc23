"""The `.bin` of N-MNIST and N-Caltech101: x, y, a polarity bit and 23 bits of time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..recording import Events, Recording, unwrapped
from .binary import mostly_rises, records

_RECORD = np.dtype([("x", "u1"), ("y", "u1"), ("high", "u1"), ("low", ">u2")])
_OVERFLOW_ROW = 240  # a record with this y is no event, but adds 2¹³ µs to all later times
_CLOCK_BITS = 23


def read_nmnist(path: Path) -> Recording:
    return Recording(str(path), lambda: unwrapped(_decoded(records(path, 0, _RECORD)), _CLOCK_BITS))


def is_nmnist(head: bytes) -> bool:
    """Any five bytes decode as an event, so the test is whether the decoded times rise."""
    chunk = np.frombuffer(head, _RECORD, len(head) // _RECORD.itemsize)
    return mostly_rises(next(_decoded(iter([chunk]))).t, _CLOCK_BITS)


def _decoded(chunks: Iterator[np.ndarray]) -> Iterator[Events]:
    carried = 0
    for chunk in chunks:
        t = (chunk["high"] & 127).astype(np.int64) << 16 | chunk["low"]
        events = Events(t, chunk["x"], chunk["y"], chunk["high"] > 127)
        if (overflows := events.y == _OVERFLOW_ROW).any() or carried:
            counted = carried + np.cumsum(overflows)
            carried = int(counted[-1])
            events = events._replace(t=t + (counted << 13)).select(~overflows)
        yield events
