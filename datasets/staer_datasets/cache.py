"""The disk cache of recordings' summaries and frames, keyed by file content and settings."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np

from staer_files import new_file, write_file

from .storage import cache_folder

Record = TypeVar("Record")
_VERSION = 4  # raise this when a reader, the binning or a front end starts to give other results
_HEADER_BYTES = 16  # two int64: the number of events before and after clipping


def path_for(*key: object) -> Path:
    digest = hashlib.sha256(json.dumps([_VERSION, *key]).encode()).hexdigest()
    return cache_folder() / "frames" / digest[:2] / digest[2:]


def cached(path: Path, kind: type[Record], compute: Callable[[], Record]) -> Record:
    """Compute a dataclass and store it at `path` as JSON, unless it is there already."""
    try:
        return kind(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        record = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, json.dumps(vars(record)).encode(), cached=True)
        return record


def cached_frames(
    path: Path, size: int, compute: Callable[[], Iterable[tuple[np.ndarray, int]]]
) -> np.ndarray:
    """Compute and store `size` bytes of frames at `path`, unless they are there already.

    `compute` gives them in parts, each with the number of its events before clipping. Returns the
    number of events before and after clipping.
    """
    if not path.is_file() or path.stat().st_size != _HEADER_BYTES + size:
        path.parent.mkdir(parents=True, exist_ok=True)
        with new_file(path, shared=True) as partial, partial.open("wb") as file:
            header = np.zeros(2, np.int64)
            file.seek(_HEADER_BYTES)
            for frames, counted in compute():
                file.write(np.ascontiguousarray(frames).data)
                header += counted, frames.sum(dtype=np.int64)
            file.seek(0)
            file.write(header.data)
    return np.fromfile(path, np.int64, 2)


class CachedFrames:
    """Samples that are read from the cache on demand, so a data set need not fit in memory."""

    def __init__(self, paths: list[Path], counts: list[int], shape: tuple[int, ...]) -> None:
        self._paths, self._starts, self._shape = paths, np.cumsum([0, *counts]), shape

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        samples = np.empty((len(rows), *self._shape), np.uint8)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for sample, row, owner in zip(samples, rows, owners, strict=True):
            with self._paths[owner].open("rb", buffering=0) as file:
                file.seek(_HEADER_BYTES + (row - self._starts[owner]) * sample.size)
                sample[:] = np.frombuffer(file.read(sample.size), np.uint8).reshape(self._shape)
        return samples
