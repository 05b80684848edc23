"""Which files of a folder are samples, and of which class and split."""

import re
from collections.abc import Collection
from pathlib import Path

from ..errors import DataError
from ..events.spans import labels_file
from ..labels import label_text, natural_key
from ..progress import log

# What operating systems and people leave among their samples.
_CLUTTER = re.compile(
    r"\..*|~\$.*|__macosx|thumbs\.db|desktop\.ini|(readme|licen[cs]e|notes)(\.[a-z]+)?"
    r"|.*_labels\.csv",
    re.I,
)

LabelledFiles = list[tuple[Path, str]]


def list_splits(root: Path, suffixes: Collection[str]) -> tuple[LabelledFiles, LabelledFiles]:
    """The training and test files of `train/<class>/` and `test/<class>/`, or of `<class>/`."""
    folders = {path.name.lower(): path for path in children(root) if path.is_dir()}
    if "train" not in folders and "test" not in folders:
        return _list_classes(root, suffixes), []
    for name in sorted(set(folders) - {"train", "test"}):
        log.warning(f"{folders[name]} is neither train/ nor test/, and is left out.")
    train, test = (
        _list_classes(folders[name], suffixes) if name in folders else []
        for name in ("train", "test")
    )
    return train, test


def _list_classes(root: Path, suffixes: Collection[str]) -> LabelledFiles:
    # A recording with labels of its own needs no class folder.
    listed = [(p, "") for p in children(root) if p.suffix.lower() in suffixes and labels_file(p)]
    for folder in filter(Path.is_dir, children(root)):
        files = files_under(folder)
        samples = [path for path in files if path.suffix.lower() in suffixes]
        if not samples:
            log.warning(f"{folder} holds no samples, and is left out.")
        elif others := [path for path in files if path.suffix.lower() not in suffixes]:
            log.warning(f"{folder}: left out {len(others)} other files, such as {others[0].name}.")
        listed += [(path, label_text(folder.name)) for path in samples]
    if not listed:
        raise DataError(
            f"{root}: no samples found. Lay them out as train/<class>/<file> and "
            "test/<class>/<file>, or as <class>/<file>."
        )
    return listed


def files_under(folder: Path) -> list[Path]:
    files: list[Path] = []
    for path in children(folder):
        files += files_under(path) if path.is_dir() else [path]
    return files


def children(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not _CLUTTER.fullmatch(path.name))
    return sorted(paths, key=lambda path: natural_key(path.name))
