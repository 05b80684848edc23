"""Arrays of images or event frames, with labels, to a data set."""

import numpy as np

from .. import images
from ..dataset import Dataset, Split
from ..errors import DataError
from ..frames import MAX_COUNT, merge_bins
from ..labels import label_text
from ..preparation import EventInput, ImageInput
from ..progress import log
from .request import Request

Labelled = tuple[np.ndarray, np.ndarray]
_CHUNK = 256


def from_arrays(request: Request, train: Labelled, test: Labelled | None) -> Dataset:
    if test is None:
        test = train[0][:0], train[1][:0]
    if train[0].shape[1:] != test[0].shape[1:]:
        raise DataError(
            f"{request.name}: training samples have shape {train[0].shape[1:]} and test samples "
            f"{test[0].shape[1:]}. Save them alike."
        )
    if train[0].ndim not in (3, 4, 5) or not train[0].size:
        raise DataError(
            f"{request.name}: samples of shape {train[0].shape} are neither images, [N, H, W] or "
            "[N, H, W, C], nor event frames, [N, F, C, H, W]. Reshape them."
        )
    prepare = _event_frames if train[0].ndim == 5 else _images
    given = [train[0], test[0]]
    preparation, frames = prepare(request, _as_bytes(request.name, given))
    splits = [
        Split.of(samples, _labels(request.name, labels, len(samples)))
        for samples, labels in zip(frames, (train[1], test[1]), strict=True)
    ]
    clipped = 0.0
    if train[0].ndim == 5:
        counted, kept = (sum(a.sum(dtype=np.float64) for a in part) for part in (given, frames))
        clipped = max(0.0, float(1 - kept / max(counted, 1)))
    return Dataset(request.name, preparation, splits[0], splits[1], clipped=clipped)


def _as_bytes(name: str, arrays: list[np.ndarray]) -> list[np.ndarray]:
    if all(array.dtype == np.uint8 for array in arrays):
        return arrays
    if any(array.dtype.kind not in "buif" for array in arrays):
        raise DataError(f"{name}: the samples are not numbers. Save them as uint8.")
    low = np.min([array.min() for array in arrays if array.size])
    high = np.max([array.max() for array in arrays if array.size])
    are_images = arrays[0].ndim < 5
    if not (low >= 0 and high <= (MAX_COUNT if are_images else np.inf)):  # true of NaN too
        raise DataError(
            f"{name}: values run from {low} to {high}. Save plain pixels, 0 to 255 or 0.0 to 1.0, "
            "or event counts; normalising is done by the network."
        )
    if are_images and high <= 1:
        log.warning(f"{name}: pixels run from 0 to 1, and are scaled to 0-255.")
        arrays = [array * np.float32(MAX_COUNT) for array in arrays]
    return [np.rint(np.minimum(array, np.float32(MAX_COUNT))).astype(np.uint8) for array in arrays]


def _images(request: Request, arrays: list[np.ndarray]) -> tuple[ImageInput, list[np.ndarray]]:
    shape = arrays[0].shape
    if len(shape) == 3:
        arrays = [array[:, None] for array in arrays]
    elif shape[3] in (1, 3):
        arrays = [array.transpose(0, 3, 1, 2) for array in arrays]
    elif shape[1] not in (1, 3):
        raise DataError(
            f"{request.name}: images of shape {shape[1:]} have neither 1 nor 3 channels. "
            "Event frames need a time axis: [N, F, C, H, W]."
        )
    channels, height, width = arrays[0].shape[1:]
    preparation = request.fixed_preparation(ImageInput) or images.choose_preparation(
        width, height, channels, request.settings
    )
    return preparation, [images.conform(array, preparation) for array in arrays]


def _event_frames(
    request: Request, arrays: list[np.ndarray]
) -> tuple[EventInput, list[np.ndarray]]:
    channels, height, width = arrays[0].shape[2:]
    for key in ("window", "crop", "downscale", "hot_pixels"):
        if getattr(request.settings, key) and not request.preparation:
            raise DataError(f"{request.name}: holds frames, and `{key}` is for raw recordings.")
    preparation = request.fixed_preparation(EventInput) or EventInput(
        channels=channels,
        height=height,
        width=width,
        bins=2 * request.steps,
        source_bins=arrays[0].shape[1],
    )
    if (channels, height, width) != preparation.sample_shape[1:]:
        raise DataError(
            f"{request.name}: its frames have shape {(channels, height, width)}, but the model "
            f"takes {preparation.sample_shape[1:]}. Bin them at that size."
        )
    frames = [np.empty((len(array), *preparation.sample_shape), np.uint8) for array in arrays]
    for array, samples in zip(arrays, frames, strict=True):
        for start in range(0, len(array), _CHUNK):
            merged = merge_bins(array[start : start + _CHUNK], preparation.bins)
            samples[start : start + _CHUNK] = np.minimum(merged, MAX_COUNT)
    return preparation, frames


def _labels(name: str, labels: np.ndarray, count: int) -> list[str]:
    if labels.shape not in ((count,), (count, 1)):
        raise DataError(
            f"{name}: {count} samples have labels of shape {labels.shape}. "
            "Give one label a sample, not one-hot rows."
        )
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise DataError(f"{name}: some labels are NaN. Label those samples, or remove them.")
    return [label_text(label) for label in labels.ravel().tolist()]
