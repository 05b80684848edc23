"""Events in MATLAB's `.mat`: as variables, as the fields of a struct, or as one matrix."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError
from ...limits import check_unpacked_size
from ..recording import Reading, Recording
from . import hdf5
from .arrays import Arrays, from_arrays


def read(path: Path, reading: Reading) -> Recording:
    import h5py

    @contextmanager
    def version_7_3() -> Iterator[Arrays]:
        with hdf5.opened(path) as arrays:
            yield {key: _as_in_matlab(array) for key, array in arrays.items()}

    if h5py.is_hdf5(path):
        return from_arrays(str(path), version_7_3, reading)
    arrays = _load(path)
    return from_arrays(str(path), lambda: nullcontext(arrays), reading)


def _load(path: Path) -> Arrays:
    from scipy.io import loadmat, whosmat

    try:
        check_unpacked_size(path, sum(8 * math.prod(shape) for _, shape, _ in whosmat(path)))
        return dict(_flattened(loadmat(path, simplify_cells=True)))
    except (DataError, MemoryError):
        raise
    except Exception as error:  # scipy raises whatever the damage happens to cause
        raise DataError(
            f"{path}: is cut short, or not a MATLAB file ({error}). Copy it again."
        ) from error


def _flattened(struct: dict[str, Any], above: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for key, value in struct.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{above}{key}/")
        elif not key.startswith("__") and not isinstance(value, list):
            yield above + key, np.atleast_1d(value)


def _as_in_matlab(array: Any) -> Any:
    if getattr(array, "attrs", {}).get("MATLAB_class") == b"char" and array.size < 100:
        return np.array("".join(map(chr, array[()].ravel())))
    return _Transposed(array) if len(array.shape) == 2 else array


class _Transposed:
    """MATLAB stores a matrix column by column, so HDF5 shows it turned."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape[::-1], array.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, columns = (*(index if isinstance(index, tuple) else [index]), *[slice(None)] * 2)[:2]
        return self._array[columns, rows].T
