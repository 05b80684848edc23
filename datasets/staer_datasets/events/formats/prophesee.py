"""Prophesee's formats: DAT, and the raw encodings EVT 2.0, 2.1 and 3.0.

DAT is decoded here because faery refuses the files of older cameras, such as those of N-Cars.

In EVT, a word's top four bits are its type. An event carries only the low bits of its time. Events
before the first word with the high bits have no time, and are dropped, as in OpenEB.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...preprocessing import ReadOptions
from ...tables import size_in
from ..recording import Clock, Events, Recording, unwrapped
from .binary import check_complete, mostly_rises, read_header, records

_DAT_RECORD = np.dtype([("t", "<u4"), ("address", "<u4")])
_DAT_PIXEL_EVENTS = (b"\x00\x08", b"\x0c\x08")  # the type and the size of "2D" and "CD" events
_DAT_BITS = {"1": (9, 8), "2": (14, 14)}  # the number of bits of x and of y, for each version
_WORD_BYTES = {"evt2": 4, "evt21": 8, "evt3": 2}
_TIME_HIGH = 8
_EVT2_TYPES = (0, 1, _TIME_HIGH, 10, 14, 15)  # OFF, ON, time, trigger, other, continued
# EVT 3.0's word types. Type 3, which has no name here, sets the first x of a vector.
_ROW, _PIXEL, _VECTOR_12, _VECTOR_8, _TIME_LOW = 0, 2, 4, 5, 6
_NOT_IN_EVT3 = (1, 9, 11, 12, 13)
_UNKNOWN = -1
_WORDS_AT_ONCE = 1 << 15  # kept small because one word may hold 32 events


def read_dat(path: Path, options: ReadOptions) -> Recording:
    header, start = read_header(path, b"%")
    with path.open("rb") as file:
        file.seek(start)
        kind = file.read(2)
    version = re.search(r"%\s*version\s+(\d+)", header, re.I)
    bits = _DAT_BITS.get(version[1] if version else "2")
    if not header or kind not in (*_DAT_PIXEL_EVENTS, b"") or not bits:
        raise DataError(f"{path}: is not a Prophesee .dat file of pixel events, or is cut short.")
    x_bits, y_bits = bits
    first_us = declared_start(header)

    def chunks() -> Iterator[Events]:
        for chunk in records(path, start + len(kind), _DAT_RECORD):
            address = chunk["address"]
            x, y = address & (1 << x_bits) - 1, address >> x_bits & (1 << y_bits) - 1
            yield Events(chunk["t"].astype(np.int64), x, y, address >> x_bits + y_bits & 1 > 0)

    return Recording(str(path), lambda: unwrapped(chunks(), 32, first_us), size_in(header))


def declared_start(header: str) -> int:
    """The header's `t0`, which faery writes: the µs to add to every time."""
    declared = re.search(r"^%\s*t0\s+(\d{1,18})\s*$", header, re.I | re.M)
    return int(declared[1]) if declared else 0


def declared_encoding(path: Path, header: str) -> str | None:
    declared = re.search(r"^%\s*(?:format\s+)?(evt\s*([\d.]+))", header, re.I | re.M)
    declared = declared or re.search(r"^%\s*format\s+((\w+))", header, re.I | re.M)
    if not declared:
        return None
    if (encoding := "evt" + declared[2].removesuffix(".0").replace(".", "")) not in _WORD_BYTES:
        raise DataError(
            f"{path}: is in {declared[1].upper()}, and only EVT 2.0, 2.1 and 3.0 can be read. "
            "Convert it with OpenEB's metavision_file_to_dat."
        )
    return encoding


def detect_encoding(head: bytes) -> str | None:
    """Find the EVT version whose rules a file's first bytes obey, trying the strictest first."""
    pairs = np.frombuffer(head, "<u4", len(head) // 8 * 2).reshape(-1, 2)
    for words, masks in (pairs.T, pairs.T[::-1]):
        is_event, is_time = words >> 29 == 0, words >> 28 == _TIME_HIGH
        are_vectors = masks[is_event].all() and not (words[is_event] >> 11 & 31).any()
        if _are_version_2(words) and are_vectors and not masks[is_time].any():
            return "evt21"
    if _are_version_2(np.frombuffer(head, "<u4", len(head) // 4)):
        return "evt2"
    words = np.frombuffer(head, "<u2", len(head) // 2)
    kinds = words >> 12
    has_times = _TIME_HIGH in kinds and mostly_rises(words[kinds == _TIME_HIGH], 12)
    return "evt3" if has_times and not np.isin(kinds, _NOT_IN_EVT3).any() else None


def _are_version_2(words: np.ndarray) -> bool:
    kinds = words >> 28
    has_times = _TIME_HIGH in kinds and mostly_rises(words[kinds == _TIME_HIGH], 28)
    return has_times and bool(np.isin(kinds, _EVT2_TYPES).all())


def read_evt(path: Path, encoding: str, header: str, start: int) -> Recording:
    check_complete(path, start, _WORD_BYTES[encoding])
    first_us = declared_start(header)

    def chunks() -> Iterator[Events]:
        if encoding == "evt3":
            decoded = _version_3(records(path, start, "<u2", _WORDS_AT_ONCE))
        elif encoding == "evt2":
            words = records(path, start, "<u4", _WORDS_AT_ONCE)
            decoded = _version_2((part, None) for part in words)
        else:
            decoded = _version_2(_halves(path, start, header))
        return (events._replace(t=events.t + first_us) for events in decoded)

    return Recording(str(path), chunks, size_in(header))


def _version_2(chunks: Iterator[tuple[np.ndarray, np.ndarray | None]]) -> Iterator[Events]:
    """Decode EVT 2.0 or 2.1. In 2.1, each word has a mask of the 32 pixels that start at its x."""
    clock, highs = Clock(34), np.zeros(1, np.int64)
    timed = False
    for words, masks in chunks:
        is_time, is_event = words >> 28 == _TIME_HIGH, words >> 29 == 0
        latest = np.cumsum(is_time)
        highs = np.r_[highs[-1], clock.unwrap((words[is_time] & 0xFFFFFFF).astype(np.int64) << 6)]
        at = np.flatnonzero(is_event if timed else is_event & (latest > 0))
        timed |= bool(latest[-1])
        at, along = (at, 0) if masks is None else _set_bits(at, masks[at])
        word = words[at]
        t = highs[latest[at]] + (word >> 22 & 63)
        yield Events(t, (word >> 11 & 2047) + along, word & 2047, word >> 28 == 1)


def _halves(path: Path, start: int, header: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split EVT 2.1 into words and masks. Older sensors send the word first, often unannounced."""
    declared = re.search(r"endianness\W+(\w+)", header, re.I)
    places = [int(declared[1].lower() != "legacy")] if declared else [1, 0]
    for pairs in records(path, start, ("<u4", 2), _WORDS_AT_ONCE):
        if len(places) > 1:
            types = pairs.T >> 28
            places = [
                i for i in places if np.isin(types[i], _EVT2_TYPES).all() and _TIME_HIGH in types[i]
            ][:1]
        if not places:
            raise DataError(f"{path}: doesn't hold EVT 2.1. Check `encoding`, or copy it again.")
        yield pairs[:, places[0]], pairs[:, 1 - places[0]]


def _version_3(chunks: Iterator[np.ndarray]) -> Iterator[Events]:
    """Decode EVT 3.0. Its words update a time, a row and an x, which carry over between chunks."""
    time_words = _TimeWords()
    times = rows = np.full(1, _UNKNOWN)
    # The first x of the next vector, with the polarity in bit 11. It is negative while unknown.
    base = -(1 << 30)
    for words in chunks:
        kind, value = words >> 12, words & 4095
        at_time = np.flatnonzero((kind == _TIME_HIGH) | (kind == _TIME_LOW))
        at_row = np.flatnonzero(kind == _ROW)
        times = np.r_[times[-1], time_words.decode(kind[at_time] == _TIME_HIGH, value[at_time])]
        rows = np.r_[rows[-1], value[at_row] & 2047]

        at = np.flatnonzero((kind >= _PIXEL) & (kind <= _VECTOR_8))
        kind, x_and_on = kind[at], value[at].astype(np.int32)
        vectors = np.flatnonzero(kind >= _VECTOR_12)
        widths = np.where(kind[vectors] == _VECTOR_12, 12, 8)
        masks = (x_and_on[vectors] & (1 << widths) - 1).astype("<u2")
        # Consecutive vectors continue along the row, starting at the last word that set an x.
        covered, is_first = np.cumsum(widths) - widths, np.diff(vectors, prepend=-1) > 1
        starts = np.r_[base, x_and_on[vectors[is_first] - 1] - covered[is_first]]
        x_and_on[vectors] = starts[np.cumsum(is_first)] + covered
        if len(at):
            base = x_and_on[-1] + (widths[-1] if kind[-1] >= _VECTOR_12 else 0)

        counts = (kind == _PIXEL).astype(np.intp)
        counts[vectors] = np.bitwise_count(masks)
        word = np.repeat(np.arange(len(at)), counts)
        x_and_on, at = x_and_on[word], at[word]
        x_and_on[kind[word] != _PIXEL] += _set_bits(vectors, masks)[1]
        t = _forward_fill(times, at_time, len(words))[at]
        y = _forward_fill(rows, at_row, len(words))[at]
        events = Events(t, x_and_on & 2047, y, x_and_on > 2047)
        known = (t != _UNKNOWN) & (y != _UNKNOWN) & (x_and_on >= 0)
        yield events if known.all() else events.select(known)


def _forward_fill(values: np.ndarray, set_at: np.ndarray, length: int) -> np.ndarray:
    """An array of `length` that starts as `values[0]` and takes the next value at each `set_at`."""
    return np.repeat(values, np.diff(set_at, prepend=0, append=length))


class _TimeWords:
    """Rebuilds timestamps from EVT 3.0's time words, which hold the 12 high or the 12 low bits."""

    def __init__(self) -> None:
        self._clock, self._last = Clock(24), _UNKNOWN

    def decode(self, is_high: np.ndarray, value: np.ndarray) -> np.ndarray:
        unwrapped = self._clock.unwrap(value[is_high].astype(np.int64) << 12)
        highs = np.r_[self._last >> 12 << 12, unwrapped][np.cumsum(is_high)]
        # Cameras repeat the high word, and may send a low word a few µs late. So the time is not
        # allowed to fall until the high word changes.
        stretch = np.cumsum(np.diff(highs, prepend=self._last >> 12 << 12) != 0) << 12
        lows = np.r_[self._last & 4095, stretch + np.where(is_high, 0, value)]
        times = highs + (np.maximum.accumulate(lows)[1:] & 4095)
        self._last = times[-1] if len(times) else self._last
        return times


def _set_bits(at: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Repeat each item of `at` for every set bit of its mask. Also return those bits' positions."""
    bits = np.flatnonzero(np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool))
    row, bit = np.divmod(bits, 8 * masks.itemsize)
    return at[row], bit
