"""An .npz with `x_train` and `y_train` (or `x` and `y`), and perhaps `x_test` and `y_test`."""

import threading
import zipfile
import zlib
from pathlib import Path

import numpy as np

from ..dataset import Dataset
from ..errors import DataError
from ..limits import check_unpacked_size
from .arrays import from_arrays
from .request import Request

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


def is_dataset(path: Path) -> bool:
    """As opposed to one recording, which has a `t` or a table of events."""
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        names = {name.lower().removesuffix(".npy") for name in archive.namelist()}
    return names == {"x", "y"} or any(name.endswith(("_train", "_test")) for name in names)


def load(path: Path, request: Request) -> Dataset:
    arrays = read_arrays(path)

    def pair(x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
        if x not in arrays or y not in arrays:
            raise DataError(
                f"{path}: holds {sorted(arrays)}. A data set needs x_train and y_train, and may "
                "have x_test with y_test."
            )
        return arrays[x], arrays[y]

    train = pair("x", "y") if set(arrays) == {"x", "y"} else pair("x_train", "y_train")
    has_test = "x_test" in arrays or "y_test" in arrays
    return from_arrays(request, train, pair("x_test", "y_test") if has_test else None)
