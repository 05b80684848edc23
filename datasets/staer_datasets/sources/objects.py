"""Data sets from Python objects: arrays, tensors, lists, or objects such as Tonic's data sets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..dataset import Dataset
from ..errors import DataError
from ..events.formats.arrays import read_arrays
from ..images.pixels import to_8_bit
from ..labels import label_text
from ..preprocessing import EventInput
from ..signals.formats import are_spikes
from ..splits import TEST
from . import Request
from .arrays import from_arrays, from_frame_sequences, label_texts, named_splits
from .recordings import Entry, from_recordings
from .signals import from_signals

_FORMS = (
    "Give (x, y), ((x, y), (x_test, y_test)), a dict with x_train and y_train, or an object whose "
    "items are (sample, label)."
)


@dataclass(frozen=True)
class _Part:
    """The samples and labels of one split."""

    samples: Any  # an array of all samples, or a function that fetches one by its index
    labels: np.ndarray
    count: int

    def fetch(self, index: int) -> np.ndarray:
        return self.samples(index) if callable(self.samples) else self.samples[index]


def name_of(source: Any) -> str:
    first = source[0] if isinstance(source, tuple | list) and source else source
    is_plain = isinstance(first, tuple | list | Mapping) or hasattr(first, "__array__")
    return "arrays" if is_plain else type(first).__name__


def as_array(name: str, value: Any) -> np.ndarray:
    """Convert an array, a tensor on any device, a Pillow image, lists or a dict of columns."""
    if isinstance(value, Image.Image):
        return np.asarray(to_8_bit(name, value))
    try:
        if isinstance(value, Mapping):
            columns = {str(key): as_array(name, column) for key, column in value.items()}
            fields = [(key, column.dtype) for key, column in columns.items()]
            return np.asarray(np.rec.fromarrays(list(columns.values()), fields))
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name}: can't be made an array ({error}). Give a numpy array.") from error


def load_object(source: Any, request: Request) -> Dataset:
    name, scored_on = request.name, TEST
    if isinstance(source, Mapping):
        train, test, scored_on = named_splits(request, source)
    elif _is_two(source) and not _is_arrays(source) and not _is_item(source[1]):
        train, test = source
    else:
        train, test = source, None
    parts = [_part(name, train)] + ([] if test is None else [_part(name, test)])
    if not parts[0].count:
        raise DataError(f"{name}: holds no samples.")
    if sensor := getattr(train, "sensor_size", None):
        request = request.with_defaults({"sensor_size": tuple(sensor[:2])})
    dataset = _load([part for part in parts if part.count], request)
    speakers = getattr(train, "speaker", ())  # Tonic's SHD has them, for `holdout_by`
    names = [f"speaker {label_text(one)}" for one in speakers] if np.ndim(speakers) == 1 else []
    return replace(dataset, scored_on=scored_on, file_names=names)


def _load(parts: list[_Part], request: Request) -> Dataset:
    name, first = request.name, parts[0].fetch(0)
    fetchers: list[tuple[str, Callable[[], np.ndarray]]] = [
        (f"{name}{' (test)' * number}[{i}]", partial(part.fetch, i))
        for number, part in enumerate(parts)
        for i in range(part.count)
    ]
    labels = [text for part in parts for text in label_texts(name, part.labels, part.count)]
    are_signals = are_spikes(first) or (request.asks_for_signals and not first.dtype.names)
    if are_signals or _are_events(first, parts[0], request):
        entries = [Entry(*fetcher, label) for fetcher, label in zip(fetchers, labels, strict=True)]
        load = from_signals if are_signals else from_recordings
        return load(request, entries[: parts[0].count], entries[parts[0].count :])
    are_frames = first.ndim == 4 or request.is_sequence(first.shape)
    if are_frames and any(callable(part.samples) for part in parts):
        named = ((name, request.as_frames(fetch()[None])[0]) for name, fetch in fetchers)
        return from_frame_sequences(request, named, labels, parts[0].count)
    train, *test = [(_stacked(name, part), part.labels) for part in parts]
    return from_arrays(request, train, test[0] if test else None)


def _are_events(first: np.ndarray, part: _Part, request: Request) -> bool:
    """Tell a table of events from a grey image or a sequence, which have two axes as well."""
    if first.dtype.names or first.ndim != 2:
        return bool(first.dtype.names)
    if request.is_sequence(first.shape) and not request.settings.columns:
        return False
    if request.preprocessing or request.settings.columns or request.settings.kind:
        return not request.preprocessing or isinstance(request.preprocessing, EventInput)
    rows, columns = first.shape
    lengths = (len(part.fetch(i)) for i in range(min(part.count, 8)))
    return 4 <= columns <= 8 and (rows > 4 * columns or any(n != rows for n in lengths))


def _stacked(name: str, part: _Part) -> np.ndarray:
    if not callable(part.samples):
        return part.samples
    samples = [part.fetch(i) for i in range(part.count)]
    for i, sample in enumerate(samples):
        if sample.shape != samples[0].shape:
            raise DataError(
                f"{name}: sample {i} has shape {sample.shape}, and the first {samples[0].shape}. "
                "Resize them alike."
            )
    return np.stack(samples)


def _part(name: str, given: Any) -> _Part:
    if _is_arrays(given):
        x, y = given
        labels = as_array(name, y) if hasattr(y, "__array__") else _labels(name, y)
        if hasattr(x, "__array__"):
            x = as_array(name, x)
            if x.ndim and x.dtype != object:
                return _Part(x, labels, len(x))
        if _has_items(x):
            return _Part(lambda i: as_array(name, x[i]), labels, len(x))
    elif _has_items(given) and (not len(given) or _is_item(given[0])):
        labels = _labels(name, [given[i][1] for i in range(len(given))])
        return _Part(lambda i: as_array(name, given[i][0]), labels, len(given))
    raise DataError(f"{name}: is not samples with their labels. {_FORMS}")


def _labels(name: str, labels: Sequence[Any]) -> np.ndarray:
    return as_array(name, [as_array(name, label).tolist() for label in labels])


def _has_items(value: Any) -> bool:
    is_sized = hasattr(value, "__getitem__") and hasattr(value, "__len__")
    return is_sized and not isinstance(value, str | Mapping) and getattr(value, "ndim", 1) > 0


def _is_two(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _is_item(value: Any) -> bool:
    """Whether `value` is one sample with its label."""
    return (
        isinstance(value, tuple | list)
        and len(value) > 1
        and not _is_label(value[0])
        and _is_label(value[1])
    )


def _is_arrays(value: Any) -> bool:
    """Whether `value` is (x, y). One-hot rows pass as y, so that they get their own error later."""
    if not _is_two(value):
        return False
    y = value[1]
    if isinstance(y, range):
        return True
    if isinstance(y, tuple | list):
        return not y or _is_label(y[0]) or all(_has_items(row) and _is_label(row[0]) for row in y)
    return hasattr(y, "__array__")


def _is_label(value: Any) -> bool:
    return np.isscalar(value) or getattr(value, "shape", None) in ((), (1,))


def load_npz(path: Path, request: Request) -> Dataset:
    train, test, scored_on = named_splits(request, read_arrays(path))
    if not isinstance(train, tuple) or not isinstance(test, tuple | None):
        raise DataError(f"{path}: has no labels. Save x_train and y_train, x_test and y_test.")
    if request.asks_for_signals or are_spikes(train[0]):
        dataset = load_object(train if test is None else (train, test), request)
    else:
        dataset = from_arrays(request, train, test)
    return replace(dataset, scored_on=scored_on)
