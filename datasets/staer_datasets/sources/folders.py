"""Folders of samples, one folder a class."""

from pathlib import Path

import numpy as np

from .. import images
from ..dataset import Dataset, Split
from ..preparation import ImageInput
from ..progress import track
from .layout import LabelledFiles, list_splits
from .request import Request


def load(root: Path, request: Request) -> Dataset:
    train, test = list_splits(root, images.SUFFIXES)
    preparation = request.fixed_preparation(ImageInput) or images.survey(
        [path for path, _ in train or test], request.settings
    )
    return Dataset(request.name, preparation, _read(train, preparation), _read(test, preparation))


def _read(files: LabelledFiles, preparation: ImageInput) -> Split:
    samples = np.empty((len(files), *preparation.sample_shape), np.uint8)
    for row, (path, _) in enumerate(track(files, "Reading images", len(files))):
        samples[row] = images.read_image(path, preparation)
    return Split.of(samples, (label for _, label in files))
