"""Opening a recording. The suffix picks the reader, and for `.bin` and `.raw` the content does."""

from dataclasses import replace
from pathlib import Path

from ...errors import DataError, conversion_advice
from ...preprocessing import ReadOptions
from ...settings import ReadingSettings
from ..recording import Recording
from .aedat import read_aedat
from .arrays import read_npy, read_npz
from .binary import read_es, read_header
from .hdf5 import read_hdf5, read_mat
from .nmnist import is_nmnist, read_nmnist
from .prophesee import declared_encoding, detect_encoding, read_dat, read_evt
from .text import read_text

_HEAD_BYTES = 1 << 16


def open_recording(
    path: Path, settings: ReadingSettings, trained: ReadingSettings | None = None
) -> Recording:
    """`settings` override the file. `trained`, from a model, fill in what the file leaves open."""
    if path.suffix.lower() not in _READERS:
        remedy = conversion_advice([path]) or f" They end in {', '.join(_READERS)}."
        raise DataError(f"{path}: is not a recording that can be read.{remedy}")
    if not path.stat().st_size:
        raise DataError(f"{path}: is empty, with no events. Replace it or remove it.")
    return _READERS[path.suffix.lower()](path, ReadOptions(settings, trained or ReadingSettings()))


def _read_raw(path: Path, options: ReadOptions) -> Recording:
    header, start = read_header(path, b"%")
    is_bin, notes = path.suffix.lower() == ".bin", []
    # In N-MNIST, the bytes "%\n" are an event at x = 37, y = 10, and not a header.
    if is_bin and not header.startswith("% "):
        header, start = "", 0
    encoding = options.explicit.encoding or declared_encoding(path, header)
    if not encoding:
        with path.open("rb") as file:
            head = file.read(start + _HEAD_BYTES)
        if is_bin and is_nmnist(head):
            return read_nmnist(path)
        encoding = detect_encoding(head[start:]) or options.trained.encoding
        notes.append(f"no header names the encoding, so `encoding` is taken as {encoding}")
    if not encoding:
        raise DataError(
            f"{path}: no header names its encoding, and its first bytes fit none that we read. If "
            "it is one of them all the same, set `encoding` to nmnist, evt2, evt21 or evt3. "
            "Otherwise convert it to a CSV file of t, x, y and p."
        )
    if encoding == "nmnist":
        return replace(read_nmnist(path), notes=notes)
    return replace(read_evt(path, encoding, header, start), notes=notes)


_READERS = {
    ".bin": _read_raw,
    ".dat": read_dat,
    ".raw": _read_raw,
    ".es": read_es,
    **dict.fromkeys((".aedat", ".aedat2", ".aedat3", ".aedat4"), read_aedat),
    ".npy": read_npy,
    ".npz": read_npz,
    **dict.fromkeys((".h5", ".hdf5"), read_hdf5),
    ".mat": read_mat,
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_text),
}
RECORDING_SUFFIXES = frozenset(_READERS)
