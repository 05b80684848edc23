"""Listing a data set's files, from its folders and from text files that give splits or labels.

Files are listed in the same order on every machine.
"""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Self

from ..errors import DataError
from ..labels import label_text, natural_key
from ..progress import log
from ..spans import labels_file
from ..splits import TEST, TRAIN, VALIDATION, split_mentioned
from ..tables import TEXT_SUFFIXES, read_list

# Files that are never samples: those of operating systems, notes, and known label files.
_IGNORED = re.compile(
    r"\..*|~\$.*|__macosx|thumbs\.db|desktop\.ini|(readme|licen[cs]e|notes|errata)(\.[a-z]+)?"
    r"|.*_labels\.csv|trials_to_(train|test)\.txt|gesture_mapping\.csv",
    re.I,
)
LabelledFiles = list[tuple[Path, str]]
# Maps each split to the path where it was found, and to its files.
Splits = dict[str, tuple[Path, LabelledFiles]]
_LABEL_HEADING = re.compile(r"(label|class|category|target)s?([ _]?(id|name))?", re.I)


@dataclass(frozen=True)
class Folder:
    path: Path
    entries: list["Path | Folder"]
    labels_itself: Callable[[Path], object] = labels_file  # true of a file that needs no class

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, [cls.read(p) if p.is_dir() else p for p in children(path)])

    @cached_property
    def folders(self) -> list["Folder"]:
        """The subfolders that contain a file at any depth."""
        return [entry for entry in self.entries if isinstance(entry, Folder) and entry.files]

    @cached_property
    def own_files(self) -> list[Path]:
        return [entry for entry in self.entries if isinstance(entry, Path)]

    @cached_property
    def files(self) -> list[Path]:
        """The files in this folder and in all of its subfolders."""
        parts = (entry.files if isinstance(entry, Folder) else [entry] for entry in self.entries)
        return [file for part in parts for file in part]

    def keeping(
        self, suffixes: Collection[str], labels_itself: Callable[[Path], object] = labels_file
    ) -> "Folder":
        entries = [
            entry.keeping(suffixes, labels_itself) if isinstance(entry, Folder) else entry
            for entry in self.entries
            if isinstance(entry, Folder) or entry.suffix.lower() in suffixes
        ]
        return Folder(self.path, entries, labels_itself)


def children(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not _IGNORED.fullmatch(path.name))
    return sorted(paths, key=lambda path: natural_key(path.name))


def label_of(folder: Path) -> str:
    if printable(folder.name) != folder.name:
        raise DataError(
            f"{printable(folder)}: its name is not UTF-8, as a label must be. Rename it."
        )
    return label_text(folder.name)


def printable(path: str | os.PathLike[str]) -> str:
    """The path as text, with bytes that are not UTF-8 escaped so that it can be stored."""
    return os.fspath(path).encode(errors="surrogateescape").decode(errors="backslashreplace")


def listed_splits(root: Path, files: LabelledFiles, trains_on_rest: bool = False) -> Splits:
    """Map each split to its list, such as DVS Gesture's `trials_to_train.txt`, and its files.

    With `trains_on_rest`, no list of training files is needed, as in Speech Commands.
    """
    samples = {path for path, _ in files} if trains_on_rest else set()
    tables = (path for path in _tables_in(root) if not labels_file(path) and path not in samples)
    lists = [(split_mentioned(path.stem), path) for path in tables]
    if not any(split for split, _ in lists):
        return {}
    by_name = {
        name: (path, label)
        for path, label in files
        for name in (path.relative_to(root).with_suffix(s).as_posix() for s in ("", path.suffix))
    }
    found: Splits = {}
    for split, path in lists:
        names = [PureWindowsPath(row[0]).as_posix() for row in read_list(path)] if split else []
        if not split or not (members := {by_name[name] for name in names if name in by_name}):
            continue
        if split in found:
            raise DataError(
                f"{path}: lists {split} files, as {found[split][0].name} does. Keep one."
            )
        found[split] = path, [file for file in files if file in members]
        if absent := [name for name in names if name not in by_name and "." in name]:
            log.warning(
                f"{root} is incomplete: it lacks {len(absent)} of the {len(names)} files in "
                f"{path.name}, such as {absent[0]}, or their labels."
            )
    if trains_on_rest and found and TRAIN not in found:
        listed = {file for _, members in found.values() for file in members}
        found[TRAIN] = root, [file for file in files if file not in listed]
    if TRAIN not in found or not {TEST, VALIDATION} & set(found):
        return {}
    listing, scored = found.get(TEST) or found[VALIDATION]
    if both := set(found[TRAIN][1]).intersection(scored):
        raise DataError(
            f"{listing}: names {min(both)[0].name}, which {found[TRAIN][0].name} names too. "
            "Keep each file to one list."
        )
    return found


def labelled_lists(root: Folder) -> Splits:
    """Like `listed_splits`, for lists that have a column of labels, wherever their files lie."""

    def has_labels(table: Path) -> bool:
        return any(_LABEL_HEADING.fullmatch(cell) for row in read_list(table)[:1] for cell in row)

    tables = [path for path in _tables_in(root.path) if split_mentioned(path.stem)]
    if not tables or any(map(root.labels_itself, tables)) or not all(map(has_labels, tables)):
        return {}
    splits = listed_splits(root.path, [(path, "") for path in root.files])
    return {
        split: (table, [(path, labels[path]) for path, _ in files if path in labels])
        for split, (table, files) in splits.items()
        for labels in [_read_labels(table, [path for path, _ in files])]
    }


def labels_from_table(folder: Folder, split: str | None) -> LabelledFiles:
    """Label the files of `folder` from a table in it or beside it. Empty if there is no table."""
    inside = [
        path
        for path in _tables_in(folder.path)
        if re.search("label|annotation", path.stem, re.I) or split_mentioned(path.stem)
    ]
    beside = [
        p for p in _tables_in(folder.path.parent) if split and split_mentioned(p.stem) == split
    ]
    for table in (*inside, *beside):
        if labels := _read_labels(table, folder.files):
            log.info(f"{folder.path}: the labels are those in {table.name}.")
            if unlisted := [path for path in folder.files if path not in labels and path != table]:
                log.warning(
                    f"{table}: gives no label to {len(unlisted)} files, such as "
                    f"{unlisted[0].name}, and they are left out."
                )
            return [(path, labels[path]) for path in folder.files if path in labels]
    return []


def _read_labels(table: Path, files: list[Path]) -> dict[Path, str]:
    """Read a table of file names and labels, in that order unless a header names the label."""
    by_name = {name: path for path in files for name in (path.stem, path.name)}
    # Files in different folders may share a name, so a row's whole path comes first.
    by_path = {os.path.relpath(path, table.parent).replace(os.sep, "/"): path for path in files}
    rows = read_list(table)
    header = rows[0] if rows else []
    headed = [i for i, heading in enumerate(header) if _LABEL_HEADING.fullmatch(heading)]
    column = headed[0] if headed else 1
    if len(header) > 2 and not headed and PureWindowsPath(header[0]).name not in by_name:
        return {}  # the table has a header, but no column of labels
    labels: dict[Path, str] = {}
    for row in rows:
        # Outside the first column a file name needs a suffix, since a bare number may be a width.
        names = [row[0], *(field for field in row[1:] if headed and "." in field)][column == 0 :]
        found = (
            by_path.get(n.as_posix()) or by_name.get(n.name) for n in map(PureWindowsPath, names)
        )
        path = next(filter(None, found), None)
        label = label_text(row[column]) if column < len(row) else ""
        if path and label and labels.setdefault(path, label) != label:
            raise DataError(f"{table}: gives {path.name} two labels. Give each file one.")
    return labels


def _tables_in(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if path.suffix.lower() in TEXT_SUFFIXES)
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("."))
