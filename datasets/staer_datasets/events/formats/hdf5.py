"""Events in HDF5. Attributes are taken as small arrays, named after what they belong to."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError
from ..recording import Reading, Recording
from .arrays import Arrays, from_arrays

_PROPHESEE_CODEC = 36559


def read(path: Path, reading: Reading) -> Recording:
    return from_arrays(str(path), partial(opened, path), reading)


@contextmanager
def opened(path: Path) -> Iterator[Arrays]:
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
