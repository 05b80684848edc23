"""What faery decodes: AEDAT 4 and Event Stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError
from ..recording import Events, Reading, Recording
from .binary import cut_short

_ES_HEADER_BYTES = 20


def read_aedat4(path: Path) -> Recording:
    decoder = _decoder(path, "aedat")
    return Recording(str(path), lambda: _chunks(path, decoder), decoder.dimensions())


def read_es(path: Path, reading: Reading) -> Recording:
    decoder = _decoder(path, "es")

    def chunks() -> Iterator[Events]:
        # faery passes over a last event that is cut short, so its bytes are counted here:
        # five an event, and one for each full 127 µs before it.
        left, last = path.stat().st_size - _ES_HEADER_BYTES, 0
        for events in _chunks(path, decoder):
            left -= 5 * len(events.t) + int((np.diff(events.t, prepend=last) // 127).sum())
            last = events.t[-1]
            yield events
        if decoder.event_type == "dvs" and 0 < left < 5:
            with path.open("rb") as file:
                file.seek(-left, 2)
                if min(file.read()) < 0xFE:
                    raise cut_short(path)

    return Recording(str(path), chunks, decoder.dimensions())


def _decoder(path: Path, kind: Any) -> Any:
    from faery.file_decoder import Decoder

    with _explained(path):
        return Decoder(path, file_type=kind)


def _chunks(path: Path, decoder: Any) -> Iterator[Events]:
    with _explained(path):
        for packet in filter(len, decoder):
            yield Events(packet["t"].astype(np.int64), packet["x"], packet["y"], packet["on"])


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # faery raises plain Exceptions, and Rust's panics aren't even
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise DataError(f"{path}: is cut short or damaged ({error}). Copy it again.") from error
