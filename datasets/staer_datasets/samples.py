"""One file to the samples that a trained model takes."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .errors import DataError, why_unread
from .events.binning import (
    bin_events,
    binning_doubts,
    check_sensor,
    check_takes_events,
    stepping_doubts,
    whole,
)
from .events.formats import RECORDING_SUFFIXES, open_recording
from .events.formats.arrays import load_npy
from .events.recording import Recording, summarise
from .images.files import IMAGE_SUFFIXES, read_image
from .preprocessing import EventInput, ImageInput, Preparation, ReadOptions
from .progress import few_warnings, log, track, warn_by_name
from .settings import DataSettings, ReadingSettings
from .sources import Request
from .sources.arrays import from_arrays
from .sources.folders import holds_frames, read_frames
from .sources.listing import Folder
from .sources.objects import as_array
from .sources.recordings import ArrayEntry

_GROUP_BYTES = 32 << 20


@dataclass(frozen=True)
class Samples:
    frames: np.ndarray  # uint8 [N, F, C, H, W]
    windows: list[tuple[int, int]] | None = None  # each one's start and end, in µs
    notes: list[str] = field(default_factory=list)  # what was assumed, and what looks wrong


def read_samples(
    path: Path, preparation: Preparation, reading: ReadingSettings | None = None
) -> Samples:
    """Prepared exactly as the training data was."""
    return read_each([path], preparation, reading)[0]


def read_each(
    paths: Iterable[Path], preparation: Preparation, reading: ReadingSettings | None = None
) -> list[Samples]:
    """As `read_samples`, but files that have the same note share one warning."""
    found = [
        (str(path), _read_file(path, preparation, reading or ReadingSettings())) for path in paths
    ]
    warn_by_name((name, samples.notes) for name, samples in found)
    return [samples for _, samples in found]


def _read_file(path: Path, preparation: Preparation, reading: ReadingSettings) -> Samples:
    if not path.is_file():
        raise DataError(f"{path}: no such file.")
    if path.suffix.lower() == ".npy" and _is_a_sample(array := load_npy(path), preparation):
        return from_stack(str(path), array[None], preparation)[0]
    if isinstance(preparation, EventInput):
        return from_recording(open_recording(path, reading, preparation.reading), preparation)
    if path.suffix.lower() in RECORDING_SUFFIXES:
        raise DataError(f"{path}: is not an image, and this model was trained on images.")
    return Samples(read_image(path, preparation)[None])


def _is_a_sample(array: np.ndarray, preparation: Preparation) -> bool:
    if isinstance(preparation, ImageInput):
        return array.ndim in (2, 3)
    return array.ndim == 4 or is_a_sequence(array.shape, preparation)


def is_a_sequence(shape: tuple[int, ...], preparation: Preparation) -> bool:
    """Such as `[T, features]`, for a model that takes one frame a step."""
    return Request("", DataSettings(), 0, preparation).are_steps(shape)


def from_stack(name: str, stack: np.ndarray, preparation: Preparation) -> list[Samples]:
    """Each image, or each sample's frames, along the first axis."""
    request = Request(name, DataSettings(), 0, preparation)
    prepared = from_arrays(request, (stack, np.zeros(len(stack))), None).train.read()
    return [Samples(frames[None]) for frames in prepared]


def from_recording(recording: Recording, preparation: EventInput) -> Samples:
    check_takes_events(recording.name, preparation)
    name, summary = recording.name, summarise(recording.on_sensor(preparation.set_sensor))
    if not summary.events:  # one blank sample, which gets no class
        return Samples(np.zeros((1, *preparation.sample_shape), np.uint8), notes=["has no events"])
    check_sensor(name, summary, preparation)
    span = whole(summary)
    binned = bin_events(name, recording, [span], preparation, keep_last=False)
    length = span.length
    notes = summary.notes + binning_doubts(summary.events, binned.counted, length, preparation)
    if preparation.kind == "steps":
        notes += stepping_doubts(binned.is_clipped, length, preparation)
    if preparation.window_us is None:
        return Samples(binned.samples, notes=notes)
    starts = [span.start + i * preparation.stride_us for i in range(len(binned.samples))]
    return Samples(binned.samples, [(at, at + preparation.window_us) for at in starts], notes)


def read_in_groups(
    given: Any, preparation: Preparation, reading: ReadingSettings
) -> Iterator[list[tuple[str, Samples]]]:
    """Each input's name and samples, in the order given. Arrays are named by their position.

    Samples of hundreds of steps are large, so those come a few at a time.
    """
    inputs = list(_one_by_one(given, preparation))
    names = [str(one) if isinstance(one, Path) else f"array {i}" for i, one in enumerate(inputs)]
    size = _GROUP_BYTES // math.prod(preparation.sample_shape)
    size = max(1, size if preparation.kind == "steps" else len(inputs))
    for start in range(0, len(inputs), size):
        part = slice(start, start + size)
        yield _read_group(inputs[part], names[part], preparation, reading)


def _read_group(
    inputs: list[Path | np.ndarray],
    names: list[str],
    preparation: Preparation,
    reading: ReadingSettings,
) -> list[tuple[str, Samples]]:
    found: dict[int, Samples] = {}
    files: dict[int, Path] = {}
    alike: dict[object, dict[int, np.ndarray]] = defaultdict(dict)
    with few_warnings():
        for i, one in enumerate(inputs):
            if isinstance(one, Path) and one.suffix.lower() == ".npz" and _has_frames(one):
                found[i] = from_stack(names[i], read_frames(one)[None], preparation)[0]
            elif isinstance(one, Path):
                files[i] = one
            elif isinstance(preparation, EventInput) and _are_events(one, preparation):
                found[i] = _from_events(names[i], one, preparation, reading)
            else:
                alike[one.shape, one.dtype][i] = one
        warn_by_name((names[i], samples.notes) for i, samples in found.items())
        for group in alike.values():  # together, so that their pixels get one scale
            name = "arrays" if len(group) > 1 else names[next(iter(group))]
            stack = np.stack(list(group.values()))
            found |= zip(group, from_stack(name, stack, preparation), strict=True)
        paths = track(files.values(), "Reading", len(files))
        found |= zip(files, read_each(paths, preparation, reading), strict=True)
    return [(name, found[i]) for i, name in enumerate(names)]


def _one_by_one(given: Any, preparation: Preparation) -> Iterator[Path | np.ndarray]:
    if isinstance(given, str | os.PathLike):
        yield from _files(Path(given).expanduser(), preparation)
    elif isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "OU":
        yield from _one_by_one(list(given), preparation)
    elif isinstance(given, Iterable) and not _is_array(given):
        for one in given:
            if isinstance(one, str | os.PathLike):
                yield from _files(Path(one).expanduser(), preparation)
            else:
                yield _checked(as_array("an array", one), preparation)
    else:
        array = as_array("the array", given)
        for one in array if _is_batch(array, preparation) else [array]:
            yield _checked(one, preparation)


def _is_array(given: Any) -> bool:
    return isinstance(given, Mapping) or hasattr(given, "__array__")


def _is_batch(array: np.ndarray, preparation: Preparation) -> bool:
    if isinstance(preparation, EventInput):
        if array.dtype.names:
            return array.ndim == 2
        is_one = array.shape[1:] == preparation.sample_shape[1:]
        return array.ndim == 5 or (is_a_sequence(array.shape[1:], preparation) and not is_one)
    if array.ndim != 3:
        return array.ndim == 4
    is_channels_first = len(array) == preparation.channels
    is_grey_stack = array.shape[1:] == (preparation.height, preparation.width)
    return not is_channels_first and (is_grey_stack or array.shape[2] not in (1, 3, 4))


def _are_events(array: np.ndarray, preparation: EventInput) -> bool:
    return array.ndim < 3 and not is_a_sequence(array.shape, preparation)


def _checked(array: np.ndarray, preparation: Preparation) -> np.ndarray:
    if isinstance(preparation, ImageInput):
        fits, wanted = array.ndim in (2, 3), "an image, [H, W] or [H, W, C]"
    elif is_a_sequence(array.shape, preparation):
        return array
    elif preparation.kind == "steps" and (preparation.channels != 2 or preparation.height == 1):
        step = ", ".join(str(side) for side in preparation.sample_shape[1:] if side > 1)
        fits, wanted = array.ndim == 4, f"one frame a step, [T, {step or 1}]"
    else:
        fits = array.ndim == 1 if array.dtype.names else array.ndim in (2, 4)
        wanted = "events with t, x, y and p, or frames [F, 2, H, W]"
    if not fits:
        raise DataError(f"An array of shape {array.shape} is not a sample. Give {wanted}.")
    return array


def _files(path: Path, preparation: Preparation) -> list[Path]:
    if not path.is_dir():
        return [path]
    are_images = isinstance(preparation, ImageInput)
    folder = Folder.read(path)
    files = folder.keeping(IMAGE_SUFFIXES | {".npy"} if are_images else RECORDING_SUFFIXES).files
    if not files:
        kind = "images" if are_images else "recordings"
        remedy = why_unread(folder.files) or " Give another folder."
        raise DataError(f"{path}: holds no {kind} that this model can take.{remedy}")
    if others := sorted(set(folder.files) - set(files)):
        log.warning(
            f"{path}: left out {len(others)} other files, such as {others[0].name}."
            + why_unread(others)
        )
    return files


def _has_frames(path: Path) -> bool:
    return path.is_file() and holds_frames(path)


def _from_events(
    name: str, events: np.ndarray, preparation: EventInput, reading: ReadingSettings
) -> Samples:
    recording = ArrayEntry(name, lambda: events, "").open(ReadOptions(reading, preparation.reading))
    return from_recording(recording, preparation)
