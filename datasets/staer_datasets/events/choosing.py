"""How recordings become samples, chosen once from the settings and the training set."""

import math
from collections.abc import Iterable

import numpy as np

from ..errors import DataError
from ..preparation import DEFAULT_MAX_SIDE, EventInput
from ..settings import DataSettings
from .recording import Recording, Summary, check_coordinates

_MAX_SAMPLE_BYTES = 1 << 28


def choose_preparation(
    name: str, summaries: list[Summary], settings: DataSettings, steps: int
) -> EventInput:
    sensor = settings.sensor_size or (
        max(summary.width for summary in summaries),
        max(summary.height for summary in summaries),
    )
    left, top, width, height = settings.crop or (0, 0, *sensor)
    if left + width > sensor[0] or top + height > sensor[1]:
        raise DataError(f"{name}: `crop` reaches past the sensor of {sensor[0]}×{sensor[1]}.")
    if settings.stride and not settings.window:
        raise DataError("`stride` is the time from one window to the next. Give `window` too.")
    reading = settings.reading
    if all(summary.columns_are_named for summary in summaries):  # a model's are for unnamed ones
        reading = reading.model_copy(update={"columns": None})
    downscale = settings.downscale or math.ceil(max(width, height) / DEFAULT_MAX_SIDE)
    preparation = EventInput(
        height=math.ceil(height / downscale),
        width=math.ceil(width / downscale),
        bins=2 * steps,
        sensor_size=sensor,
        sensor_is_stated=not settings.sensor_size and all(s.size_is_stated for s in summaries),
        crop=settings.crop,
        downscale=downscale,
        window=settings.window,
        stride=settings.stride,
        reading=reading,
    )
    if math.prod(preparation.sample_shape) > _MAX_SAMPLE_BYTES:
        raise DataError(
            f"{name}: a sample of shape {preparation.sample_shape} is past the limit of "
            f"{_MAX_SAMPLE_BYTES >> 20} MiB. Raise `downscale`, or lower `steps`."
        )
    return preparation


def find_hot_pixels(
    recordings: Iterable[Recording], sensor: tuple[int, int], factor: float
) -> list[tuple[int, int]]:
    """Pixels with `factor` times the events that 99% of the active pixels stay within."""
    counts = np.zeros(sensor[::-1], np.int64)
    for recording in recordings:
        for events in recording:
            check_coordinates(recording.name, events, sensor)
            np.add.at(counts, (events.y, events.x), 1)
    limit = factor * np.percentile(counts[counts > 0], 99, method="lower")
    return [(int(x), int(y)) for y, x in np.argwhere(counts > limit)]


def check_sensor(name: str, summary: Summary, preparation: EventInput) -> None:
    size = summary.width, summary.height
    if preparation.sensor_is_stated and summary.size_is_stated and size != preparation.sensor:
        raise DataError(
            f"{name}: is from a sensor of {size[0]}×{size[1]}, and the training data from one of "
            f"{preparation.sensor[0]}×{preparation.sensor[1]}. Use one camera, or train with "
            "`sensor_size` set."
        )


def check_not_empty(name: str, summary: Summary) -> None:
    if not summary.events:
        raise DataError(f"{name}: has a header but no events. Replace it or remove it.")
