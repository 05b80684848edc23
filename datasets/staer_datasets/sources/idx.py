"""MNIST's idx format, gzipped or not."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from ..dataset import Dataset
from ..errors import DataError
from ..limits import check_unpacked_size
from ..locations import data_folder
from .arrays import Labelled, from_arrays
from .download import download
from .request import Request

URLS = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    ),
}
_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
_FILES = {
    ("train", "images"): "train-images-idx3-ubyte.gz",
    ("train", "labels"): "train-labels-idx1-ubyte.gz",
    ("test", "images"): "t10k-images-idx3-ubyte.gz",
    ("test", "labels"): "t10k-labels-idx1-ubyte.gz",
}
_NAME = re.compile(r"(?!\.)(.*?)(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?", re.I)


def holds(folder: Path) -> bool:
    return bool(_find(folder))


def load_named(request: Request) -> Dataset:
    folder = data_folder() / request.name
    if len(_find(saved := data_folder() / _TORCHVISION[request.name] / "raw")) == len(_FILES):
        return load(saved, request)
    present = _find(folder)
    for role, name in _FILES.items():
        if role not in present:
            download(URLS[request.name] + name, folder / name, ", ".join(_FILES.values()))
    return load(folder, request)


def load(folder: Path, request: Request) -> Dataset:
    files = _find(folder)

    def pair(split: str) -> Labelled:
        for role in ((split, "images"), (split, "labels")):
            if role not in files:
                raise DataError(f"{folder}: {_FILES[role]} is missing. Put it there.")
        return _read(files[split, "images"]), _read(files[split, "labels"])

    has_test = any(split == "test" for split, _ in files)
    return from_arrays(request, pair("train"), pair("test") if has_test else None)


def _find(folder: Path) -> dict[tuple[str, str], Path]:
    found, sets = {}, set()
    for path in sorted(folder.glob("*-*")):
        if (match := _NAME.fullmatch(path.name)) and path.is_file():
            found["train" if match[2].lower() == "train" else "test", match[3].lower()] = path
            sets.add(match[1])
    if len(sets) > 1:
        raise DataError(
            f"{folder}: holds the idx files of several sets, which begin {sorted(sets)}. "
            "Put one set's files in a folder of their own."
        )
    return found


def _read(path: Path) -> np.ndarray:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            zeros, dtype, rank = struct.unpack(">HBB", file.read(4))
            if (zeros, dtype) != (0, 8):
                raise DataError(f"{path}: not an idx file of bytes. Fetch it again.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            size = math.prod(shape)
            check_unpacked_size(path, size)
            data = file.read(size + 1)
    except (gzip.BadGzipFile, EOFError, struct.error, zlib.error) as error:
        raise DataError(f"{path}: cut short or damaged ({error}). Fetch it again.") from error
    if len(data) != size:
        raise DataError(f"{path}: its size doesn't match its header, {shape}. Fetch it again.")
    return np.frombuffer(data, np.uint8).reshape(shape)
