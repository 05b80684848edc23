"""How a file becomes a sample. It is fixed by the first training data, and kept in bundles."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt, TypeAdapter

from .errors import DataError
from .settings import Milliseconds, ReadingSettings, Settings, Side

# Larger input is scaled down unless the recipe says otherwise: the cost grows with the area.
DEFAULT_MAX_SIDE = 64


class ImageInput(Settings):
    kind: Literal["image"] = "image"
    channels: int
    height: int
    width: int
    white: PositiveInt | None = None  # of 16-bit grey images that use fewer bits, such as 4095

    @property
    def sample_shape(self) -> tuple[int, int, int, int]:
        return 1, self.channels, self.height, self.width


class EventInput(Settings):
    # "steps" is for a network whose step has a length. A ready-made frame is one step, and a
    # recording gives only its first window, unless there is a `stride`.
    kind: Literal["events", "steps"] = "events"
    channels: int = 2
    height: int
    width: int
    bins: int
    # Frames that came ready-made had this many bins, so a raw recording is binned by way of them.
    source_bins: PositiveInt | None = None

    sensor_size: tuple[Side, Side] | None = None
    sensor_is_stated: bool = False  # by the files themselves
    crop: tuple[int, int, int, int] | None = None
    downscale: PositiveInt = 1
    hot_pixels: list[tuple[int, int]] = Field([])  # x, y
    window: Milliseconds | None = None  # without one, bins are equal shares of a recording
    stride: Milliseconds | None = None
    # How the training data was read. It fills in only what another file leaves open.
    reading: ReadingSettings = ReadingSettings()

    @property
    def sample_shape(self) -> tuple[int, int, int, int]:
        return self.bins, self.channels, self.height, self.width

    @property
    def steps(self) -> int:
        return self.bins // 2

    @property
    def takes_first_window(self) -> bool:
        return self.kind == "steps" and not self.stride

    @property
    def sensor(self) -> tuple[int, int]:
        return self.sensor_size or (self.width, self.height)

    @property
    def sensor_override(self) -> tuple[int, int] | None:
        """None where the files stated it, and others must then state the same."""
        return None if self.sensor_is_stated else self.sensor

    @property
    def window_us(self) -> int | None:
        return round(self.window * 1000) if self.window else None

    @property
    def stride_us(self) -> int:
        return round((self.stride or self.window or 0) * 1000)

    @property
    def area(self) -> tuple[int, int, int, int]:
        """The crop, or else the whole sensor: left, top, width and height."""
        return self.crop or (0, 0, *self.sensor)

    @property
    def kept_pixels(self) -> np.ndarray:
        """The sensor's pixels, `[y, x]`, that are inside the crop and not hot."""
        left, top, width, height = self.area
        kept = np.zeros(self.sensor[::-1], bool)
        kept[top : top + height, left : left + width] = True
        for x, y in self.hot_pixels:
            kept[y, x] = False
        return kept


Preprocessing = Annotated[ImageInput | EventInput, Field(discriminator="kind")]


def parse_preprocessing(stored: dict[str, Any]) -> ImageInput | EventInput:
    return TypeAdapter(Preprocessing).validate_python(stored)


class ReadOptions(NamedTuple):
    """What is known of a file from outside it."""

    explicit: ReadingSettings  # for this file: it overrides what the file says
    trained: ReadingSettings = ReadingSettings()  # of a model's data: it only fills the gaps


def cropped_size(
    name: str, sensor: tuple[int, int], crop: tuple[int, int, int, int] | None
) -> tuple[int, int]:
    """The width and height that remain of the sensor. The crop must lie inside it."""
    left, top, width, height = crop or (0, 0, *sensor)
    if left + width > sensor[0] or top + height > sensor[1]:
        raise DataError(f"{name}: `crop` reaches past the sensor of {sensor[0]}×{sensor[1]}.")
    return width, height
