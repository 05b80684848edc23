"""The description of how a file becomes a sample.

The first training data fixes it. Runs and bundles store it, so that later input is treated alike.
"""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import (
    Field,
    PositiveInt,
    TypeAdapter,
)

from staer_frontend import FrontEnd, padded

from .errors import MAX_STEPS, DataError
from .settings import Milliseconds, ReadingSettings, Settings, Side

# Larger input is scaled down unless the recipe says otherwise, since cost grows with the area.
DEFAULT_MAX_SIDE = 64


class ImageInput(Settings):
    """The size and colour mode that images are converted to."""

    kind: Literal["image"] = "image"
    channels: int
    height: int
    width: int
    white: PositiveInt | None = None  # the value of white in dim 16-bit grey images, such as 4095

    @property
    def sample_shape(self) -> tuple[int, int, int, int]:
        return 1, self.channels, self.height, self.width

    @property
    def step_seconds(self) -> None:
        return None


class EventInput(Settings):
    """How a recording is cropped, downscaled, cut into windows and binned into frames."""

    # "steps" is for a network whose time step has a fixed length. Each frame that is already binned
    # is then one step, and a recording gives only its first window unless there is a `stride`.
    kind: Literal["events", "steps"] = "events"
    channels: int = 2
    height: int
    width: int
    bins: int
    # Set if the training data was already binned, into this many bins. A raw recording is then
    # binned into as many first, so that its bins get the same boundaries.
    source_bins: PositiveInt | None = None

    sensor_size: tuple[Side, Side] | None = None
    sensor_is_stated: bool = False  # whether the files themselves declared the sensor size
    crop: tuple[int, int, int, int] | None = None
    downscale: PositiveInt = 1
    hot_pixels: list[tuple[int, int]] = Field([])  # the (x, y) of pixels to ignore
    window: Milliseconds | None = None  # None makes a whole recording one sample
    stride: Milliseconds | None = None
    # The settings that the training data was read with. They fill in what another file leaves open.
    reading: ReadingSettings = ReadingSettings()

    @property
    def source(self) -> Literal["events"]:
        """What the samples come from, as a `SignalInput` names it."""
        return "events"

    @property
    def sample_shape(self) -> tuple[int, int, int, int]:
        return self.bins, self.channels, self.height, self.width

    @property
    def steps(self) -> int:
        return self.bins // 2

    @property
    def step_seconds(self) -> float | None:
        """None without a window, since each recording is then divided by its own length."""
        return self.window / 1000 / self.steps if self.window else None

    @property
    def shares(self) -> int:
        """The equal parts that a sample's time is cut into. Each step takes a run of them."""
        return self.steps if self.window else self.source_bins or self.steps

    @property
    def takes_first_window(self) -> bool:
        return self.kind == "steps" and not self.stride

    @property
    def sensor(self) -> tuple[int, int]:
        return self.sensor_size or (self.width, self.height)

    @property
    def sensor_override(self) -> tuple[int, int] | None:
        """The size to impose on a file. None if the training files declared their own."""
        return None if self.sensor_is_stated else self.sensor

    @property
    def window_us(self) -> int | None:
        return round(self.window * 1000) if self.window else None

    @property
    def stride_us(self) -> int:
        return round((self.stride or self.window or 0) * 1000)

    @property
    def area(self) -> tuple[int, int, int, int]:
        """The (left, top, width, height) of the crop, or else of the whole sensor."""
        return self.crop or (0, 0, *self.sensor)

    @property
    def kept_pixels(self) -> np.ndarray:
        """A mask `[y, x]` of the sensor's pixels that are inside the crop and not hot."""
        left, top, width, height = self.area
        kept = np.zeros(self.sensor[::-1], bool)
        kept[top : top + height, left : left + width] = True
        for x, y in self.hot_pixels:
            kept[y, x] = False
        return kept


class SignalInput(Settings):
    """How sound, a sensor's channels or a line of spikes become one frame for each step."""

    kind: Literal["signal"] = "signal"
    source: Literal["sound", "sensor", "spikes"]
    front_end: FrontEnd
    steps: int = Field(ge=2, le=MAX_STEPS)

    columns: tuple[str, ...] = ()  # the names of a sensor's channels, in the front end's order
    sensor_size: tuple[Side, Side] | None = None  # for spikes, the channels of the line, and 1
    downscale: PositiveInt = 1  # how many of those channels are summed into one
    window: Milliseconds | None = None  # None makes a whole clip one sample
    stride: Milliseconds | None = None
    # The settings that the training data was read with. They fill in what another file leaves open.
    reading: ReadingSettings = ReadingSettings()

    @property
    def channels(self) -> int:
        return self.front_end.features

    @property
    def height(self) -> int:
        return 1

    @property
    def width(self) -> int:
        return 1

    @property
    def sample_shape(self) -> tuple[int, int, int, int]:
        return self.steps, self.channels, 1, 1

    @property
    def length(self) -> int:
        """The raw samples of each channel that the steps take."""
        return self.steps * self.front_end.hop

    @property
    def step_seconds(self) -> float | None:
        rate = self.front_end.rate
        return self.front_end.hop / rate if rate else None

    def samples_in(self, milliseconds: float) -> int:
        """How many raw samples last this long, and at least one. The front end must have a rate."""
        assert self.front_end.rate
        return max(1, round(milliseconds * self.front_end.rate / 1000))

    def frames_of(self, clip: np.ndarray) -> np.ndarray:
        """Turn up to `length` raw samples, `[samples, channels]`, into one sample of frames."""
        whole = padded(self.front_end, clip, self.steps)
        return self.front_end.frames(whole).reshape(self.sample_shape)


Preprocessing = Annotated[ImageInput | EventInput | SignalInput, Field(discriminator="kind")]


def parse_preprocessing(stored: dict[str, Any]) -> ImageInput | EventInput | SignalInput:
    return TypeAdapter(Preprocessing).validate_python(stored)


class ReadOptions(NamedTuple):
    """The two sets of settings that a file is read with."""

    explicit: ReadingSettings  # set by the user; these override the file
    trained: ReadingSettings = ReadingSettings()  # a model's; these fill in what the file omits


def cropped_size(
    name: str, sensor: tuple[int, int], crop: tuple[int, int, int, int] | None
) -> tuple[int, int]:
    """The width and height that remain of the sensor. The crop must lie inside it."""
    left, top, width, height = crop or (0, 0, *sensor)
    if left + width > sensor[0] or top + height > sensor[1]:
        raise DataError(f"{name}: `crop` reaches past the sensor of {sensor[0]}×{sensor[1]}.")
    return width, height
