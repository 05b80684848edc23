"""Preprocessing unlabelled input for a trained model: files, folders of files, and arrays."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .errors import DataError, conversion_advice
from .events.binning import all_warnings, bin_events, check_sensor, check_takes_events, whole_span
from .events.formats import RECORDING_SUFFIXES, open_recording
from .events.formats.arrays import events_from_array, load_npy
from .events.recording import Recording, summarise
from .images.files import IMAGE_SUFFIXES, read_image
from .preprocessing import EventInput, ImageInput, Preprocessing, ReadOptions, SignalInput
from .progress import limited_warnings, log, track, warn_by_name
from .settings import DataSettings, ReadingSettings
from .signals.clips import cutting_notes, raw_clips, reading_notes, whole_clip, windows_of
from .signals.formats import SUFFIXES_OF, open_signal
from .signals.recording import Signal, summarise_signal
from .sources import Request
from .sources.arrays import from_arrays
from .sources.folders import holds_frames, read_frames
from .sources.listing import Folder
from .sources.objects import as_array

_GROUP_BYTES = 32 << 20
_MAX_SOUND_CHANNELS = 8


@dataclass(frozen=True)
class Samples:
    frames: np.ndarray  # uint8 [N, F, C, H, W]
    windows: list[tuple[int, int]] | None = None  # each sample's start and end, in µs
    notes: list[str] = field(default_factory=list)  # assumptions made, and warnings


def read_samples(
    path: Path, preprocessing: Preprocessing, reading: ReadingSettings | None = None
) -> Samples:
    """Read one file, and preprocess it exactly as the training data was."""
    return read_each([path], preprocessing, reading)[0]


def read_each(
    paths: Iterable[Path], preprocessing: Preprocessing, reading: ReadingSettings | None = None
) -> list[Samples]:
    """Like `read_samples` for several files. Files that have the same note share one warning."""
    reading = reading or ReadingSettings()
    found = [(str(path), _read_file(path, preprocessing, reading)) for path in paths]
    warn_by_name((name, samples.notes) for name, samples in found)
    return [samples for _, samples in found]


def _read_file(path: Path, preprocessing: Preprocessing, reading: ReadingSettings) -> Samples:
    if not path.is_file():
        raise DataError(f"{path}: no such file.")
    if isinstance(preprocessing, SignalInput):
        return from_signal(open_signal(str(path), path, reading, preprocessing), preprocessing)
    if path.suffix.lower() == ".npy" and _is_a_sample(array := load_npy(path), preprocessing):
        return from_stack(str(path), array[None], preprocessing)[0]
    if isinstance(preprocessing, EventInput):
        return from_recording(open_recording(path, reading, preprocessing.reading), preprocessing)
    if path.suffix.lower() in RECORDING_SUFFIXES:
        raise DataError(f"{path}: is not an image, and this model was trained on images.")
    return Samples(read_image(path, preprocessing)[None])


def _is_a_sample(array: np.ndarray, preprocessing: Preprocessing) -> bool:
    if isinstance(preprocessing, ImageInput):
        return array.ndim in (2, 3)
    return array.ndim == 4 or _is_sequence(array.shape, preprocessing)


def _is_sequence(shape: tuple[int, ...], preprocessing: Preprocessing) -> bool:
    """Whether `shape` is a sequence such as `[T, features]` that the model takes step by step."""
    return Request("", DataSettings(), 0, preprocessing).is_sequence(shape)


def from_stack(name: str, stack: np.ndarray, preprocessing: Preprocessing) -> list[Samples]:
    """Preprocess a stack of images, or of samples of frames, along its first axis."""
    request = Request(name, DataSettings(), 0, preprocessing)
    prepared = from_arrays(request, (stack, np.zeros(len(stack))), None).train.read()
    return [Samples(frames[None]) for frames in prepared]


def from_recording(recording: Recording, preprocessing: EventInput) -> Samples:
    check_takes_events(recording.name, preprocessing)
    name, summary = recording.name, summarise(recording.on_sensor(preprocessing.sensor_override))
    if not summary.events:  # return one blank sample, which will be given no class
        blank = np.zeros((1, *preprocessing.sample_shape), np.uint8)
        return Samples(blank, notes=["has no events"])
    check_sensor(name, summary, preprocessing)
    span = whole_span(summary)
    binned = bin_events(name, recording, [span], preprocessing, keep_last=False)
    notes = all_warnings(summary, binned, span.length, preprocessing)
    if preprocessing.window_us is None:
        return Samples(binned.samples, notes=notes)
    starts = [span.start + i * preprocessing.stride_us for i in range(len(binned.samples))]
    return Samples(binned.samples, [(at, at + preprocessing.window_us) for at in starts], notes)


def from_signal(signal: Signal, how: SignalInput) -> Samples:
    summary, rate = summarise_signal(signal), how.front_end.rate
    clips = windows_of(signal.name, [whole_clip(summary, rate)], how)
    frames = np.empty((len(clips), *how.sample_shape), np.uint8)
    for row, raw in enumerate(raw_clips(signal, how, clips)):
        frames[row] = how.frames_of(raw)
    notes = reading_notes(summary, how) + cutting_notes(clips, how)
    if how.source == "sensor" and np.isin(frames, (0, 255)).mean(axis=(0, 1)).max() > 0.5:
        notes.append("lies mostly outside the range of the training data. Check its units")
    if not (how.window and rate):
        return Samples(frames, notes=notes)
    starts = [signal.start_us + round(clip.start / rate * 1e6) for clip in clips]
    return Samples(frames, [(at, at + round(how.window * 1000)) for at in starts], notes)


def read_in_groups(
    given: Any, preprocessing: Preprocessing, reading: ReadingSettings
) -> Iterator[list[tuple[str, Samples]]]:
    """Yield groups of (name, samples), in the order given. Arrays are named by their position.

    There is only one group, unless the samples have fixed steps, which can make them large.
    """
    inputs = list(one_by_one(given, preprocessing, reading))
    names = [str(one) if isinstance(one, Path) else f"array {i}" for i, one in enumerate(inputs)]
    size = _GROUP_BYTES // math.prod(preprocessing.sample_shape)
    size = max(1, size if preprocessing.kind == "steps" else len(inputs))
    for start in range(0, len(inputs), size):
        part = slice(start, start + size)
        yield _read_group(inputs[part], names[part], preprocessing, reading)


def _read_group(
    inputs: list[Path | np.ndarray],
    names: list[str],
    preprocessing: Preprocessing,
    reading: ReadingSettings,
) -> list[tuple[str, Samples]]:
    found: dict[int, Samples] = {}
    files: dict[int, Path] = {}
    alike: dict[object, dict[int, np.ndarray]] = defaultdict(dict)
    with limited_warnings():
        for i, one in enumerate(inputs):
            if isinstance(preprocessing, SignalInput) and not isinstance(one, Path):
                found[i] = _from_clip(names[i], one, preprocessing, reading)
            elif (
                isinstance(one, Path) and preprocessing.kind != "signal" and _is_npz_of_frames(one)
            ):
                found[i] = from_stack(names[i], read_frames(one)[None], preprocessing)[0]
            elif isinstance(one, Path):
                files[i] = one
            elif isinstance(preprocessing, EventInput) and _are_events(one, preprocessing):
                options = ReadOptions(reading, preprocessing.reading)
                found[i] = from_recording(events_from_array(names[i], one, options), preprocessing)
            else:
                alike[one.shape, one.dtype][i] = one
        warn_by_name((names[i], samples.notes) for i, samples in found.items())
        for group in alike.values():  # convert these together, so that their pixels get one scale
            name = "arrays" if len(group) > 1 else names[next(iter(group))]
            stack = np.stack(list(group.values()))
            found |= zip(group, from_stack(name, stack, preprocessing), strict=True)
        paths = track(files.values(), "Reading", len(files))
        found |= zip(files, read_each(paths, preprocessing, reading), strict=True)
    return [(name, found[i]) for i, name in enumerate(names)]


def _from_clip(name: str, array: np.ndarray, how: SignalInput, reading: ReadingSettings) -> Samples:
    if array.shape == how.sample_shape and array.dtype == np.uint8:  # it is already a sample
        return Samples(array[None])
    return from_signal(open_signal(name, array, reading, how), how)


def one_by_one(
    given: Any, preprocessing: Preprocessing, reading: ReadingSettings
) -> Iterator[Path | np.ndarray]:
    if isinstance(given, str | os.PathLike):
        given = [given]
    elif isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "OU":
        given = list(given)
    if isinstance(given, Iterable) and not _is_array(given):
        for one in given:
            if isinstance(one, str | os.PathLike):
                yield from _files(Path(one).expanduser(), preprocessing)
            else:
                yield _checked(as_array("an array", one), preprocessing)
    else:
        array = as_array("the array", given)
        for one in array if _is_batch(array, preprocessing, reading) else [array]:
            yield _checked(one, preprocessing)


def is_binned(one: Path | np.ndarray, preprocessing: EventInput | SignalInput) -> bool:
    """Whether an input holds frames, and not the raw events or readings that they are made of."""
    if isinstance(preprocessing, SignalInput):
        return not isinstance(one, Path) and one.shape == preprocessing.sample_shape
    if not isinstance(one, Path):
        return not _are_events(one, preprocessing)
    is_sample = one.suffix.lower() == ".npy" and _is_a_sample(load_npy(one), preprocessing)
    return is_sample or _is_npz_of_frames(one)


def _is_npz_of_frames(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and path.is_file() and holds_frames(path)


def _is_array(given: Any) -> bool:
    return isinstance(given, Mapping) or hasattr(given, "__array__")


def _is_batch(array: np.ndarray, preprocessing: Preprocessing, reading: ReadingSettings) -> bool:
    if isinstance(preprocessing, SignalInput):
        if array.ndim != 2 or array.dtype.names:
            return array.ndim in (2, 3, 5)
        # Two axes are one clip with its channels, unless clips need no axis of channels.
        if preprocessing.source == "sound":
            return array.shape[1] > _MAX_SOUND_CHANNELS and reading.time_axis is None
        return preprocessing.channels == 1 < array.shape[1]
    if isinstance(preprocessing, EventInput):
        if array.dtype.names:
            return array.ndim == 2
        is_one = array.shape[1:] == preprocessing.sample_shape[1:]
        return array.ndim == 5 or (_is_sequence(array.shape[1:], preprocessing) and not is_one)
    if array.ndim != 3:
        return array.ndim == 4
    is_channels_first = len(array) == preprocessing.channels
    is_grey_stack = array.shape[1:] == (preprocessing.height, preprocessing.width)
    return not is_channels_first and (is_grey_stack or array.shape[2] not in (1, 3, 4))


def _are_events(array: np.ndarray, preprocessing: EventInput) -> bool:
    return array.ndim < 3 and not _is_sequence(array.shape, preprocessing)


def _checked(array: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    if isinstance(preprocessing, SignalInput):
        return array  # it is checked when it is opened
    if isinstance(preprocessing, ImageInput):
        fits, wanted = array.ndim in (2, 3), "an image, [H, W] or [H, W, C]"
    elif _is_sequence(array.shape, preprocessing):
        return array
    elif preprocessing.kind == "steps" and (
        preprocessing.channels != 2 or preprocessing.height == 1
    ):
        step = ", ".join(str(side) for side in preprocessing.sample_shape[1:] if side > 1)
        fits, wanted = array.ndim == 4, f"one frame a step, [T, {step or 1}]"
    else:
        fits = array.ndim == 1 if array.dtype.names else array.ndim in (2, 4)
        wanted = "events with t, x, y and p, or frames [F, 2, H, W]"
    if not fits:
        raise DataError(f"An array of shape {array.shape} is not a sample. Give {wanted}.")
    return array


def _files(path: Path, preprocessing: Preprocessing) -> list[Path]:
    if not path.is_dir():
        return [path]
    are_images = isinstance(preprocessing, ImageInput)
    folder = Folder.read(path)
    suffixes = IMAGE_SUFFIXES | {".npy"} if are_images else RECORDING_SUFFIXES
    if isinstance(preprocessing, SignalInput):
        suffixes = SUFFIXES_OF[preprocessing.source]
    if not (files := folder.keeping(suffixes).files):
        kind = "images" if are_images else "recordings"
        remedy = conversion_advice(folder.files) or " Give another folder."
        raise DataError(f"{path}: holds no {kind} that this model can take.{remedy}")
    if others := sorted(set(folder.files) - set(files)):
        log.warning(
            f"{path}: left out {len(others)} other files, such as {others[0].name}."
            + conversion_advice(others)
        )
    return files
