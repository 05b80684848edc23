"""Labelled recordings that have not been read yet."""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from ..events.formats import open_recording
from ..events.formats.arrays import from_arrays
from ..events.recording import Reading, Recording, Summary
from ..events.span_files import read_spans
from ..events.spans import Span, labels_file, whole


class Entry(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def has_spans(self) -> bool: ...  # with labels of their own
    def digest(self) -> str: ...
    def open(self, reading: Reading) -> Recording: ...
    def spans(self, summary: Summary, reading: Reading) -> list[Span]: ...


@dataclass(frozen=True)
class FileEntry:
    path: Path
    label: str

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def has_spans(self) -> bool:
        return labels_file(self.path) is not None

    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() + self.path.suffix.lower()

    def open(self, reading: Reading) -> Recording:
        return open_recording(self.path, *reading)

    def spans(self, summary: Summary, reading: Reading) -> list[Span]:
        labels = labels_file(self.path)
        return read_spans(labels, summary, reading) if labels else [whole(summary, self.label)]


@dataclass(frozen=True)
class ArrayEntry:
    name: str
    fetch: Callable[[], np.ndarray]
    label: str
    has_spans = False

    def digest(self) -> str:
        events = self.fetch()
        return hashlib.sha256(f"{events.dtype}".encode() + events.tobytes()).hexdigest()

    def open(self, reading: Reading) -> Recording:
        arrays = {"events": self.fetch()}
        return from_arrays(self.name, lambda: nullcontext(arrays), reading)

    def spans(self, summary: Summary, reading: Reading) -> list[Span]:
        return [whole(summary, self.label)]
