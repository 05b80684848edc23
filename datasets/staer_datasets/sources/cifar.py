"""CIFAR-10 and CIFAR-100 in their binary edition. The Python edition is pickled: it is not read."""

import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from ..dataset import Dataset
from ..errors import DataError
from ..limits import check_unpacked_size
from ..locations import data_folder
from .arrays import Labelled, from_arrays
from .download import download
from .request import Request

URL = "https://www.cs.toronto.edu/~kriz/"


@dataclass(frozen=True)
class Edition:
    archive: str
    folder: str
    train: tuple[str, ...]
    test: str
    names: str
    label_bytes: int  # the last is the fine label


EDITIONS = {
    "cifar10": Edition(
        "cifar-10-binary.tar.gz",
        "cifar-10-batches-bin",
        tuple(f"data_batch_{i}.bin" for i in range(1, 6)),
        "test_batch.bin",
        "batches.meta.txt",
        1,
    ),
    "cifar100": Edition(
        "cifar-100-binary.tar.gz",
        "cifar-100-binary",
        ("train.bin",),
        "test.bin",
        "fine_label_names.txt",
        2,
    ),
}


def holds(folder: Path) -> bool:
    return any(_locate(folder, edition) for edition in EDITIONS.values())


def load_named(request: Request) -> Dataset:
    folder, edition = data_folder() / request.name, EDITIONS[request.name]
    if not _locate(folder, edition):
        layout = f"{edition.archive} or its contents"
        download(URL + edition.archive, folder / edition.archive, layout)
    return load(folder, request)


def load(folder: Path, request: Request) -> Dataset:
    edition, place = next((e, p) for e in EDITIONS.values() if (p := _locate(folder, e)))
    wanted = {*edition.train, edition.test, edition.names}
    files = _read_files(place, wanted)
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


def _locate(folder: Path, edition: Edition) -> Path | None:
    for unpacked in (folder, folder / edition.folder):
        if (unpacked / edition.names).is_file():
            return unpacked
    return folder / edition.archive if (folder / edition.archive).is_file() else None


def _read_files(place: Path, wanted: set[str]) -> dict[str, bytes]:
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
