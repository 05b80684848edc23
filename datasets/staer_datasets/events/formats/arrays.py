"""Events in arrays (four vectors, named fields or an N×4 table), and numpy's .npy and .npz."""

import math
import re
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...errors import DataError, check_unpacked_size
from ...preprocessing import ReadOptions
from ...progress import first_few
from ...tables import size_in, units_in
from ..columns import Columns, Table, column_positions, split_time_in, table_to_recording
from ..recording import CHUNK, Recording

Arrays = Mapping[str, Any]  # each value has a shape and can be sliced, like an HDF5 dataset
_UNNAMED = "events"  # the key given to the single array of an .npy file
_MVSEC = re.compile(r"davis/(left|right)/events")
# numpy parses headers with `ast`, which is not thread-safe in Python 3.11 and 3.12.
_HEADER_LOCK = threading.Lock()
_UNIT = ("time_unit", "time_units", "t_unit", "t_units", "ts_unit", "timestamp_unit")
_SIZE = ("sensor_size", "geometry", "resolution", "sensor_resolution", "sensor_shape")
_COMMENTS = ("description", "comment", "format")


def load_npy(path: Path) -> np.ndarray:
    """Memory-map an .npy file, without reading its data."""
    try:
        with _HEADER_LOCK:
            return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise DataError(
            f"{path}: is cut short, or not an array of numbers ({error}). Save it again."
        ) from error


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array of an .npz, by its name in lower case. Pickled objects are never loaded."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        with _HEADER_LOCK, np.load(path, allow_pickle=False) as stored:
            return {name.lower(): np.asarray(stored[name]) for name in stored.files}
    except DataError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{path}: can't be read ({error}). Save it again with numpy.savez, from arrays of "
            "numbers or strings, not of objects."
        ) from error


def array_names(path: Path) -> set[str]:
    """The names of the arrays in an .npz, in lower case. Any other file has none."""
    if path.suffix.lower() != ".npz":
        return set()
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.lower().removesuffix(".npy") for name in archive.namelist()}
    except zipfile.BadZipFile:
        return set()


def read_npy(path: Path, options: ReadOptions) -> Recording:
    return events_from_array(str(path), Remapped(path), options)


def read_npz(path: Path, options: ReadOptions) -> Recording:
    arrays = read_arrays(path)
    return events_from_arrays(str(path), lambda: nullcontext(arrays), options)


def events_from_array(name: str, array: Any, options: ReadOptions) -> Recording:
    return events_from_arrays(name, lambda: nullcontext({_UNNAMED: array}), options)


def events_from_arrays(
    name: str, opened: Callable[[], AbstractContextManager[Arrays]], options: ReadOptions
) -> Recording:
    with opened() as arrays:
        keys = _choose(name, arrays, options)
        shapes, fields = [arrays[key].shape for key in keys], arrays[keys[0]].dtype.names
        for key, shape in zip(keys, shapes, strict=True):
            if not isinstance(arrays[key], Remapped):
                check_unpacked_size(Path(name), math.prod(shape) * arrays[key].dtype.itemsize)
        if len(set(map(math.prod, shapes))) > 1:
            raise DataError(f"{name}: t, x, y and p have different lengths. Save them again.")
        beside = {key: array for key, array in arrays.items() if key not in keys[1:]}
        attributes = _Attributes(name, beside, keys[0])
    are_apart = len(keys) > 1
    names = [PurePosixPath(key).name for key in keys] if are_apart else list(fields or ()) or None

    def read(order: list[int], unit: str | None) -> Iterator[Columns]:
        with opened() as arrays:
            for start in range(0, math.prod(shapes[0]) if are_apart else shapes[0][0], CHUNK):
                rows = slice(start, start + CHUNK)
                if are_apart:
                    yield tuple(_part_of_vector(arrays[keys[i]], rows) for i in order)
                else:
                    part = np.asarray(arrays[keys[0]][rows])
                    yield tuple(part[fields[i]] if fields else part[:, i] for i in order)

    table = Table(
        name=name,
        width=len(names) if names else shapes[0][1],
        read=read,
        names=names,
        units=attributes.units(),
        offset=attributes.offset(),
        writer_order="xytp" if _MVSEC.fullmatch(keys[0]) else None,
    )
    if are_apart:  # separate vectors are found by name, so `columns` does not apply
        options = options._replace(explicit=options.explicit.model_copy(update={"columns": None}))
    recording = table_to_recording(table, options)
    return replace(recording, size=_fitting(attributes.sizes(), recording))


def _part_of_vector(vector: Any, rows: slice) -> np.ndarray:
    return np.ravel(vector[:, rows] if vector.shape[1:] > (1,) else vector[rows])


def _fitting(sizes: list[tuple[int, int]], recording: Recording) -> tuple[int, int] | None:
    """Pick the first of the candidate sensor sizes that contains every event."""
    if len(sizes) < 2:
        return next(iter(sizes), None)
    for events in recording:
        sizes = [(w, h) for w, h in sizes if events.x.max() < w and events.y.max() < h]
        if len(sizes) < 2:
            break
    return next(iter(sizes), None)


def _choose(name: str, arrays: Arrays, options: ReadOptions) -> list[str]:
    """The keys to read: those of the vectors t, x, y and p, or that of a single table."""
    apart, tables = _candidates(arrays)
    likely = (
        apart or {key: keys for key, keys in tables.items() if "event" in key.lower()} or tables
    )
    wanted = options.explicit.array if set(arrays) != {_UNNAMED} else None
    if not wanted and len(likely) > 1:
        wanted = options.trained.array
    chosen = likely
    if wanted:
        every, steps = apart | tables, f"/{wanted.strip('/').lower()}/"
        chosen = {key: keys for key, keys in every.items() if f"/{key.lower()}/" == steps}
        chosen = chosen or {
            key: keys for key, keys in likely.items() if steps in f"/{key.lower()}/"
        }
    if len(chosen) == 1:
        return next(iter(chosen.values()))
    if likely:
        raise DataError(
            f"{name}: holds events in {', '.join(list(likely)[:12])}. Choose one with the setting "
            f"`array`, as in --set array={next(iter(likely))}."
        )
    shapes = (f"{key} {list(array.shape)}" for key, array in arrays.items())
    raise DataError(
        f"{name}: holds {first_few(shapes, 12) or 'no arrays'}, and no set of events. Save the "
        "events as arrays or fields named t, x, y and p, side by side, or as a table with a row "
        "for each."
    )


def _candidates(arrays: Arrays) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Find the groups of vectors t, x, y and p, and the tables. Each maps to the keys to read."""
    groups: dict[str, list[str]] = {}
    for key, array in arrays.items():
        if len(array.shape) == 1 or (len(array.shape) == 2 and 1 in array.shape):
            groups.setdefault(str(PurePosixPath(key).parent), []).append(key)
    apart = {}
    for group, keys in groups.items():
        names = [PurePosixPath(key).name for key in keys]
        roles = column_positions(names)
        whole = [roles[role] for role in "txyp"] if len(roles) == 4 else []
        if positions := dict.fromkeys([*whole, *split_time_in(names).values()]):
            apart[group] = [keys[position] for position in positions]
    tables = {
        key: [key]
        for key, array in arrays.items()
        if (len(array.shape) == 2 and 4 <= array.shape[1] <= 8)
        or (array.shape and len(array.dtype.names or ()) >= 4)
    }
    return apart, tables


class Remapped:
    """An .npy file that is mapped again for each slice, which frees the pages already read."""

    def __init__(self, path: Path) -> None:
        mapped = load_npy(path)
        self._path, self.shape, self.dtype = path, mapped.shape, mapped.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.array(load_npy(self._path)[rows])


class _Attributes:
    """The metadata that a file stores as attributes or small arrays beside its events.

    The values nearest to the array of times, at `key`, take priority. Attributes of other arrays
    are ignored.
    """

    def __init__(self, name: str, arrays: Mapping[str, Any], key: str) -> None:
        above = [PurePosixPath(key), *PurePosixPath(key).parents]
        small = [
            PurePosixPath(other)
            for other, array in arrays.items()
            if other != key and 0 < math.prod(array.shape) <= 3 and not array.dtype.names
        ]
        near = [place for parent in above for place in small if place.parent == parent]
        # A group such as meta/ may describe the events too, but a key such as imu/units does not.
        far = [p for p in small if str(p.parent) not in arrays and p.name.lower()[:4] != "unit"]
        self._name, self._values = name, dict[str, list[Any]]()
        for place in near + far:
            if str(place) in arrays and place.name.lower() not in self._values:
                values = np.ravel(arrays[str(place)][()]).tolist()
                texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values]
                self._values[place.name.lower()] = texts

    def _among(self, keys: tuple[str, ...]) -> list[list[Any]]:
        return [values for key, values in self._values.items() if key in keys]

    def units(self) -> set[str]:
        for text, *_ in self._among((*_UNIT, "units", "unit")):
            if units := units_in(f"unit: {text}"):
                return units
        return units_in("\n".join(str(text) for text, *_ in self._among(_COMMENTS)))

    def sizes(self) -> list[tuple[int, int]]:
        """The candidate sensor sizes. A `resolution` may be in either order, so it gives two."""
        apart = [self._among((side, f"sensor_{side}")) for side in ("width", "height")]
        if all(apart):
            return [(int(self._number(apart[0][0][0])), int(self._number(apart[1][0][0])))]
        for key in _SIZE:
            values = self._values.get(key, ())
            if len(values) == 1 and (size := size_in(f"sensor_size {values[0]}")):
                return [size]
            if len(values) > 1:
                size = int(self._number(values[0])), int(self._number(values[1]))
                return sorted({size, size[::-1]}, reverse=True) if key != _SIZE[0] else [size]
        return []

    def offset(self) -> float:
        """DSEC's `t_offset`, which is added to every time."""
        return self._number(self._values.get("t_offset", [0])[0])

    def _number(self, value: Any) -> float:
        try:
            if abs(number := float(value)) < 2**62:
                return number
        except (TypeError, ValueError):
            pass
        raise DataError(
            f"{self._name}: has {value!r} as its sensor's size or t_offset. Save it with a number."
        )
