"""Folders of images or recordings, one folder a class."""

from pathlib import Path

import numpy as np

from .. import images
from ..dataset import Dataset, Split
from ..events import formats
from ..preparation import ImageInput
from ..progress import track
from .layout import LabelledFiles, files_under, list_splits
from .recordings import FileEntry, from_recordings
from .request import Request


def load(root: Path, request: Request) -> Dataset:
    if _holds_recordings(root):
        splits = list_splits(root, formats.SUFFIXES)
        train, test = ([FileEntry(*file) for file in split] for split in splits)
        return from_recordings(request, train, test)
    return from_image_files(*list_splits(root, images.SUFFIXES), request)


def from_image_files(train: LabelledFiles, test: LabelledFiles, request: Request) -> Dataset:
    preparation = request.fixed_preparation(ImageInput) or images.survey(
        [path for path, _ in train or test], request.settings
    )
    return Dataset(request.name, preparation, _read(train, preparation), _read(test, preparation))


def _holds_recordings(root: Path) -> bool:
    """Images often have notes beside them, and recordings previews."""
    suffixes = [path.suffix.lower() for path in files_under(root)]
    pictures = sum(suffix in images.SUFFIXES for suffix in suffixes)
    texts = sum(suffix in (".txt", ".csv", ".tsv") for suffix in suffixes)
    binary = sum(suffix in formats.SUFFIXES for suffix in suffixes) - texts
    return binary >= max(pictures, 1) or texts > 2 * pictures


def _read(files: LabelledFiles, preparation: ImageInput) -> Split:
    samples = np.empty((len(files), *preparation.sample_shape), np.uint8)
    for row, (path, _) in enumerate(track(files, "Reading images", len(files))):
        samples[row] = images.read_image(path, preparation)
    return Split.of(samples, (label for _, label in files))
