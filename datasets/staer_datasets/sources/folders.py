"""Folders of images, recordings or frames."""

from dataclasses import replace

import numpy as np

from .. import images
from ..dataset import Dataset, Split
from ..events import formats
from ..notes import few_warnings
from ..preparation import ImageInput
from ..progress import track
from . import frame_files
from .entries import FileEntry
from .file_lists import LabelledFiles
from .layout import Layout, find_layout
from .listing import TEXT_SUFFIXES, Folder
from .recordings import from_recordings
from .request import Request


def load(root: Folder, request: Request) -> Dataset:
    are_recordings = _holds_recordings(root)
    layout = find_layout(root, formats.SUFFIXES if are_recordings else images.SUFFIXES)
    first, _ = (layout.train or layout.test)[0]
    if not are_recordings:
        dataset = from_image_files(layout, request)
    elif frame_files.holds_frames(first):
        dataset = frame_files.load(layout, request)
    else:
        train, test = ([FileEntry(*file) for file in part] for part in (layout.train, layout.test))
        dataset = from_recordings(request, train, test)
    return replace(dataset, scored_on=layout.scored_on)


def from_image_files(layout: Layout, request: Request) -> Dataset:
    preparation = request.fixed_preparation(ImageInput) or images.survey(
        [path for path, _ in layout.train or layout.test], request.for_images
    )
    with few_warnings():
        train, test = _read(layout.train, preparation), _read(layout.test, preparation)
    return Dataset(request.name, preparation, train, test)


def _holds_recordings(root: Folder) -> bool:
    """Images often have notes and tables beside them, and recordings previews."""
    suffixes = [path.suffix.lower() for path in root.files]
    pictures = sum(suffix in images.SUFFIXES for suffix in suffixes)
    texts = sum(suffix in (*TEXT_SUFFIXES, ".mat") for suffix in suffixes)
    binary = sum(suffix in formats.SUFFIXES for suffix in suffixes) - texts
    return binary >= max(pictures, 1) or texts > 2 * pictures


def _read(files: LabelledFiles, preparation: ImageInput) -> Split:
    samples = np.empty((len(files), *preparation.sample_shape), np.uint8)
    for row, (path, _) in enumerate(track(files, "Reading images", len(files))):
        samples[row] = images.read_image(path, preparation)
    return Split.of(samples, (label for _, label in files))
