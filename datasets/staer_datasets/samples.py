"""One file to the samples that a trained model takes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .errors import DataError
from .events.binning import bin_events
from .events.choosing import check_not_empty, check_sensor
from .events.formats import SUFFIXES, open_recording
from .events.formats.arrays import load_npy
from .events.recording import summarise
from .events.spans import whole
from .images import read_image
from .preparation import EventInput, ImageInput, Preparation
from .progress import log
from .settings import DataSettings, ReadingSettings
from .sources.arrays import from_arrays
from .sources.request import Request


@dataclass(frozen=True)
class Samples:
    frames: np.ndarray  # uint8 [N, F, C, H, W]
    windows: list[tuple[int, int]] | None = None  # each one's start and end, in µs


def read_samples(
    path: Path, preparation: Preparation, reading: ReadingSettings | None = None
) -> Samples:
    """Prepared exactly as the training data was."""
    if not path.is_file():
        raise DataError(f"{path}: no such file.")
    if path.suffix.lower() == ".npy" and _is_a_sample(array := load_npy(path), preparation):
        request = Request(str(path), DataSettings(), 0, preparation)
        return Samples(from_arrays(request, (array[None], np.zeros(1)), None).train.read())
    if isinstance(preparation, EventInput):
        return _from_recording(path, preparation, reading or ReadingSettings())
    if path.suffix.lower() in SUFFIXES:
        raise DataError(f"{path}: is not an image, and this model was trained on images.")
    return Samples(read_image(path, preparation)[None])


def _is_a_sample(array: np.ndarray, preparation: Preparation) -> bool:
    return array.ndim in ((2, 3) if isinstance(preparation, ImageInput) else (4,))


def _from_recording(path: Path, preparation: EventInput, reading: ReadingSettings) -> Samples:
    recording = open_recording(path, preparation.reading.overridden_by(reading))
    summary = summarise(recording)
    check_not_empty(str(path), summary)
    check_sensor(str(path), summary, preparation)
    for note in summary.notes:
        log.warning(f"{path}: {note}.")
    frames = bin_events(
        str(path), recording, [whole(summary)], preparation, keep_last=False
    ).samples
    if preparation.window_us is None:
        return Samples(frames)
    starts = [summary.t_first_us + i * preparation.stride_us for i in range(len(frames))]
    return Samples(frames, [(start, start + preparation.window_us) for start in starts])
