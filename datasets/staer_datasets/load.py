"""A data set's name or path to a `Dataset` with a training and a test split."""

import os
from dataclasses import replace
from pathlib import Path

from . import domains
from .dataset import Dataset
from .errors import DataError
from .preparation import Preparation
from .progress import log
from .settings import DataSettings
from .sources import cifar, digits, folders, idx, npz
from .sources.request import Request

Source = str | os.PathLike[str]

NAMED = {
    "digits": digits.load,
    "mnist": idx.load_named,
    "fashion-mnist": idx.load_named,
    "cifar10": cifar.load_named,
    "cifar100": cifar.load_named,
}


def load_dataset(
    source: Source,
    settings: DataSettings | None = None,
    *,
    steps: int = 4,
    preparation: Preparation | None = None,
) -> Dataset:
    """Load a data set by name or path.

    Recordings are binned for `steps` time steps. Given a trained model's `preparation`, samples
    are prepared as that model's were.
    """
    request = Request(str(source), settings or DataSettings(), steps, preparation)
    if request.settings.domains == "folders":
        return domains.from_folders(Path(source).expanduser(), request, _load)
    dataset = _load(source, request)
    return domains.transformed(dataset, request.settings) if request.settings.domains else dataset


def _load(source: Source, request: Request) -> Dataset:
    dataset, settings = _read(source, request), request.settings
    train, test, scored_on = dataset.train, dataset.test, "test"
    if not len(train) and not len(test):
        raise DataError(f"{dataset.name}: holds no samples.")
    if not len(test):
        train, test = train.hold_out(settings.holdout, settings.split_seed)
        scored_on = "held-out"
        log.warning(
            f"{dataset.name} has no test split: holding out {len(test)} of "
            f"{len(train) + len(test)} samples, with seed {settings.split_seed}."
        )
    if settings.validation:
        train, test = train.hold_out(settings.validation, settings.split_seed + 1)
        scored_on = "validation"
        log.warning(f"Scoring on {len(test)} validation samples, taken from the training split.")
    return replace(
        dataset,
        train=train.limit(settings.limit),
        test=test.limit(settings.test_limit),
        scored_on=scored_on,
    )


def _read(source: Source, request: Request) -> Dataset:
    path = Path(source).expanduser()
    if request.name in NAMED and not path.exists():
        return NAMED[request.name](request)
    if path.is_dir():
        if idx.holds(path):
            return idx.load(path, request)
        if cifar.holds(path):
            return cifar.load(path, request)
        return folders.load(path, request)
    if not path.exists():
        raise DataError(
            f"{source}: no such file, folder or data set. Give a path, or one of: "
            f"{', '.join(NAMED)}."
        )
    if path.suffix.lower() == ".npz":
        return npz.load(path, request)
    raise DataError(
        f"{path}: a single file is a data set only as an .npz. Unpack archives, and give the "
        "folder that holds train/<class>/ and test/<class>/, or the idx files."
    )
