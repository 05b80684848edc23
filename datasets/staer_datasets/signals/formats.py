"""Opening a signal: sound files, and arrays of sound, readings or spikes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError, conversion_advice
from ..events.columns import column_positions, is_whole
from ..events.formats.arrays import Remapped
from ..preprocessing import ReadOptions, SignalInput
from ..settings import ReadingSettings
from ..tables import MICROSECONDS, TEXT_SUFFIXES, unit_in
from .recording import BLOCK, Block, Signal, SignalSource
from .table import numbered, read_table

SOUND_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"})
SUFFIXES_OF = {
    "sound": SOUND_SUFFIXES | {".npy"},
    "sensor": TEXT_SUFFIXES | {".npy"},
    "spikes": frozenset({".npy"}),
}
HOLDS = {"sound": "sound", "sensor": "sensor readings", "spikes": "spikes on a line"}
_SOUND_FROM_HZ = 8000  # an array of one or two channels at this rate is sound
_FEW_CHANNELS = 12
_SHORT_DATA = r"data : (\d+) \(should be (\d+)\)"  # as libsndfile logs a WAV that ends early


def open_signal(
    name: str, given: Path | np.ndarray, settings: ReadingSettings, model: SignalInput | None
) -> Signal:
    """`settings` override the file. A trained `model` fills in what the file leaves open."""
    options = ReadOptions(settings, model.reading if model else ReadingSettings())
    if not isinstance(given, Path):
        return _from_array(name, given, options, model)
    suffix = given.suffix.lower()
    if not any(suffix in suffixes for suffixes in SUFFIXES_OF.values()):
        remedy = conversion_advice([given]) or " Give WAV, FLAC, OGG, MP3, CSV or .npy files."
        raise DataError(f"{name}: is not a signal that can be read.{remedy}")
    if not given.stat().st_size:
        raise DataError(f"{name}: is empty. Replace it or remove it.")
    if suffix == ".npy":
        return _from_array(name, Remapped(given), options, model)
    _check_source(name, "sound" if suffix in SOUND_SUFFIXES else "sensor", model, settings)
    return _read_sound(given) if suffix in SOUND_SUFFIXES else read_table(given, options, model)


def _check_source(
    name: str, source: SignalSource, model: SignalInput | None, settings: ReadingSettings
) -> None:
    if model and model.source != source:
        raise DataError(
            f"{name}: holds {HOLDS[source]}, but the model was trained on {HOLDS[model.source]}. "
            "Give it data of that kind."
        )
    if settings.kind not in (None, source):
        raise DataError(f"{name}: holds {HOLDS[source]}, but `kind` is {settings.kind}. Unset it.")


def _read_sound(path: Path) -> Signal:
    import soundfile

    class Forwards(soundfile.SoundFile):
        def seekable(self) -> bool:
            return False  # otherwise soundfile seeks after each block, which garbles an MP3

    def unreadable(error: Any) -> DataError:
        cause = error.error_string.rstrip(".")
        return DataError(f"{path}: can't be read as sound ({cause}). Save it again as WAV.")

    def read() -> Iterator[Block]:
        try:
            with Forwards(path) as file:
                while len(values := file.read(BLOCK, "float32", always_2d=True)):
                    yield Block(values if file.channels == 1 else values.mean(1, keepdims=True))
        except soundfile.LibsndfileError as error:
            raise unreadable(error) from error

    try:
        with Forwards(path) as file:
            rate, sizes = file.samplerate, re.search(_SHORT_DATA, file.extra_info)
    except soundfile.LibsndfileError as error:
        raise unreadable(error) from error
    # A program that writes to a pipe can't know the size, and states one of 2 GiB or more.
    is_cut = sizes and int(sizes[2]) < int(sizes[1]) < 2**31 - 2**16
    notes = ["is shorter than its header says, so it may be cut short"] if is_cut else []
    return Signal(str(path), "sound", read, ("sound",), rate, notes=notes)


def are_spikes(array: Any) -> bool:
    """Whether an array has the fields of events, but no y, as Tonic's audio data sets have."""
    return column_positions(array.dtype.names or ()).keys() - {"p"} == {"t", "x"}


def _from_array(name: str, array: Any, options: ReadOptions, model: SignalInput | None) -> Signal:
    explicit, shape = options.explicit, array.shape
    if are_spikes(array) and len(shape) == 1:
        _check_source(name, "spikes", model, explicit)
        return _from_spikes(name, array[:], options)
    if model and model.source == "spikes":
        raise DataError(f"{name}: is not spikes. Give an array with the fields t and x.")
    if len(shape) not in (1, 2) or array.dtype.kind not in "buif" or not all(shape):
        raise DataError(
            f"{name}: an array of {array.dtype} with the shape {shape} is not a clip. Give plain "
            "numbers, as [time] or [time, channels]."
        )
    rate = explicit.rate or options.trained.rate
    if model and not model.front_end.rate:
        rate = None
    elif not rate:
        raise DataError(f"{name}: an array has no times. Give its samples a second as `rate`.")
    axis = _time_axis(name, shape, options, model)
    length, count = shape[axis], shape[1 - axis] if len(shape) == 2 else 1
    is_like_sound = count <= 2 and (rate or 0) >= _SOUND_FROM_HZ and explicit.kind != "sensor"
    is_sound = model.source == "sound" if model else explicit.kind == "sound" or is_like_sound
    if is_sound and (array.dtype.kind in "bu" or count > _FEW_CHANNELS):
        raise DataError(
            f"{name}: {count} channels of {array.dtype} are not sound. Give floats from -1 to 1 or "
            'signed 16-bit integers, check `time_axis`, or set `kind` to "sensor".'
        )
    if model and not is_sound and count != model.channels:
        raise DataError(
            f"{name}: has {count} channels, and the model takes {model.channels}: "
            f"{', '.join(model.columns)}. Give those, in that order."
        )

    def read() -> Iterator[Block]:
        size = max(1, BLOCK // count)
        for start in range(0, length, size):
            rows = slice(start, start + size)
            values = (array[:, rows].T if axis else array[rows]).reshape(-1, count).astype(float)
            if is_sound:
                full_scale = 1 if array.dtype.kind == "f" else 2**15
                values = (values.mean(1, keepdims=True) / full_scale).astype(np.float32)
            yield Block(values)

    if is_sound:
        return Signal(name, "sound", read, ("sound",), rate)
    return Signal(name, "sensor", read, model.columns if model else numbered(count), rate)


def _time_axis(
    name: str, shape: tuple[int, ...], options: ReadOptions, model: SignalInput | None
) -> int:
    if len(shape) == 1:
        return 0
    if options.explicit.time_axis is not None:
        return options.explicit.time_axis
    if model and model.source == "sensor" and shape.count(model.channels) == 1:
        return 1 - shape.index(model.channels)
    if options.trained.time_axis is not None:
        return options.trained.time_axis
    if min(shape) <= min(_FEW_CHANNELS, max(shape) / 4):
        return shape.index(max(shape))
    raise DataError(
        f"{name}: either axis of a clip of shape {shape} could be time. Set `time_axis` to 0 for "
        "[time, channels], or to 1 for [channels, time]."
    )


def _from_spikes(name: str, spikes: np.ndarray, options: ReadOptions) -> Signal:
    fields = spikes.dtype.names or ()
    t_name, x_name = (fields[column_positions(fields)[role]] for role in "tx")
    t, x = spikes[t_name], spikes[x_name]
    are_numbers = {t.dtype.kind, x.dtype.kind} <= set("uif") and np.isfinite(t).all()
    if not (are_numbers and is_whole(x) and (x >= 0).all()):
        raise DataError(f"{name}: each spike needs a time, and a channel from 0 up. Mend it.")
    unit = options.explicit.time_unit or unit_in(t_name) or options.trained.time_unit
    unit = unit or ("us" if is_whole(t) else "s")
    order = np.argsort(t, kind="stable")
    times_us = np.rint(t[order].astype(float) * MICROSECONDS[unit])
    start = int(times_us[0]) if len(t) else 0
    block = Block(x[order, None].astype(float), (times_us - start) / 1e6)
    return Signal(name, "spikes", lambda: iter([block]), ("channel",), None, start, unit)
