"""How a file becomes a sample. It is fixed by the first training data, and kept in bundles."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from .settings import Settings

# Larger input is scaled down unless the recipe says otherwise: the cost grows with the area.
DEFAULT_MAX_SIDE = 64


class ImageInput(Settings):
    kind: Literal["image"] = "image"
    channels: int
    height: int
    width: int

    @property
    def sample_shape(self) -> tuple[int, int, int, int]:
        return 1, self.channels, self.height, self.width


class EventInput(Settings):
    kind: Literal["events"] = "events"
    channels: int = 2
    height: int
    width: int
    bins: int
    window: float | None = None

    @property
    def sample_shape(self) -> tuple[int, int, int, int]:
        return self.bins, self.channels, self.height, self.width


Preparation = Annotated[ImageInput | EventInput, Field(discriminator="kind")]


def parse_preparation(stored: dict[str, Any]) -> ImageInput | EventInput:
    return TypeAdapter(Preparation).validate_python(stored)
