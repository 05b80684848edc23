"""The disk cache of recordings' summaries and frames, keyed by file content and settings."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from staer_files import write_file

from ..storage import cache_folder
from .binning import Binned
from .recording import Summary

_VERSION = 4  # raise this when a reader or the binning starts to give other results
_HEADER_BYTES = 16  # two int64: the number of events before and after clipping


def path_for(*key: object) -> Path:
    digest = hashlib.sha256(json.dumps([_VERSION, *key]).encode()).hexdigest()
    return cache_folder() / "frames" / digest[:2] / digest[2:]


def cached_summary(path: Path, compute: Callable[[], Summary]) -> Summary:
    try:
        return Summary(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        summary = compute()
        _store(path, json.dumps(asdict(summary)).encode())
        return summary


def cached_frames(path: Path, size: int, compute: Callable[[], Binned]) -> np.ndarray:
    """Compute and store `size` bytes of frames at `path`, unless they are there already.

    Returns the number of events before and after clipping.
    """
    if not path.is_file() or path.stat().st_size != _HEADER_BYTES + size:
        binned = compute()
        header = np.array([binned.counted, binned.samples.sum(dtype=np.int64)], np.int64)
        _store(path, header.data, binned.samples.data)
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


def _store(path: Path, *parts: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, *parts, cached=True)
