"""Data sets from folders of images, recordings or frames.

A file of frames holds one sample's event counts, `[F, 2, H, W]`, as SpikingJelly caches them.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..dataset import Dataset, Split
from ..errors import DataError
from ..events.formats import RECORDING_SUFFIXES
from ..events.formats.arrays import array_names, load_npy, read_arrays
from ..images.files import IMAGE_SUFFIXES, preprocessing_for_files, read_image
from ..preprocessing import ImageInput
from ..progress import limited_warnings, track
from . import Request
from .arrays import from_frame_sequences
from .layout import Layout, find_layout
from .listing import TEXT_SUFFIXES, Folder, LabelledFiles
from .recordings import Entry, from_recordings


def load_folder(root: Folder, request: Request) -> Dataset:
    are_recordings = _holds_recordings(root)
    layout = find_layout(root, RECORDING_SUFFIXES if are_recordings else IMAGE_SUFFIXES)
    first, _ = (layout.train or layout.test)[0]
    if not are_recordings:
        dataset = from_image_files(layout, request)
    elif holds_frames(first):
        dataset = _from_frame_files(layout, request)
    else:
        train, test = ([Entry.of_file(*f) for f in files] for files in (layout.train, layout.test))
        dataset = from_recordings(request, train, test)
    return replace(dataset, scored_on=layout.scored_on)


def from_image_files(layout: Layout, request: Request) -> Dataset:
    preprocessing = request.fixed_preprocessing(ImageInput) or preprocessing_for_files(
        [path for path, _ in layout.train or layout.test], request.for_images
    )
    with limited_warnings():
        train, test = (_read_images(files, preprocessing) for files in (layout.train, layout.test))
    return Dataset(request.name, preprocessing, train, test)


def _holds_recordings(root: Folder) -> bool:
    """Decide by counting files, since images may come with tables and recordings with previews."""
    suffixes = [path.suffix.lower() for path in root.files]
    pictures = sum(suffix in IMAGE_SUFFIXES for suffix in suffixes)
    texts = sum(suffix in (*TEXT_SUFFIXES, ".mat") for suffix in suffixes)
    binary = sum(suffix in RECORDING_SUFFIXES for suffix in suffixes) - texts
    return binary >= max(pictures, 1) or texts > 2 * pictures


def _read_images(files: LabelledFiles, preprocessing: ImageInput) -> Split:
    samples = np.empty((len(files), *preprocessing.sample_shape), np.uint8)
    for row, (path, _) in enumerate(track(files, "Reading images", len(files))):
        samples[row] = read_image(path, preprocessing)
    return Split.of(samples, (label for _, label in files))


def holds_frames(path: Path) -> bool:
    if path.suffix.lower() == ".npy":
        return path.stat().st_size > 0 and load_npy(path).ndim == 4
    names = array_names(path)
    # A DAVIS recording has frames as well as events.
    return "frames" in names and not names & {"t", "events"}


def read_frames(path: Path) -> np.ndarray:
    if not holds_frames(path):
        raise DataError(f"{path}: holds no frames, as the files beside it do. Keep to one kind.")
    frames = load_npy(path) if path.suffix.lower() == ".npy" else read_arrays(path)["frames"]
    if frames.ndim != 4 or not frames.size:
        raise DataError(f"{path}: its frames have shape {frames.shape}. Save them as [F, 2, H, W].")
    return frames


def _from_frame_files(layout: Layout, request: Request) -> Dataset:
    files = [*layout.train, *layout.test]
    named = ((str(path), read_frames(path)) for path, _ in files)
    return from_frame_sequences(request, named, [label for _, label in files], len(layout.train))
