"""Events in HDF5 and in MATLAB's `.mat`, whose version 7.3 is HDF5.

Each file is presented as a mapping from paths to arrays. An HDF5 attribute becomes a small array
under the path of its owner.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError, check_unpacked_size
from ...preprocessing import ReadOptions
from ..recording import Recording
from .arrays import Arrays, events_from_arrays

_PROPHESEE_CODEC = 36559


def read_hdf5(path: Path, options: ReadOptions) -> Recording:
    return events_from_arrays(str(path), partial(open_hdf5, path), options)


@contextmanager
def open_hdf5(path: Path) -> Iterator[Arrays]:
    import h5py
    import hdf5plugin  # noqa: F401  # importing it gives h5py Blosc, Zstandard, LZ4 and others

    found: dict[str, Any] = {}
    lacking: list[int] = []

    def gather(key: str, item: Any) -> None:  # h5py doesn't visit links to other files
        found.update({f"{key}/{name}".lstrip("/"): np.asarray(v) for name, v in item.attrs.items()})
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            if item.external or item.is_virtual:
                raise DataError(f"{path}: {key} lies in another file. Save it in this one.")
            stored = item.id.get_create_plist()
            filters = (stored.get_filter(i)[0] for i in range(stored.get_nfilters()))
            lacking.extend(code for code in filters if not h5py.h5z.filter_avail(code))
            found[key] = item

    try:
        with h5py.File(path, "r") as file:
            gather("", file)
            file.visititems(gather)
            yield found
    except OSError as error:
        if _PROPHESEE_CODEC in lacking:
            raise DataError(
                f"{path}: is compressed with Prophesee's ECF, which is not installed. Convert it "
                "with OpenEB's metavision_file_to_dat, or give the .raw file."
            ) from error
        remedy = f"Save it with gzip, not filter {lacking[0]}" if lacking else "Copy it again"
        raise DataError(f"{path}: can't be read as HDF5 ({error}). {remedy}.") from error


def read_mat(path: Path, options: ReadOptions) -> Recording:
    import h5py

    @contextmanager
    def version_7_3() -> Iterator[Arrays]:
        with open_hdf5(path) as arrays:
            yield {key: _as_in_matlab(array) for key, array in arrays.items()}

    if h5py.is_hdf5(path):
        return events_from_arrays(str(path), version_7_3, options)
    arrays = _load_old_mat(path)
    return events_from_arrays(str(path), lambda: nullcontext(arrays), options)


def _load_old_mat(path: Path) -> Arrays:
    from scipy.io import loadmat, whosmat

    try:
        check_unpacked_size(path, sum(8 * math.prod(shape) for _, shape, _ in whosmat(path)))
        return dict(_flattened(path, loadmat(path, simplify_cells=True), ""))
    except (DataError, MemoryError):
        raise
    except Exception as error:  # scipy raises many kinds of exception on a damaged file
        raise DataError(
            f"{path}: is cut short, or not a MATLAB file ({error}). Copy it again."
        ) from error


def _flattened(path: Path, value: Any, key: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each array with its path through structs and cells, which MATLAB numbers from 1."""
    from scipy.io.matlab import MatlabOpaque, mat_struct

    if isinstance(value, MatlabOpaque):
        raise DataError(
            f"{path}: holds a MATLAB object, such as a table, which only MATLAB can read. Save "
            "its columns as plain arrays named t, x, y and p."
        )
    if isinstance(value, mat_struct):
        value = {name: getattr(value, name) for name in value._fieldnames}
    elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        items = list(value)
        value = _columns(items) or {str(i): item for i, item in enumerate(items, 1)}
    if not isinstance(value, dict):
        yield key, np.atleast_1d(value)
        return
    for name, inner in value.items():
        if not name.startswith("__"):
            yield from _flattened(path, inner, f"{key}/{name}".lstrip("/"))


def _columns(items: list[Any]) -> dict[str, np.ndarray]:
    """Turn an array with one struct for each event, as in `events(i).x`, into columns."""
    are_alike = all(isinstance(item, dict) and item.keys() == items[0].keys() for item in items)
    if not items or not are_alike or not all(np.isscalar(v) for i in items for v in i.values()):
        return {}
    return {name: np.array([item[name] for item in items]) for name in items[0]}


def _as_in_matlab(array: Any) -> Any:
    if getattr(array, "attrs", {}).get("MATLAB_class") == b"char" and array.size < 100:
        return np.array("".join(map(chr, array[()].ravel())))
    return _Transposed(array) if len(array.shape) == 2 else array


class _Transposed:
    """A transposed view of an HDF5 matrix, because MATLAB stores matrices column by column."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape[::-1], array.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, columns = (*(index if isinstance(index, tuple) else [index]), *[slice(None)] * 2)[:2]
        return self._array[columns, rows].T
