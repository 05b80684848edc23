"""An .npz with `x_train` and `y_train` (or `x` and `y`), and perhaps `x_test` and `y_test`."""

import threading
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..dataset import Dataset
from ..errors import DataError
from ..limits import check_unpacked_size
from .arrays import from_arrays
from .named_arrays import keys_by_role, named_splits
from .request import Request
from .split_names import split_mentioned

# numpy reads a header with `ast`, which two threads can corrupt in Python 3.11 and 3.12.
HEADER_LOCK = threading.Lock()


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array of an .npz, by its name in lower case. Pickled objects are never loaded."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        with HEADER_LOCK, np.load(path, allow_pickle=False) as stored:
            return {name.lower(): np.asarray(stored[name]) for name in stored.files}
    except DataError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{path}: can't be read ({error}). Save it again with numpy.savez, from arrays of "
            "numbers or strings, not of objects."
        ) from error


def array_names(path: Path) -> set[str]:
    """In lower case; none if the file is no .npz."""
    if path.suffix.lower() != ".npz":
        return set()
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.lower().removesuffix(".npy") for name in archive.namelist()}
    except zipfile.BadZipFile:
        return set()


def is_dataset(path: Path) -> bool:
    """As opposed to one recording, which has a `t` or a table of events."""
    names = array_names(path)
    is_a_pair = len(names) == len(keys_by_role(names)) == 2
    return is_a_pair or any(map(split_mentioned, names))


def load(path: Path, request: Request) -> Dataset:
    train, test, scored_on = named_splits(request.name, read_arrays(path))
    if not isinstance(train, tuple) or not isinstance(test, tuple | None):
        raise DataError(f"{path}: has no labels. Save x_train and y_train, x_test and y_test.")
    return replace(from_arrays(request, train, test), scored_on=scored_on)
