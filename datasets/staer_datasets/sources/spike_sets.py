"""Spikes on a line of channels, in the published HDF5 files of SHD, SSC and N-TIDIGITS.

The labels and the times are those that Tonic's classes give, so that either way loads the same.
"""

import re
import shutil
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from staer_files import new_file

from ..dataset import Dataset
from ..errors import DataError
from ..events.formats.arrays import Arrays
from ..events.formats.hdf5 import open_hdf5
from ..labels import label_text
from ..splits import TEST, TRAIN, VALIDATION, split_mentioned
from ..storage import data_folder, download, has_md5
from . import Loader, Request
from .layout import several_data_sets
from .recordings import Entry
from .signals import from_signals

_SPIKE = np.dtype([("t_us", np.int64), ("x", np.int64)])
_TIDIGITS_FILE = "n-tidigits.hdf5"
_DIGITS = "o123456789z"  # "oh" is class 0, and "zero" is class 10
_PUBLISHED = re.compile(r"(shd|ssc)_(train|test|valid)\.h5|(n-tidigits)\.hdf5", re.I)
# Each name's class in Tonic, and its files.
_SETS = {
    "shd": ("SHD", ["shd_train.h5", "shd_test.h5"]),
    "ssc": ("SSC", ["ssc_train.h5", "ssc_test.h5", "ssc_valid.h5"]),
    "ntidigits": ("NTIDIGITS18", [_TIDIGITS_FILE]),
}


def spike_set_in(folder: Path) -> Loader | None:
    return _load_folder if _published_in(folder) else None


def _published_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.[hH]*5") if _PUBLISHED.fullmatch(path.name))


def _load_folder(folder: Path, request: Request) -> Dataset:
    files = _published_in(folder)
    if len({path.name[:3].lower() for path in files}) > 1:
        raise several_data_sets(folder, files)
    return load_spike_files(files, request)


def is_spike_file(path: Path) -> bool:
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return False
    import h5py

    try:
        with h5py.File(path, "r") as file:
            return "train_addresses" in file or ("spikes/units" in file and "labels" in file)
    except OSError:
        return bool(_PUBLISHED.fullmatch(path.name))  # reading it then gives the error


def load_spike_files(files: list[Path], request: Request) -> Dataset:
    splits: dict[str, list[Entry]] = {}
    for path in files:
        with open_hdf5(path) as arrays:
            is_tidigits = "train_labels" in arrays
            splits |= _tidigits(path, arrays) if is_tidigits else _heidelberg(path, arrays)
    if is_tidigits or _PUBLISHED.fullmatch(path.name):
        request = request.with_defaults({"sensor_size": (64 if is_tidigits else 700, 1)})
    scored_on = next((split for split in request.scored_splits if split in splits), TEST)
    train, test = splits.get(TRAIN, []), splits.get(scored_on, [])
    if not train and not test:
        raise DataError(f"{files[0]}: holds no samples. Copy it again.")
    names = [entry.name for entry in train]
    return replace(from_signals(request, train, test), scored_on=scored_on, file_names=names)


def _heidelberg(path: Path, arrays: Arrays) -> dict[str, list[Entry]]:
    keys = "spikes/times", "spikes/units", "labels"
    if not all(key in arrays for key in keys) or len({arrays[key].shape for key in keys}) > 1:
        raise DataError(f"{path}: needs {', '.join(keys)}, of one length. Copy it again.")
    labels = arrays["labels"][()].tolist()
    speakers = arrays["extra/speaker"][()].tolist() if "extra/speaker" in arrays else []
    whose = [f" of speaker {label_text(one)}" for one in speakers] + [""] * len(labels)
    entries = [
        Entry(f"{path}[{i}]{whose[i]}", partial(_spikes, path, *keys[:2], i), label_text(label))
        for i, label in enumerate(labels)
    ]
    return {split_mentioned(path.stem) or TRAIN: entries}


def _tidigits(path: Path, arrays: Arrays) -> dict[str, list[Entry]]:
    """Take the single digits. The other recordings are sequences, which are not classes."""
    splits: dict[str, list[Entry]] = {TRAIN: [], TEST: []}
    for split, word in ((TRAIN, "train"), (TEST, "test")):
        for name in map(label_text, arrays.get(f"{word}_labels", ())):
            keys = f"{word}_timestamps/{name}", f"{word}_addresses/{name}"
            if not all(key in arrays for key in keys):
                raise DataError(f"{path}: lacks the spikes of {name}. Copy it again.")
            if (digit := name.rpartition("-")[2]) in list(_DIGITS):
                read = partial(_spikes, path, *keys, ())
                splits[split].append(Entry(f"{path}[{name}]", read, str(_DIGITS.index(digit))))
    return splits


def _spikes(path: Path, times_key: str, channels_key: str, index: int | tuple[()]) -> np.ndarray:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            seconds, channels = file[times_key][index], file[channels_key][index]
    except OSError as error:
        raise DataError(f"{path}: can't be read as HDF5 ({error}). Copy it again.") from error
    if seconds.ndim != 1 or seconds.shape != channels.shape or not np.isfinite(seconds).all():
        raise DataError(f"{path}: {times_key} lacks the times of some spikes. Copy it again.")
    spikes = np.empty(len(seconds), _SPIKE)
    spikes["t_us"], spikes["x"] = seconds.astype(np.float64) * 1e6, channels
    return spikes


def _load_named(request: Request) -> Dataset:
    tonic_name, names = _SETS[request.name]
    if request.settings.score_on != VALIDATION:
        names = names[:2]
    folders = data_folder() / request.name, data_folder() / tonic_name
    folder = next((place for place in folders if _published_in(place)), folders[1])
    for name in names:
        if not (folder / name).is_file():
            _fetch(tonic_name, folder / name)
    return load_spike_files([folder / name for name in names], request)


def _fetch(tonic_name: str, target: Path) -> None:
    """Download with Tonic's addresses and checksums."""
    from tonic import datasets

    known = getattr(datasets, tonic_name)
    if target.name == _TIDIGITS_FILE:
        return download(known.base_url, target, target.name, known.file_md5)
    archive = target.with_name(f"{target.name}.zip")
    md5 = getattr(known, f"{target.stem.rpartition('_')[2]}_md5")
    if not (archive.is_file() and has_md5(archive, md5)):
        download(known.base_url + archive.name, archive, f"{archive.name}, or {target.name},", md5)
    with (
        zipfile.ZipFile(archive) as packed,
        new_file(target, shared=True) as hidden,
        hidden.open("wb") as file,
    ):
        shutil.copyfileobj(packed.open(target.name), file)


SPIKE_SETS = dict.fromkeys(_SETS, _load_named)
