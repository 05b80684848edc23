"""The front end for motion and other slow signals: a sum of `hop` samples, scaled by channel.

    feature = (gain·Σ samples + offset) >> 24, clipped to 0–255

The sum fits 32 bits and the product 64. Each sample is first clipped to 24 bits.
"""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

MAX_SAMPLE = 2**23 - 1
MAX_HOP = 256
MAX_GAIN = 2**30
GAIN_BITS = 24
AT_MEAN = 128  # the feature of a sensor's channel that has its training mean


class Scaling(BaseModel):
    """Takes 32-bit samples with one value for each channel."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    kind: Literal["scaling"] = "scaling"
    rate: PositiveFloat | None = None  # Hz; None if the recordings had neither times nor a rate
    hop: int = Field(ge=1, le=MAX_HOP)
    units: tuple[PositiveFloat, ...] = Field(min_length=1)  # what a sample of 1 is, in the files
    gains: tuple[Annotated[int, Field(ge=0, le=MAX_GAIN)], ...]
    offsets: tuple[Annotated[int, Field(ge=-(2**62), le=2**62)], ...]
    # A short clip goes on with its last sample, as a sensor at rest does. Spikes go on with zeros.
    holds_last: bool = True

    dtype: ClassVar[type] = np.int32

    @model_validator(mode="after")
    def _has_every_channel(self) -> Self:
        if not len(self.units) == len(self.gains) == len(self.offsets):
            raise ValueError("each channel needs a unit, a gain and an offset")
        return self

    @property
    def channels(self) -> int:
        return len(self.gains)

    @property
    def features(self) -> int:
        return self.channels

    def frames(self, samples: np.ndarray) -> np.ndarray:
        """Turn samples `[length, channels]` into uint8 `[length // hop, channels]`."""
        count = len(samples) // self.hop
        limited = samples[: count * self.hop].clip(-MAX_SAMPLE, MAX_SAMPLE)
        sums = limited.reshape(count, self.hop, self.channels).sum(axis=1, dtype=np.int64)
        scaled = (sums * np.array(self.gains) + np.array(self.offsets)) >> GAIN_BITS
        return scaled.clip(0, 255).astype(np.uint8)
