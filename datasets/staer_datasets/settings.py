"""The part of a recipe that says how data is read and divided."""

import re
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
)

from .labels import label_text
from .limits import MAX_SIDE

Label = Annotated[str, BeforeValidator(label_text)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Milliseconds = Annotated[float, Field(ge=0.001, le=1e9)]


def _size(value: object) -> object:
    return re.split(r"\s*[x×,]\s*", value.strip().lower()) if isinstance(value, str) else value


Size = Annotated[tuple[Side, Side], BeforeValidator(_size)]  # width and height, or "640x480"


def _column_order(text: str) -> str:
    order = re.sub(r"[\s,;]", "", text.lower())
    if sorted(order.replace("_", "")) != sorted("txyp"):
        raise ValueError("name t, x, y and p once each, with _ for a column to pass over")
    return order


class Settings(BaseModel):
    """A misspelt key is an error, and nothing changes after checking."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PreparationSettings(Settings):
    """How a file becomes a sample. The first training data fixes these for good."""

    image_size: Size | None = None
    channels: Literal[1, 3] | None = None

    sensor_size: Size | None = None
    crop: tuple[NonNegativeInt, NonNegativeInt, Side, Side] | None = None  # x, y, width, height
    downscale: PositiveInt | None = None
    window: Milliseconds | None = None
    stride: Milliseconds | None = None
    # Pixels with this many times the events of the busiest 1% of pixels are ignored.
    hot_pixels: float | None = Field(None, gt=1)


class ReadingSettings(Settings):
    """What a recording doesn't say about itself."""

    columns: Annotated[str, AfterValidator(_column_order)] | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    one_based: bool | None = None  # whether x and y count from 1
    decimal_mark: Literal[".", ","] | None = None  # the other one groups thousands
    array: str | None = None  # which events, where a file holds several sets
    address_layout: Literal["dvs128", "davis", "dvs640"] | None = None  # of AEDAT 2.0

    @property
    def reading(self) -> "ReadingSettings":
        return ReadingSettings(**self.model_dump(include=set(ReadingSettings.model_fields)))


class DataSettings(PreparationSettings, ReadingSettings):
    limit: PositiveInt | None = None
    test_limit: PositiveInt | None = None
    holdout: float = Field(0.2, gt=0, lt=1)
    # Nothing is held out of a class that would be left with fewer recordings or images than this.
    min_train: PositiveInt | None = None
    validation: float = Field(0.0, ge=0, lt=1)
    # Apart from the run's seed, so that runs of different seeds share their test samples.
    split_seed: int = Field(0, ge=0)
    classes_per_task: PositiveInt | None = None
    tasks: list[Annotated[list[Label], Field(min_length=1)]] | None = Field(None, min_length=1)
    domains: Literal["rotated", "permuted", "folders"] | None = None
    domain_count: int = Field(5, ge=1, le=100)
