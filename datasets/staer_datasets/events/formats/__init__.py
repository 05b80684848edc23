"""One file per family of formats."""

from pathlib import Path

from ...errors import DataError
from ...settings import ReadingSettings
from ..recording import Recording
from . import aedat, arrays, bin, dat, decoded, text

_READERS = {
    ".bin": bin.read,
    ".dat": dat.read,
    ".raw": decoded.read_raw,
    ".es": decoded.read_es,
    **dict.fromkeys((".aedat", ".aedat2", ".aedat3", ".aedat4"), aedat.read),
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    **dict.fromkeys((".h5", ".hdf5"), arrays.read_hdf5),
    **dict.fromkeys((".csv", ".tsv", ".txt"), text.read),
}
SUFFIXES = frozenset(_READERS)


def open_recording(path: Path, settings: ReadingSettings) -> Recording:
    if path.suffix.lower() not in _READERS:
        raise DataError(f"{path}: is not a recording. They end in {', '.join(_READERS)}.")
    if not path.stat().st_size:
        raise DataError(f"{path}: is empty, with no events. Replace it or remove it.")
    return _READERS[path.suffix.lower()](path, settings)
