"""Helpers for binary formats: text headers, fixed-size records, and the faery library.

faery decodes AEDAT 4 and Event Stream. The other formats are decoded with numpy.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...errors import DataError
from ...preprocessing import ReadOptions
from ..recording import CHUNK, Events, Recording

# The first binary record may start with the header's comment mark, but is never a line of text.
_TEXT_LINE = re.compile(rb"[^\x00-\x08\x0e-\x1f]*\n")
_LAST_LINES = (b"% end", b"#end of ascii header", b"#!end-header")
_LONGEST_LINE = 1 << 20
_ES_HEADER_BYTES = 20


def read_header(path: Path, mark: bytes) -> tuple[str, int]:
    """Return the text header, whose lines start with `mark`, and the offset of the first record."""
    lines = []
    with path.open("rb") as file:
        while _TEXT_LINE.fullmatch(line := file.readline(_LONGEST_LINE)) and line.startswith(mark):
            lines.append(line)
            if line.strip().lower() in _LAST_LINES:
                break
    header = b"".join(lines)
    return header.decode("latin-1"), len(header)


def cut_short(path: Path) -> DataError:
    return DataError(f"{path}: is cut short, in the middle of an event. Copy it again.")


def check_complete(path: Path, start: int, record_size: int) -> None:
    if (path.stat().st_size - start) % record_size:
        raise cut_short(path)


def records(path: Path, start: int, dtype: DTypeLike, count: int = CHUNK) -> Iterator[np.ndarray]:
    size = np.dtype(dtype).itemsize
    check_complete(path, start, size)
    with path.open("rb") as file:
        file.seek(start)
        while data := file.read(count * size):
            yield np.frombuffer(data, dtype)


def mostly_rises(clock: np.ndarray, bits: int) -> bool:
    """Whether values look like timestamps, which rarely fall. Random bytes fall half the time."""
    steps: np.ndarray = np.mod(np.diff(clock.astype(np.int64)), 1 << bits)
    return bool(10 * np.count_nonzero(steps > 1 << bits - 1) <= np.count_nonzero(steps))


def read_aedat4(path: Path) -> Recording:
    decoder = _decoder(path, "aedat")
    return Recording(str(path), lambda: _chunks(path, decoder), decoder.dimensions())


def read_es(path: Path, options: ReadOptions) -> Recording:
    decoder = _decoder(path, "es")

    def chunks() -> Iterator[Events]:
        # faery silently drops a truncated last event, so the bytes are counted here. Each event
        # takes five, plus one for every full 127 µs since the previous event.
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

    with _as_data_errors(path):
        return Decoder(path, file_type=kind)


def _chunks(path: Path, decoder: Any) -> Iterator[Events]:
    with _as_data_errors(path):
        for packet in filter(len, decoder):
            yield Events(packet["t"].astype(np.int64), packet["x"], packet["y"], packet["on"])


@contextmanager
def _as_data_errors(path: Path) -> Iterator[None]:
    try:
        yield
    # faery raises plain Exception, and a Rust panic is a BaseException.
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise DataError(f"{path}: is cut short or damaged ({error}). Copy it again.") from error
