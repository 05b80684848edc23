"""Tonic's data sets. Tonic downloads them; once they are on disk, reading needs no Tonic."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..dataset import Dataset
from ..errors import DataError
from ..labels import label_text
from ..locations import data_folder
from .arrays import from_arrays
from .layout import children
from .recordings import ArrayEntry, Entry, FileEntry, from_recordings
from .request import Request


@dataclass(frozen=True)
class Published:
    tonic_name: str
    patterns: tuple[str, ...]  # of the training files, and of the test files if there are any
    settings: dict[str, Any] = field(default_factory=dict)
    label_is_stem: bool = False


PUBLISHED = {
    "nmnist": Published("NMNIST", ("Train/*/*.bin", "Test/*/*.bin"), {"sensor_size": (34, 34)}),
    "dvsgesture": Published(
        "DVSGesture",
        ("ibmGestureTrain/*/*.npy", "ibmGestureTest/*/*.npy"),
        {"sensor_size": (128, 128), "columns": "xypt", "time_unit": "ms"},
        label_is_stem=True,
    ),
    "cifar10dvs": Published("CIFAR10DVS", ("*/*.aedat4",)),
    "ncaltech101": Published("NCALTECH101", ("Caltech101/*/*.bin",), {"sensor_size": (240, 180)}),
}


def holds_gestures(folder: Path) -> bool:
    """The one layout here that is not a folder for each class."""
    return (folder / "ibmGestureTrain").is_dir()


def load_named(request: Request) -> Dataset:
    published = PUBLISHED[request.name]
    folder = data_folder() / published.tonic_name
    for place in (data_folder() / request.name, folder):
        if all(_find(place, pattern) for pattern in published.patterns):
            return load(place, request, request.name)
    _download(published, folder)
    return load(folder, request, request.name)


def load(folder: Path, request: Request, name: str) -> Dataset:
    published = PUBLISHED[name]
    splits = [
        [
            FileEntry(path, label_text(path.stem if published.label_is_stem else path.parent.name))
            for path in _find(folder, pattern)
        ]
        for pattern in published.patterns
    ]
    if not splits[0]:
        raise _layout_needed(published, folder, "has no recordings")
    return from_recordings(_with_defaults(request, published.settings), *[*splits, []][:2])


def load_objects(train: Any, test: Any, request: Request) -> Dataset:
    """From any objects whose items are (events, target), or (frames, target)."""
    if not len(train):
        raise DataError(f"{request.name}: holds no samples.")
    if np.ndim(train[0][0]) > 2:  # a transform has made frames already
        stacked = [
            (np.stack([item[0] for item in items]), np.array([item[1] for item in items]))
            for items in ([part[i] for i in range(len(part))] for part in (train, test) if part)
        ]
        return from_arrays(request, stacked[0], stacked[1] if test else None)

    def entries(part: Any) -> list[Entry]:
        def fetch(index: int) -> np.ndarray:
            return np.asarray(part[index][0])

        return [
            ArrayEntry(f"{request.name}[{i}]", partial(fetch, i), label_text(part[i][1]))
            for i in range(len(part))
        ]

    sensor = getattr(train, "sensor_size", None)
    known = {"sensor_size": tuple(sensor[:2]) if sensor else None}
    return from_recordings(_with_defaults(request, known), entries(train), entries(test or ()))


def _with_defaults(request: Request, known: dict[str, Any]) -> Request:
    unset = {key: value for key, value in known.items() if getattr(request.settings, key) is None}
    return replace(request, settings=request.settings.model_copy(update=unset))


def _find(folder: Path, pattern: str) -> list[Path]:
    """As `glob`, but in any case, without clutter, and in one order everywhere."""
    found = [folder]
    for part in pattern.lower().split("/"):
        inside = (path for parent in found if parent.is_dir() for path in children(parent))
        found = [path for path in inside if Path(path.name.lower()).match(part)]
    return found


def _download(published: Published, folder: Path) -> None:
    if empty := [path for path in folder.glob("*") if path.is_file() and not path.stat().st_size]:
        cause = f"{empty[0].name} is empty, as a failed download leaves it; delete it to try again"
        raise _layout_needed(published, folder, cause)
    from tonic import datasets

    splits = [{"train": True}, {"train": False}] if len(published.patterns) > 1 else [{}]
    try:
        for split in splits:
            getattr(datasets, published.tonic_name)(str(folder.parent), **split)
    except (OSError, RuntimeError) as error:
        raise _layout_needed(published, folder, f"can't be downloaded ({error})") from error


def _layout_needed(published: Published, folder: Path, cause: str) -> DataError:
    return DataError(
        f"{folder}: {cause}. Unpack the data set there as {' and '.join(published.patterns)}, "
        "or set STAER_DATA to the folder that Tonic saved it in."
    )
