"""The files of a folder: without clutter, and in one order on every machine."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from ..errors import DataError
from ..labels import label_text, natural_key

# What operating systems and people leave among their samples.
_CLUTTER = re.compile(
    r"\..*|~\$.*|__macosx|thumbs\.db|desktop\.ini|(readme|licen[cs]e|notes|errata)(\.[a-z]+)?"
    r"|.*_labels\.csv|trials_to_(train|test)\.txt|gesture_mapping\.csv",
    re.I,
)
TEXT_SUFFIXES = frozenset({".txt", ".csv", ".tsv"})


@dataclass(frozen=True)
class Folder:
    path: Path
    entries: list["Path | Folder"]

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, [cls.read(p) if p.is_dir() else p for p in children(path)])

    @cached_property
    def folders(self) -> list["Folder"]:
        """Those that have files, at any depth."""
        return [entry for entry in self.entries if isinstance(entry, Folder) and entry.files]

    @cached_property
    def own_files(self) -> list[Path]:
        return [entry for entry in self.entries if isinstance(entry, Path)]

    @cached_property
    def files(self) -> list[Path]:
        """At any depth."""
        parts = (entry.files if isinstance(entry, Folder) else [entry] for entry in self.entries)
        return [file for part in parts for file in part]

    def keeping(self, suffixes: Collection[str]) -> "Folder":
        entries = [
            entry.keeping(suffixes) if isinstance(entry, Folder) else entry
            for entry in self.entries
            if isinstance(entry, Folder) or entry.suffix.lower() in suffixes
        ]
        return Folder(self.path, entries)


def children(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not _CLUTTER.fullmatch(path.name))
    return sorted(paths, key=lambda path: natural_key(path.name))


def label_of(folder: Path) -> str:
    if printable(folder.name) != folder.name:
        raise DataError(
            f"{printable(folder)}: its name is not UTF-8, as a label must be. Rename it."
        )
    return label_text(folder.name)


def printable(path: str | os.PathLike[str]) -> str:
    """With escapes for bytes that are not UTF-8, which no file of ours could store."""
    return os.fspath(path).encode(errors="surrogateescape").decode(errors="backslashreplace")
