"""What faery decodes: Prophesee's EVT2 and EVT3, AEDAT 4 and Event Stream."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError
from ...settings import ReadingSettings
from ..recording import Events, Recording
from .binary import check_whole, cut_short, read_header, records, stated_size

_EVT_WORD_BYTES = {"2": 4, "2.0": 4, "21": 8, "2.1": 8, "3": 2, "3.0": 2}
_EVT_MAX_SIDE = 2048
_WRAP = np.array([0x8FFF, 0x8000], "<u2")
_ES_HEADER_BYTES = 20


def read_raw(path: Path, settings: ReadingSettings) -> Recording:
    header, start = read_header(path, b"%")
    version = re.search(r"^%\s*(?:format\s+)?evt\s*([\d.]+)", header, re.I | re.M)
    if not version or version[1] not in _EVT_WORD_BYTES:
        raise DataError(f"{path}: has no header that says EVT2 or EVT3. Record it with one.")
    check_whole(path, start, _EVT_WORD_BYTES[version[1]])

    def chunks() -> Iterator[Events]:
        is_evt3 = version[1].startswith("3")
        if not is_evt3 or not any(len(at) for _, at in _sudden_wraps(path, start)):
            yield from _chunks(path, _decoder(path, "evt"))
            return
        # faery sees EVT3's clock wrap only from its last ticks to its first, as a camera writes
        # it. A file that has been filtered can lack those, so a copy with them is decoded.
        with tempfile.TemporaryDirectory() as folder:
            with (copy := Path(folder) / path.name).open("wb") as file:
                file.write(header.encode("latin-1"))
                for words, at in _sudden_wraps(path, start):
                    file.write(np.insert(words, at.repeat(2), np.tile(_WRAP, len(at))).tobytes())
            yield from _chunks(path, _decoder(copy, "evt"))

    return Recording(str(path), chunks, stated_size(header))


def _sudden_wraps(path: Path, start: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """EVT3's words, and where among them the high bits of the time fall far, but not fully."""
    last = 0
    for words in records(path, start, "<u2"):
        at = np.flatnonzero(words >> 12 == 8)
        highs = np.r_[last, words[at] & 4095].astype(int)
        falls, last = highs[:-1] - highs[1:], highs[-1]
        yield words, at[(falls > 2048) & (falls < 4095)]


def read_aedat4(path: Path) -> Recording:
    decoder = _decoder(path, "aedat")
    return Recording(str(path), lambda: _chunks(path, decoder), decoder.dimensions())


def read_es(path: Path, settings: ReadingSettings) -> Recording:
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
        return Decoder(path, dimensions_fallback=(_EVT_MAX_SIDE,) * 2, file_type=kind)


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
