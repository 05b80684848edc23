"""The part of a recipe that says how data is read and divided."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from .labels import label_text
from .limits import MAX_SIDE

Label = Annotated[str, BeforeValidator(label_text)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Settings(BaseModel):
    """A misspelt key is an error, and nothing changes after checking."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataSettings(Settings):
    limit: PositiveInt | None = None
    test_limit: PositiveInt | None = None
    holdout: float = Field(0.2, gt=0, lt=1)
    validation: float = Field(0.0, ge=0, lt=1)
    # Apart from the run's seed, so that runs of different seeds share their test samples.
    split_seed: int = Field(0, ge=0)
    classes_per_task: PositiveInt | None = None
    tasks: list[Annotated[list[Label], Field(min_length=1)]] | None = Field(None, min_length=1)
    image_size: tuple[Side, Side] | None = None  # width, height
    channels: Literal[1, 3] | None = None
