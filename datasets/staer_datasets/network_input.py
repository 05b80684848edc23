"""Choosing the preprocessing for an existing network, whose input shape and time step are fixed."""

import math
from dataclasses import dataclass
from operator import le
from typing import Any

from .errors import MAX_STEPS, DataError
from .frames import MAX_COUNT
from .preprocessing import EventInput, ImageInput, Preprocessing, SignalInput, cropped_size
from .settings import DataSettings

Shape = tuple[int, int, int]
Sides = tuple[int, int]  # width and height
MAX_ENLARGEMENT = 4  # enlarging an image further adds no detail, and cost grows with the area


@dataclass(frozen=True)
class NetworkInput:
    shape: Shape  # (C, H, W); a vector is (C, 1, 1)
    dt: float  # a step's length, in seconds
    steps: int | None = None  # None takes as many steps as the data has
    any_size: bool = False  # whether it also takes images of other sizes

    @property
    def step_ms(self) -> float:
        return 1000 * self.dt

    @property
    def is_flat(self) -> bool:
        return self.shape[1:] == (1, 1)

    def for_images(self, name: str, sides: Sides, channels: int, given: DataSettings) -> ImageInput:
        if self.any_size:
            share = min(1, MAX_ENLARGEMENT * max(sides) / max(self.shape[1:]))
            usual = round(self.shape[2] * share), round(self.shape[1] * share)
            width, height = given.image_size or usual
            return ImageInput(channels=self.shape[0], height=height, width=width)
        sides = given.image_size or sides
        for count in [given.channels] if given.channels else [channels, 1, 3]:
            if found := self._sides(count, sides):
                width, height = given.image_size or found
                preprocessing = ImageInput(channels=count, height=height, width=width)
                if fits(preprocessing.sample_shape[1:], self.shape):
                    return preprocessing
        holds = f"images or sequences of shape ({sides[1]}, {sides[0]})"
        raise self._shape_error(name, holds, "`image_size` and `channels`, if they are images")

    def for_recordings(
        self, name: str, seen: Sides, is_declared: bool, length_us: float, given: DataSettings
    ) -> EventInput:
        """`seen` is the sensor size if `is_declared`, and otherwise the extent of the events."""
        sensor, crop = given.sensor_size or seen, given.crop
        is_known = is_declared or bool(given.sensor_size)
        if crop and not is_known:
            sensor = max(seen[0], crop[0] + crop[2]), max(seen[1], crop[1] + crop[3])
        area = cropped_size(name, sensor, crop)
        fit = self._downscaled(2, area, given.downscale, may_grow=not (is_known or crop))
        if not fit:
            remedy = "`sensor_size`, `crop` or `downscale`"
            raise self._shape_error(
                name, f"OFF and ON events on {area[0]}×{area[1]} pixels", remedy
            )
        (width, height), downscale = fit
        steps = self.steps or self._steps_in(name, given.window or length_us / 1000)
        return self._fixed_step_input(
            (2, height, width),
            steps,
            given,
            sensor_size=sensor if is_known or crop else (width * downscale, height * downscale),
            sensor_is_stated=is_declared and not given.sensor_size,
            crop=crop,
            downscale=downscale,
            stride=given.stride,
        )

    def for_frames(self, name: str, shape: tuple[int, ...], given: DataSettings) -> EventInput:
        """Choose the preprocessing for frames that are already binned, of shape `[F, C, H, W]`."""
        length, channels, height, width = shape
        if not self.steps and length > MAX_STEPS:
            raise DataError(f"{name}: has {length} frames. Give `steps`, of {MAX_STEPS} at most.")
        steps = self.steps or length
        if fits(shape[1:], self.shape) and not given.downscale:
            taken = (channels, height, width) if self.is_flat else self.shape
            return self._fixed_step_input(taken, steps, given)
        if not (fit := self._downscaled(channels, (width, height), given.downscale)):
            raise self._shape_error(name, f"frames of shape {shape[1:]}", "`downscale`")
        sides, downscale = fit
        scaled = {"sensor_size": (width, height), "downscale": downscale}
        return self._fixed_step_input((channels, sides[1], sides[0]), steps, given, **scaled)

    def without_data(self, name: str, given: DataSettings, steps: int) -> Preprocessing:
        """Guess from the shape alone: two channels mean events, and one or three mean images."""
        channels, height, width = self.shape
        is_map = min(height, width) > 1
        steps = self.steps or (self._steps_in(name, given.window) if given.window else steps)
        if given.image_size or given.channels or (is_map and channels in (1, 3)):
            return self.for_images(name, (width, height), 1, given)
        if given.sensor_size or given.crop or given.downscale or (is_map and channels == 2):
            timed = NetworkInput(self.shape, self.dt, steps)
            return timed.for_recordings(name, (width, height), False, 0, given)
        return self._fixed_step_input(self.shape, steps, given)

    def _fixed_step_input(
        self, shape: Shape, steps: int, given: DataSettings, **more: Any
    ) -> EventInput:
        window = given.window or round(steps * self.step_ms, 6)
        if not 0.001 <= window <= 1e9:
            raise DataError(
                f"{steps} steps of {self.dt:g} s last {window:g} ms, which no recording can be cut "
                "to. Give `dt` in seconds, or a sample's length in ms as `window`."
            )
        sizes: dict[str, Any] = dict(zip(("channels", "height", "width"), shape, strict=True))
        return EventInput(
            kind="steps", **sizes, bins=2 * steps, window=window, reading=given.reading, **more
        )

    def _steps_in(self, name: str, length_ms: float) -> int:
        steps = max(1, round(length_ms / self.step_ms))
        if steps > MAX_STEPS:
            raise DataError(
                f"{name}: {length_ms:g} ms are {steps} steps of {self.step_ms:g} ms, and the "
                f"limit is {MAX_STEPS}. Give fewer `steps`, or a longer `dt`."
            )
        return steps

    def _sides(self, channels: int, near: Sides) -> Sides | None:
        """The width and height that the network takes with this many channels, or None.

        A flat input is read as a map of the size `near`, or else as a square.
        """
        if not self.is_flat:
            return (self.shape[2], self.shape[1]) if channels == self.shape[0] else None
        side = math.isqrt(self.shape[0] // channels)
        found = (s for s in (near, (side, side)) if channels * s[0] * s[1] == self.shape[0])
        return next(found, None)

    def _downscaled(
        self, channels: int, area: Sides, downscale: int | None, may_grow: bool = False
    ) -> tuple[Sides, int] | None:
        """Return the network's sides, and the smallest factor that downscales `area` to them."""
        for factor in [downscale] if downscale else range(1, max(area) + 1):
            scaled = -(-area[0] // factor), -(-area[1] // factor)
            sides = self._sides(channels, scaled)
            if sides == scaled or (sides and may_grow and all(map(le, scaled, sides))):
                return sides, factor
            may_grow = False  # otherwise any sensor would fit, once it was shrunk far enough
        return None

    def _shape_error(self, name: str, holds: str, settings: str) -> DataError:
        takes = f"{self.shape[0]} values" if self.is_flat else f"shape {self.shape}"
        return DataError(
            f"{name}: has {holds}, and the network takes {takes} at each step. Give data of that "
            f"shape, or bring it there with {settings}."
        )


def plain_scaling(preprocessing: Preprocessing) -> tuple[list[float], list[float]]:
    """The mean and std that own networks expect: counts unscaled, and all else from 0 to 1."""
    are_counts = isinstance(preprocessing, EventInput) or (
        isinstance(preprocessing, SignalInput) and preprocessing.source == "spikes"
    )
    return [0.0], [1.0 if are_counts else float(MAX_COUNT)]


def fits(given: tuple[int, ...], taken: Shape) -> bool:
    """Whether two shapes are equal, apart from axes of length 1 or one of them being flattened."""
    if math.prod(given) != math.prod(taken):
        return False
    return len(given) == 1 or taken[1:] == (1, 1) or _squeezed(given) == _squeezed(taken)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)
