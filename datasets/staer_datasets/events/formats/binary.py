"""What the cameras' binary formats share: a text header, and then records of one size."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ...errors import DataError
from ..recording import CHUNK

# The first record may begin with the header's mark too, but is never a whole line of text.
_TEXT_LINE = re.compile(rb"[^\x00-\x08\x0e-\x1f]*\n")
_LAST_LINES = (b"% end", b"#end of ascii header", b"#!end-header")
_LONGEST_LINE = 1 << 20


def read_header(path: Path, mark: bytes) -> tuple[str, int]:
    """The header, and where the records start."""
    lines = []
    with path.open("rb") as file:
        while (line := file.readline(_LONGEST_LINE)).startswith(mark) and _TEXT_LINE.fullmatch(
            line
        ):
            lines.append(line)
            if line.strip().lower() in _LAST_LINES:
                break
    header = b"".join(lines)
    return header.decode("latin-1"), len(header)


def cut_short(path: Path) -> DataError:
    return DataError(f"{path}: is cut short, in the middle of an event. Copy it again.")


def check_whole(path: Path, start: int, record_size: int) -> None:
    if (path.stat().st_size - start) % record_size:
        raise cut_short(path)


def records(path: Path, start: int, dtype: DTypeLike) -> Iterator[np.ndarray]:
    size = np.dtype(dtype).itemsize
    check_whole(path, start, size)
    with path.open("rb") as file:
        file.seek(start)
        while data := file.read(CHUNK * size):
            yield np.frombuffer(data, dtype)


def stated_size(header: str) -> tuple[int, int] | None:
    """From a Prophesee header."""
    if geometry := re.search(r"geometry\s+(\d+)x(\d+)", header, re.I):
        return int(geometry[1]), int(geometry[2])
    width, height = (re.search(rf"\b{key}[\s=]+(\d+)", header, re.I) for key in ("width", "height"))
    return (int(width[1]), int(height[1])) if width and height else None
