"""A file of event counts `[F, 2, H, W]` for each sample, as SpikingJelly caches a data set."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..dataset import Dataset, Split
from ..errors import DataError
from ..events.formats.arrays import load_npy
from ..notes import few_warnings
from ..progress import track
from .arrays import clipped_share, frames_preparation, frames_used, prepare_frames
from .layout import Layout
from .npz import array_names, read_arrays
from .request import Request


def holds_frames(path: Path) -> bool:
    if path.suffix.lower() == ".npy":
        return path.stat().st_size > 0 and load_npy(path).ndim == 4
    names = array_names(path)
    return "frames" in names and not names & {"t", "events"}  # a DAVIS records both


def read_frames(path: Path) -> np.ndarray:
    if not holds_frames(path):
        raise DataError(f"{path}: holds no frames, as the files beside it do. Keep to one kind.")
    frames = load_npy(path) if path.suffix.lower() == ".npy" else read_arrays(path)["frames"]
    if frames.ndim != 4 or not frames.size:
        raise DataError(f"{path}: its frames have shape {frames.shape}. Save them as [F, 2, H, W].")
    return frames


def load(layout: Layout, request: Request) -> Dataset:
    files = [*layout.train, *layout.test]
    named = ((str(path), read_frames(path)) for path, _ in files)
    return from_each(request, named, [label for _, label in files], len(layout.train))


def from_each(
    request: Request, named: Iterable[tuple[str, np.ndarray]], labels: list[str], trained: int
) -> Dataset:
    """One at a time, since their lengths may differ. The first `trained` are for training."""
    lengths, counted = set(), 0.0
    with few_warnings():
        for row, (name, frames) in enumerate(track(named, "Reading frames", len(labels))):
            if not row:
                preparation = frames_preparation(request, frames.shape)
                samples = np.empty((len(labels), *preparation.sample_shape), np.uint8)
            samples[row] = prepare_frames(name, frames[None], preparation)[0]
            lengths.add(len(frames))
            counted += frames_used(frames[None], preparation).sum(dtype=np.float64)
    if len(lengths) > 1 and not request.preparation:
        preparation = preparation.model_copy(update={"source_bins": None})
    every = Split.of(samples, labels)
    clipped = clipped_share(counted, samples.sum(dtype=np.float64))
    train, test = every.select(slice(trained)), every.select(slice(trained, None))
    return Dataset(request.name, preparation, train, test, clipped=clipped)
