"""Image data sets that load by name: digits, MNIST, Fashion-MNIST, CIFAR and miniImageNet.

- The digits are the 8×8 images of Alpaydin and Kaynak (1998), which scikit-learn ships.
- MNIST and Fashion-MNIST are idx files, gzipped or not.
- CIFAR is read in its binary edition. The Python edition is pickled, so it could run code.
- miniImageNet is `images/` with three lists for few-shot learning, which are joined here.
"""

import gzip
import math
import re
import struct
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from ..dataset import Dataset
from ..errors import DataError, check_unpacked_size
from ..labels import label_text
from ..storage import data_folder, download
from ..tables import read_lines
from . import Loader, Request
from .arrays import Labelled, from_arrays
from .folders import from_image_files, load_folder
from .layout import Layout
from .listing import Folder

MNIST_URLS = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
    ),
}
_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}
_IDX_FILES = {
    ("train", "images"): "train-images-idx3-ubyte.gz",
    ("train", "labels"): "train-labels-idx1-ubyte.gz",
    ("test", "images"): "t10k-images-idx3-ubyte.gz",
    ("test", "labels"): "t10k-labels-idx1-ubyte.gz",
}
_IDX_NAME = re.compile(r"(?!\.)(.*?)(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?", re.I)
CIFAR_URL = "https://www.cs.toronto.edu/~kriz/"
_MINIIMAGENET_LISTS = ("train.csv", "val.csv", "test.csv")


def image_set_in(folder: Path) -> Loader | None:
    """The loader for `folder`, if it has the layout of one of these sets."""
    if _find_idx(folder):
        return _load_idx
    if any(_find_cifar(folder, edition) for edition in _CIFAR_EDITIONS.values()):
        return _load_cifar_folder
    return _load_miniimagenet_lists if _holds_miniimagenet(folder) else None


def digit_images() -> Labelled:
    from sklearn import datasets

    digits = datasets.load_digits()
    return np.rint(digits.images * (255 / 16)).astype(np.uint8), digits.target


def _load_digits(request: Request) -> Dataset:
    return from_arrays(request, digit_images(), None)


def _load_mnist(request: Request) -> Dataset:
    folder, saved = data_folder() / request.name, data_folder() / _TORCHVISION[request.name] / "raw"
    if len(_find_idx(saved)) == len(_IDX_FILES):
        return _load_idx(saved, request)
    present = _find_idx(folder)
    for role, name in _IDX_FILES.items():
        if role not in present:
            download(MNIST_URLS[request.name] + name, folder / name, ", ".join(_IDX_FILES.values()))
    return _load_idx(folder, request)


def _load_idx(folder: Path, request: Request) -> Dataset:
    files = _find_idx(folder)

    def pair(split: str) -> Labelled:
        for role in ((split, "images"), (split, "labels")):
            if role not in files:
                raise DataError(f"{folder}: {_IDX_FILES[role]} is missing. Put it there.")
        return _read_idx(files[split, "images"]), _read_idx(files[split, "labels"])

    has_test = any(split == "test" for split, _ in files)
    return from_arrays(request, pair("train"), pair("test") if has_test else None)


def _find_idx(folder: Path) -> dict[tuple[str, str], Path]:
    found, sets = {}, set()
    for path in sorted(folder.glob("*-*")):
        if (match := _IDX_NAME.fullmatch(path.name)) and path.is_file():
            found["train" if match[2].lower() == "train" else "test", match[3].lower()] = path
            sets.add(match[1])
    if len(sets) > 1:
        raise DataError(
            f"{folder}: holds the idx files of several sets, which begin {sorted(sets)}. "
            "Put one set's files in a folder of their own."
        )
    return found


def _read_idx(path: Path) -> np.ndarray:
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


@dataclass(frozen=True)
class _CifarEdition:
    archive: str
    folder: str
    train: tuple[str, ...]
    test: str
    names: str
    label_bytes: int  # the last of these bytes is the fine label, which is the one used


_CIFAR_EDITIONS = {
    "cifar10": _CifarEdition(
        "cifar-10-binary.tar.gz",
        "cifar-10-batches-bin",
        tuple(f"data_batch_{i}.bin" for i in range(1, 6)),
        "test_batch.bin",
        "batches.meta.txt",
        1,
    ),
    "cifar100": _CifarEdition(
        "cifar-100-binary.tar.gz",
        "cifar-100-binary",
        ("train.bin",),
        "test.bin",
        "fine_label_names.txt",
        2,
    ),
}


def _load_cifar(request: Request) -> Dataset:
    folder, edition = data_folder() / request.name, _CIFAR_EDITIONS[request.name]
    if not _find_cifar(folder, edition):
        layout = f"{edition.archive} or its contents"
        download(CIFAR_URL + edition.archive, folder / edition.archive, layout)
    return _load_cifar_folder(folder, request)


def _load_cifar_folder(folder: Path, request: Request) -> Dataset:
    edition, place = next((e, p) for e in _CIFAR_EDITIONS.values() if (p := _find_cifar(folder, e)))
    wanted = {*edition.train, edition.test, edition.names}
    files = _read_cifar_files(place, wanted)
    if missing := sorted(wanted - set(files)):
        raise DataError(f"{place}: {missing[0]} is missing. Fetch {edition.archive} again.")
    names = np.array(files[edition.names].decode().split())

    def parse(*members: str) -> Labelled:
        data = np.frombuffer(b"".join(files[member] for member in members), np.uint8)
        try:
            records = data.reshape(-1, edition.label_bytes + 3 * 32 * 32)
            labels = names[records[:, edition.label_bytes - 1]]
        except (ValueError, IndexError) as error:
            raise DataError(f"{place}: cut short or damaged. Fetch it again.") from error
        return records[:, edition.label_bytes :].reshape(-1, 3, 32, 32), labels

    return from_arrays(request, parse(*edition.train), parse(edition.test))


def _find_cifar(folder: Path, edition: _CifarEdition) -> Path | None:
    for unpacked in (folder, folder / edition.folder):
        if (unpacked / edition.names).is_file():
            return unpacked
    return folder / edition.archive if (folder / edition.archive).is_file() else None


def _read_cifar_files(place: Path, wanted: set[str]) -> dict[str, bytes]:
    if place.is_dir():
        return {name: (place / name).read_bytes() for name in wanted if (place / name).is_file()}
    files = {}
    try:
        with tarfile.open(place) as archive:
            for member in archive:
                check_unpacked_size(place, member.size)
                name = PurePosixPath(member.name).name
                if name in wanted and (file := archive.extractfile(member)):
                    files[name] = file.read()
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise DataError(f"{place}: cut short or damaged. Delete it and fetch it again.") from error
    return files


def _holds_miniimagenet(folder: Path) -> bool:
    return (folder / "images").is_dir() and (folder / _MINIIMAGENET_LISTS[0]).is_file()


def _load_miniimagenet(request: Request) -> Dataset:
    folder = data_folder() / request.name
    if not folder.is_dir():
        raise DataError(
            f"{folder}: is missing, and ImageNet's terms allow no download. Put images/ with "
            f"{', '.join(_MINIIMAGENET_LISTS)} there, or a folder for each class."
        )
    if _holds_miniimagenet(folder):
        return _load_miniimagenet_lists(folder, request)
    return load_folder(Folder.read(folder), request)


def _load_miniimagenet_lists(folder: Path, request: Request) -> Dataset:
    files = []
    for listing in filter(Path.is_file, (folder / name for name in _MINIIMAGENET_LISTS)):
        for line in read_lines(listing, ","):
            if (row := line.fields) and len(row) != 2:
                raise DataError(f"{listing}: line {line.number} is not a file name and a label.")
            if row and row[0] != "filename":
                files.append((folder / "images" / Path(row[0]).name, label_text(row[1])))
    if not files:
        raise DataError(f"{folder / _MINIIMAGENET_LISTS[0]}: lists no images. Fetch it again.")
    return from_image_files(Layout(files, []), request)


IMAGE_SETS = {
    "digits": _load_digits,
    **dict.fromkeys(MNIST_URLS, _load_mnist),
    **dict.fromkeys(_CIFAR_EDITIONS, _load_cifar),
    "miniimagenet": _load_miniimagenet,
}
