"""Data sets from labelled arrays of images or event frames, given directly or in an .npz."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..dataset import Dataset, Split
from ..errors import DataError
from ..events.formats.arrays import array_names
from ..frames import MAX_COUNT, merge_bins
from ..images.pixels import are_flat, channels_first, is_strip, resize_images
from ..labels import label_text
from ..network_input import fits
from ..preprocessing import EventInput, ImageInput, Preprocessing
from ..progress import limited_warnings, log, track
from ..splits import TEST, TRAIN, VALIDATION, split_called, split_mentioned
from . import Request

Labelled = tuple[np.ndarray, np.ndarray]
_IF_SIGNALS = "If they are signals, give their samples a second as `rate`."
_CHUNK = 256
_CHUNK_VALUES = 1 << 24
# Keys for samples and labels, best first. scikit-learn has both `images` and a flattened `data`.
_WORDS = {"x": ("x", "images", "frames", "data"), "y": ("y", "labels", "targets", "target")}


def from_arrays(request: Request, train: Labelled, test: Labelled | None) -> Dataset:
    if test is None:
        test = train[0][:0], train[1][:0]
    if train[0].shape[1:] != test[0].shape[1:]:
        raise DataError(
            f"{request.name}: training samples have shape {train[0].shape[1:]} and test samples "
            f"{test[0].shape[1:]}. Save them alike."
        )
    train, test = ((request.as_frames(x), y) for x, y in (train, test))
    if train[0].ndim not in (3, 4, 5) or not train[0].size:
        raise DataError(
            f"{request.name}: samples of shape {train[0].shape} are neither images, [N, H, W] or "
            f"[N, H, W, C], nor event frames, [N, F, C, H, W]. Reshape them. {_IF_SIGNALS}"
        )
    given, clipped = [train[0], test[0]], 0.0
    preprocessing: Preprocessing
    if train[0].ndim == 5:
        preprocessing = frames_preprocessing(request, train[0].shape[1:])
        frames = [prepare_frames(request.name, array, preprocessing) for array in given]
        used = [frames_used(array, preprocessing) for array in given]
        counted, kept = (sum(a.sum(dtype=np.float64) for a in part) for part in (used, frames))
        clipped = clipped_share(counted, kept)
    else:
        # Refuse a sequence of the wrong size here, before it is mistaken for an image.
        if request.has_fixed_step:
            request.fixed_preprocessing(ImageInput)
        given = channels_first(request.name, given)
        _check_are_pictures(request, *given[0].shape[2:])
        preprocessing, frames = _images(request, _as_bytes(request.name, given))
    splits = [
        Split.of(samples, label_texts(request.name, labels, len(samples)))
        for samples, labels in zip(frames, (train[1], test[1]), strict=True)
    ]
    return Dataset(request.name, preprocessing, splits[0], splits[1], clipped=clipped)


def clipped_share(counted: float, kept: float) -> float:
    """The share of events lost to clipping. It is at least 0, though rounding may add events."""
    return max(0.0, float(1 - kept / counted)) if counted else 0.0


def _as_bytes(name: str, arrays: list[np.ndarray]) -> list[np.ndarray]:
    if all(array.dtype == np.uint8 for array in arrays):
        return arrays
    if any(array.dtype.kind not in "buif" for array in arrays):
        raise DataError(f"{name}: the samples are not numbers. Save them as uint8.")
    low = np.min([array.min() for array in arrays if array.size])
    high = np.max([array.max() for array in arrays if array.size])
    are_images = arrays[0].ndim < 5
    # Written this way to catch NaN too.
    if not (low >= 0 and high <= (MAX_COUNT if are_images else np.inf)):
        raise DataError(
            f"{name}: values run from {low} to {high}. Save plain pixels, 0 to 255 or 0.0 to 1.0, "
            f"or event counts; normalising is done by the network. {_IF_SIGNALS}"
        )
    if are_images and high <= 1:
        log.warning(f"{name}: pixels run from 0 to 1, and are scaled to 0-255.")
        arrays = [array * np.float32(MAX_COUNT) for array in arrays]
    return [np.rint(np.minimum(array, np.float32(MAX_COUNT))).astype(np.uint8) for array in arrays]


def _check_are_pictures(request: Request, height: int, width: int) -> None:
    """Refuse arrays that look like sensor readings, unless a model or `image_size` is given."""
    is_settled = request.preprocessing or request.network or request.settings.image_size
    if not is_settled and is_strip(width, height):
        raise DataError(
            f"{request.name}: samples of {height} by {width} values look like a sensor's channels "
            f"over time, and as pictures they would be resized. {_IF_SIGNALS} To pass them as "
            f"pictures, scale them to 0-255 and give --set image_size={width}x{height}."
        )


def _images(request: Request, arrays: list[np.ndarray]) -> tuple[ImageInput, list[np.ndarray]]:
    channels, height, width = arrays[0].shape[1:]
    fixed = request.fixed_preprocessing(ImageInput)
    preprocessing = fixed or request.for_images(width, height, min(channels, 3))
    samples = [resize_images(array, preprocessing) for array in arrays]
    for name, part in zip((request.name, f"{request.name} (test)"), samples, strict=True):
        if min(height, width) == 1 < min(preprocessing.height, preprocessing.width) and len(part):
            log.warning(f"{name}: is one line of pixels, {width}×{height}.")
        else:
            _warn_of(name, are_flat(part), "one flat colour, with no picture in it")
    return preprocessing, samples


def frames_preprocessing(request: Request, shape: tuple[int, ...]) -> EventInput:
    """The preprocessing for samples that are already binned, of shape `[F, C, H, W]`."""
    if fixed := request.fixed_preprocessing(EventInput):
        return fixed
    for key in ("crop", "hot_pixels") if request.network else ("window", "crop", "hot_pixels"):
        if getattr(request.settings, key):
            raise DataError(f"{request.name}: holds frames, and `{key}` is for raw recordings.")
    if request.network:
        return request.network.for_frames(request.name, shape, request.settings)
    length, channels, height, width = shape
    if width <= 2 < channels:
        raise DataError(
            f"{request.name}: frames of shape {shape} have their channels last. Transpose them to "
            "[F, C, H, W]."
        )
    downscale = request.settings.downscale or 1
    return EventInput(
        channels=channels,
        height=-(-height // downscale),
        width=-(-width // downscale),
        bins=2 * request.event_steps,
        source_bins=length,
        sensor_size=(width, height) if downscale > 1 else None,
        downscale=downscale,
    )


def prepare_frames(name: str, array: np.ndarray, preprocessing: EventInput) -> np.ndarray:
    """Convert event counts `[N, F, C, H, W]`, at the model's or the sensor's size, to samples."""
    bins = preprocessing.bins
    if preprocessing.kind == "steps":
        array = _one_frame_per_step(name, array, preprocessing)
        bins = 2 * array.shape[1]
    is_prepared = array.shape[2:] == preprocessing.sample_shape[1:]
    is_whole_sensor = array.shape[2:] == (preprocessing.channels, *preprocessing.sensor[::-1])
    if not is_prepared and (not is_whole_sensor or preprocessing.crop):
        raise DataError(
            f"{name}: its frames have shape {array.shape[2:]}, but the model takes "
            f"{preprocessing.sample_shape[1:]}. Bin them at that size."
        )
    samples, rounded = np.zeros((len(array), *preprocessing.sample_shape), np.uint8), False
    size = max(1, min(_CHUNK, _CHUNK_VALUES // (bins * math.prod(array.shape[2:]))))
    for start in range(0, len(array), size):
        chunk = array[start : start + size]
        merged = merge_bins(_as_bytes(name, [chunk])[0], bins)
        rounded = rounded or (chunk.dtype.kind == "f" and bool((chunk != np.rint(chunk)).any()))
        for axis in () if is_prepared else (3, 4):
            starts = np.arange(0, merged.shape[axis], preprocessing.downscale)
            merged = np.add.reduceat(merged, starts, axis)
        samples[start : start + size, :bins] = np.minimum(merged, MAX_COUNT)
    if rounded:
        log.warning(f"{name}: holds fractions, which are rounded. Frames should count events.")
    _warn_of(name, samples.max(axis=(1, 2, 3, 4)) == 0, "blank, with no events")
    return samples


def frames_used(array: np.ndarray, preprocessing: EventInput) -> np.ndarray:
    return array[:, : preprocessing.steps] if preprocessing.kind == "steps" else array


def _one_frame_per_step(name: str, array: np.ndarray, preprocessing: EventInput) -> np.ndarray:
    """Fit frames to a network's steps. Fractions are refused, as rounding would alter its input."""
    length, steps = array.shape[1], preprocessing.steps
    if array.dtype.kind in "if" and not all(_are_counts(sample) for sample in array):
        raise DataError(
            f"{name}: holds negative values or fractions, and a sample is whole numbers from 0 to "
            "255. Encode it as spikes, or save round(x·s + m) and import with `--set mean=[m] "
            "--set std=[s]`."
        )
    if length != steps and len(array):
        outcome = "the rest are left out" if length > steps else "the later steps get no input"
        log.warning(f"{name}: has {length} frames for the model's {steps} steps, so {outcome}.")
    if fits(array.shape[2:], shape := preprocessing.sample_shape[1:]):
        array = array.reshape(*array.shape[:2], *shape)
    return frames_used(array, preprocessing)


def _are_counts(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values == np.rint(values))).all())


def _warn_of(name: str, is_affected: np.ndarray, problem: str) -> None:
    if is_affected.any() and len(is_affected) == 1:
        log.warning(f"{name}: is {problem}.")
    elif is_affected.any():
        log.warning(
            f"{name}: {is_affected.sum()} of {len(is_affected)} samples, such as number "
            f"{is_affected.argmax()}, are each {problem}."
        )


def label_texts(name: str, labels: np.ndarray, count: int) -> list[str]:
    if labels.shape not in ((count,), (count, 1)):
        raise DataError(
            f"{name}: {count} samples have labels of shape {labels.shape}. "
            "Give one label a sample, not one-hot rows."
        )
    values = labels.ravel().tolist()
    if any(value is None or value != value for value in values):
        raise DataError(
            f"{name}: some labels are NaN or None. Label those samples, or remove them."
        )
    return list(map(label_text, values))


def from_frame_sequences(
    request: Request, named: Iterable[tuple[str, np.ndarray]], labels: list[str], train_count: int
) -> Dataset:
    """Convert samples one by one, as their lengths may differ. Training samples come first."""
    lengths, counted = set(), 0.0
    with limited_warnings():
        for row, (name, frames) in enumerate(track(named, "Reading frames", len(labels))):
            if not row:
                preprocessing = frames_preprocessing(request, frames.shape)
                samples = np.empty((len(labels), *preprocessing.sample_shape), np.uint8)
            samples[row] = prepare_frames(name, frames[None], preprocessing)[0]
            lengths.add(len(frames))
            counted += frames_used(frames[None], preprocessing).sum(dtype=np.float64)
    if len(lengths) > 1 and not request.preprocessing:
        preprocessing = preprocessing.model_copy(update={"source_bins": None})
    every = Split.of(samples, labels)
    clipped = clipped_share(counted, samples.sum(dtype=np.float64))
    train, test = every.select(slice(train_count)), every.select(slice(train_count, None))
    return Dataset(request.name, preprocessing, train, test, clipped=clipped)


def named_splits(request: Request, arrays: Mapping[Any, Any]) -> tuple[Any, Any, str]:
    """Find the training data, the data to score on (or None), and the name of that split."""
    name, keys, (first, second) = request.name, keys_by_role(arrays), request.scored_splits
    splits = {split: arrays[key] for key in arrays if (split := split_called(str(key)))}
    for split in (TRAIN, first, second):
        if split == second and first in splits:
            break
        found = [keys[split, role] for role in "xy" if (split, role) in keys]
        if len(found) == 2:
            splits[split] = arrays[found[0]], arrays[found[1]]
        elif found or TRAIN not in splits:
            raise DataError(
                f"{name}: holds {sorted(map(str, arrays))}. A data set needs x_train and y_train, "
                "and may have x_test with y_test."
            )
    scored_on = next((split for split in (first, second) if split in splits), TEST)
    if scored_on == second == VALIDATION:
        log.info(f"{name}: has no test split, and is scored on its validation split.")
    return splits[TRAIN], splits.get(scored_on), scored_on


def keys_by_role(keys: Iterable[Any]) -> dict[tuple[str, str], Any]:
    """Map (split, "x" or "y") to the key that holds it. A key without a split is for training."""
    found = []
    for key in keys:
        words = re.split("[ _-]", str(key).lower())
        splits = [split for word in words if (split := split_called(word))]
        rest = " ".join(word for word in words if not split_called(word))
        for role, names in _WORDS.items():
            if rest in names and len(splits) < 2:
                rank = not splits, names.index(rest)
                found.append((rank, (splits[0] if splits else TRAIN, role), key))
    return {place: key for _, place, key in sorted(found, key=lambda f: f[0], reverse=True)}


def is_npz_dataset(path: Path) -> bool:
    """Whether an .npz holds a labelled data set, as opposed to the events of one recording."""
    names = array_names(path)
    is_a_pair = len(names) == len(keys_by_role(names)) == 2
    return is_a_pair or any(map(split_mentioned, names))
