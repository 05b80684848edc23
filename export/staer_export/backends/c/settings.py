"""The C library's inputs besides the graph: the user's settings, and the sensor's."""

from dataclasses import astuple, dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from staer_frontend import MelBank, Scaling

_USUAL_CLASSES = 128
# Files of these names would take the place of the example's, or of the compiler's own.
_TAKEN = ("example", "features", "stddef", "stdint", "stdio", "string", "strings")


class CSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    prefix: str = Field("staer", pattern=r"^[a-z][a-z0-9_]{0,31}$")
    max_classes: int | None = Field(None, ge=1, le=65536)
    new_classes: int = Field(16, ge=0, le=1024)
    schedule: Literal["auto", "layers", "steps"] = "auto"

    @field_validator("prefix")
    @classmethod
    def _is_free(cls, prefix: str) -> str:
        if prefix in _TAKEN:
            raise ValueError("another file has that name")
        return prefix

    def class_limit(self, classes: int) -> int:
        return self.max_classes or max(_USUAL_CLASSES, 2 * classes)


@dataclass(frozen=True)
class Camera:
    """How events become frames."""

    sensor: tuple[int, int]  # width and height
    crop: tuple[int, int, int, int]  # left, top, width and height
    downscale: int
    hot_pixels: tuple[tuple[int, int], ...]  # x and y
    window_us: int  # 0 where a sample is a whole recording
    stride_us: int  # from one window to the next
    shares: int  # the equal parts that a sample's time is cut into and its steps take

    @property
    def facts(self) -> object:
        """What firmware and its weights must agree on, as JSON can hold it."""
        return astuple(self)


@dataclass(frozen=True)
class Signal:
    """How raw samples become frames."""

    front_end: MelBank | Scaling
    channel_names: tuple[str, ...] = ()

    @property
    def facts(self) -> object:
        return self.front_end.model_dump()


Sensor = Camera | Signal
