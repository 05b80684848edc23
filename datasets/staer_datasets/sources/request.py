from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from ..errors import DataError
from ..preparation import EventInput, ImageInput, Preparation
from ..settings import DataSettings

Kind = TypeVar("Kind", ImageInput, EventInput)
_HOLDS = {ImageInput: "images", EventInput: "event recordings"}


@dataclass(frozen=True)
class Request:
    """What every source is told about the samples wanted of it."""

    name: str
    settings: DataSettings
    steps: int
    preparation: Preparation | None

    def with_defaults(self, known: dict[str, Any]) -> Self:
        """`known` stands in for the settings that the user left out."""
        unset = {key: value for key, value in known.items() if getattr(self.settings, key) is None}
        return replace(self, settings=self.settings.model_copy(update=unset))

    def fixed_preparation(self, kind: type[Kind]) -> Kind | None:
        """A trained model's preparation, if there is one; it must be for this kind of data."""
        if self.preparation is None or isinstance(self.preparation, kind):
            return self.preparation
        raise DataError(
            f"{self.name}: holds {_HOLDS[kind]}, but the model was trained on "
            f"{_HOLDS[type(self.preparation)]}. Give it data of that kind."
        )
