"""Events in numpy's files and in HDF5: as four arrays, as named fields, or as an N×4 table."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...errors import DataError
from ...limits import check_unpacked_size
from ...settings import ReadingSettings
from ...sources.npz import HEADER_LOCK, read_arrays
from ..recording import CHUNK, MICROSECONDS, Recording
from .columns import Columns, column_order, from_columns, roles_of, unit_in

Arrays = Mapping[str, Any]  # anything with a shape that can be sliced


def load_npy(path: Path) -> np.ndarray:
    """Mapped, not read."""
    try:
        with HEADER_LOCK:
            return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise DataError(
            f"{path}: is cut short, or not an array of numbers ({error}). Save it again."
        ) from error


def read_npy(path: Path, settings: ReadingSettings) -> Recording:
    load_npy(path)
    return from_arrays(str(path), lambda: nullcontext({"events": _Remapped(path)}), settings)


def read_npz(path: Path, settings: ReadingSettings) -> Recording:
    arrays = read_arrays(path)
    return from_arrays(str(path), lambda: nullcontext(arrays), settings)


def read_hdf5(path: Path, settings: ReadingSettings) -> Recording:
    import h5py

    @contextmanager
    def opened() -> Iterator[Arrays]:
        found: dict[str, Any] = {}

        def gather(key: str, item: Any) -> None:  # h5py doesn't visit links to other files
            found.update({f"{key}/{name}": np.asarray(v) for name, v in item.attrs.items()})
            if isinstance(item, h5py.Dataset) and item.shape is not None:
                if item.external or item.is_virtual:
                    raise DataError(f"{path}: {key} lies in another file. Save it in this one.")
                check_unpacked_size(path, item.nbytes)
                found[key] = item

        try:
            with h5py.File(path, "r") as file:
                gather("", file)
                file.visititems(gather)
                yield found
        except OSError as error:
            raise DataError(
                f"{path}: can't be read as HDF5 ({error}). Copy it again, or save it with gzip "
                "or no compression."
            ) from error

    return from_arrays(str(path), opened, settings)


def from_arrays(
    name: str, opened: Callable[[], AbstractContextManager[Arrays]], settings: ReadingSettings
) -> Recording:
    with opened() as arrays:
        keys, fields = _locate(name, arrays)
        table = arrays[keys[0]]
        if len(keys) == 4:
            time_name = PurePosixPath(keys[0]).name
            if len({arrays[key].shape[0] for key in keys}) > 1:
                raise DataError(f"{name}: t, x, y and p have different lengths. Save them again.")
        else:
            order = column_order(name, fields, len(fields) if fields else table.shape[1], settings)
            time_name = fields[order[0]] if fields else ""
        length = table.shape[0]
        details = {
            PurePosixPath(key).name.lower(): np.ravel(array[()]).tolist()
            for key, array in arrays.items()
            if 0 < np.prod(array.shape) <= 3 and key not in keys
        }

    def read() -> Iterator[Columns]:
        with opened() as arrays:
            for start in range(0, length, CHUNK):
                parts = [np.asarray(arrays[key][start : start + CHUNK]) for key in keys]
                if len(parts) == 4:
                    yield tuple(part.reshape(len(part)) for part in parts)
                else:
                    yield tuple(parts[0][fields[i]] if fields else parts[0][:, i] for i in order)

    unit, size, offset = _stated(name, details)
    named, unit = len(keys) == 4 or bool(fields), unit or unit_in(time_name)
    return from_columns(name, read, settings, named=named, unit=unit, size=size, offset_us=offset)


def _locate(name: str, arrays: Arrays) -> tuple[list[str], list[str] | None]:
    """The four arrays of t, x, y and p; or else the one table, and its fields if it has any."""
    groups: dict[PurePosixPath, list[str]] = {}
    for key, array in arrays.items():
        if array.shape and array.shape[1:] in ((), (1,)):
            groups.setdefault(PurePosixPath(key).parent, []).append(key)
    found: list[tuple[list[str], list[str] | None]] = []
    for keys in groups.values():
        if len(roles := roles_of(PurePosixPath(key).name for key in keys)) == 4:
            found.append(([keys[roles[role]] for role in "txyp"], None))
    tables = [
        ([key], list(array.dtype.names) if array.dtype.names else None)
        for key, array in arrays.items()
        if (len(array.shape) == 2 and 4 <= array.shape[1] <= 8) or len(array.dtype.names or ()) >= 4
    ]
    found = found or [t for t in tables if "event" in t[0][0].lower()] or tables
    if len(found) != 1:
        held = {key: tuple(array.shape) for key, array in list(arrays.items())[:12]}
        raise DataError(
            f"{name}: holds {held}. A recording has one set of events: arrays or fields named "
            "t, x, y and p, or a table with a row for each event."
        )
    return found[0]


def _stated(name: str, details: dict[str, list[Any]]) -> tuple[str | None, Any, int]:
    """The unit of time, the sensor's size and the clock's start, where the file has them."""
    word = next((details[k][0] for k in ("time_unit", "units", "unit") if k in details), "")
    unit = unit_in(f"in {word.decode('latin-1') if isinstance(word, bytes) else word}")
    sides = details.get("sensor_size") or [*details.get("width", ()), *details.get("height", ())]
    try:
        size = (int(sides[0]), int(sides[1])) if len(sides) > 1 else None
        return unit, size, round(details.get("t_offset", [0])[0] * MICROSECONDS[unit or "us"])
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{name}: its sensor size or t_offset is not a number.") from error


class _Remapped:
    """An .npy file mapped anew for each slice, so that the pages already read are let go."""

    def __init__(self, path: Path) -> None:
        mapped = load_npy(path)
        self._path, self.shape, self.dtype = path, mapped.shape, mapped.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.array(load_npy(self._path)[rows])
