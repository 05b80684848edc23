"""Prophesee's `.dat`. faery refuses those of the older cameras, such as N-Cars'."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import DataError
from ..recording import Events, Reading, Recording, unwrapped
from .binary import read_header, records, stated_start
from .stated import size_in

_RECORD = np.dtype([("t", "<u4"), ("address", "<u4")])
_PIXEL_EVENTS = (b"\x00\x08", b"\x0c\x08")  # the type and the size of "2D" and "CD" events
_BITS = {"1": (9, 8), "2": (14, 14)}  # of x and y, by version


def read(path: Path, reading: Reading) -> Recording:
    header, start = read_header(path, b"%")
    with path.open("rb") as file:
        file.seek(start)
        kind = file.read(2)
    version = re.search(r"%\s*version\s+(\d+)", header, re.I)
    if not header or kind not in (*_PIXEL_EVENTS, b"") or (version and version[1] not in _BITS):
        raise DataError(f"{path}: is not a Prophesee .dat file of pixel events, or is cut short.")
    x_bits, y_bits = _BITS[version[1] if version else "2"]
    first_us = stated_start(header)

    def chunks() -> Iterator[Events]:
        for chunk in records(path, start + len(kind), _RECORD):
            address = chunk["address"]
            x, y = address & (1 << x_bits) - 1, address >> x_bits & (1 << y_bits) - 1
            yield Events(chunk["t"].astype(np.int64), x, y, address >> x_bits + y_bits & 1 > 0)

    return Recording(str(path), lambda: unwrapped(chunks(), 32, first_us), size_in(header))
