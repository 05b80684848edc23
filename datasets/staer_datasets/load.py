"""A data set's name or path to a `Dataset` with a training and a test split."""

import os
from pathlib import Path
from typing import Any, Protocol

from . import domains
from .dataset import Dataset
from .errors import DataError
from .preparation import Preparation
from .progress import log
from .settings import DataSettings
from .sources import cifar, digits, folders, idx, miniimagenet, npz, simulated, tonic_sets
from .sources.request import Request
from .splitting import divide


class Items(Protocol):
    """A data set object such as Tonic's, whose items are (events, target)."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


Source = str | os.PathLike[str] | Items | tuple[Items, Items]

NAMED = {
    "digits": digits.load,
    "mnist": idx.load_named,
    "fashion-mnist": idx.load_named,
    "cifar10": cifar.load_named,
    "cifar100": cifar.load_named,
    "miniimagenet": miniimagenet.load_named,
    "simulated-digits": simulated.load,
    **dict.fromkeys(tonic_sets.PUBLISHED, tonic_sets.load_named),
}


def load_dataset(
    source: Source,
    settings: DataSettings | None = None,
    *,
    steps: int = 4,
    preparation: Preparation | None = None,
) -> Dataset:
    """Load a data set by name or path, or from a Tonic object or a (train, test) pair of them.

    Recordings are binned for `steps` time steps. Given a trained model's `preparation`, samples
    are prepared as that model's were.
    """
    first = source[0] if isinstance(source, tuple) else source
    name = str(source) if isinstance(source, str | os.PathLike) else type(first).__name__
    request = Request(name, settings or DataSettings(), steps, preparation)
    if request.settings.domains == "folders":
        return domains.from_folders(Path(name).expanduser(), request, _load)
    dataset = _load(source, request)
    return domains.transformed(dataset, request.settings) if request.settings.domains else dataset


def _load(source: Source, request: Request) -> Dataset:
    dataset = _read(source, request)
    if not len(dataset.train) and not len(dataset.test):
        raise DataError(f"{dataset.name}: holds no samples.")
    if dataset.clipped:
        log.warning(
            f"{dataset.name}: {dataset.clipped:.3%} of the events are lost to counts that stop at "
            "255. More steps, a shorter window or less downscaling would keep them."
        )
    return divide(dataset, request.settings)


def check_exists(source: Source) -> None:
    is_path = isinstance(source, str | os.PathLike) and str(source) not in NAMED
    if is_path and not Path(str(source)).expanduser().exists():
        raise DataError(
            f"{source}: no such file, folder or data set. Give a path, or one of: "
            f"{', '.join(NAMED)}."
        )


def _read(source: Source, request: Request) -> Dataset:
    if not isinstance(source, str | os.PathLike):
        train, test = source if isinstance(source, tuple) else (source, None)
        return tonic_sets.load_objects(train, test, request)
    path = Path(source).expanduser()
    if request.name in NAMED and not path.exists():
        return NAMED[request.name](request)
    if path.is_dir():
        if idx.holds(path):
            return idx.load(path, request)
        if cifar.holds(path):
            return cifar.load(path, request)
        if miniimagenet.holds(path):
            return miniimagenet.load(path, request)
        if tonic_sets.holds_gestures(path):
            return tonic_sets.load(path, request, "dvsgesture")
        return folders.load(path, request)
    check_exists(source)
    if path.suffix.lower() == ".npz":
        return npz.load(path, request)
    raise DataError(
        f"{path}: a single file is a data set only as an .npz. Unpack archives, and give the "
        "folder that holds train/<class>/ and test/<class>/, or the idx files."
    )
