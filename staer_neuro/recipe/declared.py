"""What the declarations say: for the flags, the manual's tables, and the checks on resuming."""

from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from staer_datasets.settings import About, Role, Settings

from .asked import Recipe


class Declared(NamedTuple):
    key: str  # dotted
    default: Any
    annotation: Any
    about: About

    @property
    def scalar(self) -> type:
        """What a flag takes. A list or a size is given as text."""
        return self._bare if self._bare in (bool, int, float) else str

    @property
    def _bare(self) -> Any:
        """The annotation without `| None` and without its limits."""
        kind = self.annotation
        while get_origin(kind) in (Union, UnionType, Annotated):
            kind = get_args(kind)[0]
        return kind

    @property
    def meaning(self) -> str:
        """With the values to choose from, where there are only a few."""
        choices = [f"`{c}`" for c in get_args(self._bare) if get_origin(self._bare) is Literal]
        listed = f": {', '.join(choices[:-1])} or {choices[-1]}" if choices else ""
        return self.about.meaning + listed


def declared(settings: type[Settings] = Recipe, prefix: str = "") -> Iterator[Declared]:
    for name, field in settings.model_fields.items():
        if isinstance(field.default, Settings):
            yield from declared(type(field.default), f"{name}.")
        else:
            extra: Any = field.json_schema_extra
            yield Declared(prefix + name, field.default, field.annotation, extra["about"])


def keys_that_are(*roles: Role) -> set[str]:
    return {setting.key for setting in declared() if setting.about.role in roles}
