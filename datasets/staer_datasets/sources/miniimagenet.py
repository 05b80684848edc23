"""miniImageNet as published: `images/`, and lists of file names with labels.

Its three lists divide the classes, for few-shot learning. Here they are one data set.
"""

import csv
from pathlib import Path

from ..dataset import Dataset
from ..errors import DataError
from ..labels import label_text
from ..locations import data_folder
from ..tables import text_lines
from . import folders
from .layout import Layout
from .listing import Folder
from .request import Request

_LISTS = ("train.csv", "val.csv", "test.csv")


def holds(folder: Path) -> bool:
    return (folder / "images").is_dir() and (folder / _LISTS[0]).is_file()


def load_named(request: Request) -> Dataset:
    folder = data_folder() / request.name
    if not folder.is_dir():
        raise DataError(
            f"{folder}: is missing, and ImageNet's terms allow no download. Put images/ with "
            f"{', '.join(_LISTS)} there, or a folder for each class."
        )
    return load(folder, request) if holds(folder) else folders.load(Folder.read(folder), request)


def load(folder: Path, request: Request) -> Dataset:
    files = []
    for listing in filter(Path.is_file, (folder / name for name in _LISTS)):
        for line, row in enumerate(csv.reader(text_lines(listing)), 1):
            if row and len(row) != 2:
                raise DataError(f"{listing}: line {line} is not a file name and a label.")
            if row and row[0] != "filename":
                files.append((folder / "images" / Path(row[0]).name, label_text(row[1])))
    if not files:
        raise DataError(f"{folder / _LISTS[0]}: lists no images. Fetch it again.")
    return folders.from_image_files(Layout(files, []), request)
