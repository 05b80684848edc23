"""Recipes: reading and checking them, resolving them, and listing their settings."""

import difflib
import os
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Self, Union, get_args, get_origin

import tomli_w
from pydantic import ConfigDict, ValidationError

from staer_datasets.progress import log
from staer_datasets.settings import About, DataSettings, Role, Settings
from staer_export.errors import explain_problem
from staer_export.formats import Format

from . import network_names
from .registry import METHODS
from .settings import (
    Augmentation,
    HeadName,
    LearningSettings,
    NetworkSettings,
    RecipeError,
    RunningSettings,
    SelectionName,
)

_FORMAT = Format(1)


class Recipe(RunningSettings, LearningSettings, NetworkSettings, DataSettings):
    """The settings of a run, as the user gave them.

    A recipe may also hold tables that are named after methods. They stay plain dicts until a run is
    planned, so that reading a recipe imports no method.
    """

    model_config = ConfigDict(extra="allow")

    def model_post_init(self, _: Any) -> None:
        unknown = {
            key: value
            for key, value in self.method_tables.items()
            if not (isinstance(value, dict) and (key == self.method or key in METHODS))
        }
        if unknown:
            problems: Any = [
                {"type": "extra_forbidden", "loc": tuple(key.split(".", 1)), "input": value}
                for key, value in (flatten(unknown) or unknown).items()
            ]
            raise ValidationError.from_exception_data(type(self).__name__, problems)

    @classmethod
    def load(cls, source: "Recipe | str | os.PathLike[str] | None" = None, **settings: Any) -> Self:
        """Read a recipe from a TOML file or another recipe, with `settings` overriding it."""
        stated: dict[str, Any] = {}
        if isinstance(source, Recipe):
            stated = source.model_dump(exclude_unset=True)
        elif source is not None:
            if not (stated := read_toml(Path(source))):
                log.warning(f"{source}: holds no settings, so the defaults are used.")
            _FORMAT.check(Path(source), {"format": stated.pop("format", _FORMAT.number)})
            stated = network_names.located(stated, Path(source))
        overrides = flatten({key: value for key, value in settings.items() if value is not None})
        try:
            return cls.model_validate(_nest(flatten(stated) | overrides))
        except ValidationError as error:
            file = None if isinstance(source, Recipe) else source
            raise RecipeError(_explained(error, file=file, overrides=overrides)) from None

    @staticmethod
    def shared_table_name(kind: type[Settings]) -> str | None:
        """The name of the table of exactly this class that every recipe has, if there is one."""
        fields = Recipe.model_fields.items()
        return next((name for name, field in fields if type(field.default) is kind), None)

    @property
    def method_tables(self) -> dict[str, Any]:
        return self.model_extra or {}

    def without_tables_but(self, method: str) -> "Recipe":
        """Drop other methods' tables, so that a stored run never depends on their packages."""
        others = set(self.method_tables) - {method}
        return Recipe.model_validate(self.model_dump(exclude_unset=True, exclude=others))

    def table(self, name: str, defaults: Settings) -> Settings:
        """Return a method's table, checked against the settings that the method declares."""
        stated = self.method_tables.get(name, {})
        try:
            return type(defaults).model_validate(defaults.model_dump(exclude_unset=True) | stated)
        except ValidationError as error:
            raise RecipeError(_explained(error, name, type(defaults).model_fields)) from None

    def stated(self) -> dict[str, Any]:
        """The settings that were given and not left to a default, by dotted key."""
        return flatten(self.model_dump(mode="json", exclude_unset=True, exclude_none=True))

    def flat(self) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json"))

    def to_toml(self) -> str:
        return tomli_w.dumps(
            {"format": _FORMAT.number, **self.model_dump(mode="json", exclude_none=True)}
        )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RecipeError(f"{path}: can't be read as TOML in UTF-8 ({error}).") from error


def flatten(settings: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def _nest(flat: dict[str, Any]) -> dict[str, Any]:
    values, tables = {}, defaultdict[str, dict[str, Any]](dict)
    for key, value in flat.items():
        table, _, inner = key.partition(".")
        if inner and table not in flat:
            tables[table][inner] = value
        else:
            values[key] = value
    return values | {name: _nest(table) for name, table in tables.items()}


def _explained(
    error: ValidationError,
    table: str = "",
    in_table: Collection[str] = (),
    file: object = None,
    overrides: Collection[str] = (),
) -> str:
    def explain(problem: Any) -> str:
        key = ".".join(part for part in (table, *problem["loc"]) if part and isinstance(part, str))
        place = f"{file}: " if file and key not in overrides else ""
        if problem["type"] != "extra_forbidden":
            return place + explain_problem(problem, table and f"{table}.")
        if in_table:
            return f"`{key}` is not a setting. The table `{table}` has {', '.join(in_table)}."
        known = Recipe().flat()
        alike = [name for name in known if name.split(".")[-1] == problem["loc"][-1]]
        near = difflib.get_close_matches(key, alike or known, 1, cutoff=0 if alike else 0.6)
        remedy = f"Did you mean `{near[0]}`?" if near else "docs/recipes.md lists them."
        return f"{place}`{key}` is not a setting. {remedy}"

    return " ".join(map(explain, error.errors()))


class ResolvedAugmentation(Augmentation):
    shift: int = 0
    rotate: float = 0.0
    zoom: float = 0.0
    drop: float = 0.0
    stretch: float = 0.0
    gain: float = 0.0
    noise: float = 0.0
    mask: int = 0
    negatives: float = 0.0


class Resolved(Recipe):
    """A recipe in which the data and the machine have decided every open setting.

    Training code is given this class. The values' limits have already been checked by `Recipe`.
    """

    steps: int
    mean: list[float]
    std: list[float]
    selection: SelectionName
    head: HeadName = "balanced"
    epochs: int
    min_steps: int = 1
    replay_batch_size: int
    augment: ResolvedAugmentation = ResolvedAugmentation()
    deploy: list[str]
    kernel: Literal["plain", "fast"]
    compiled: bool
    precision: Literal["fp32", "bf16"]
    threads: int

    @classmethod
    def of(cls, recipe: Recipe, source: object = "The recipe") -> Self:
        """Convert a complete recipe, such as a run's. `source` names it in the error message."""
        try:
            resolved = cls.model_validate(recipe.model_dump(exclude_none=True))
            left_open = "device" if resolved.device == "auto" else None
        except ValidationError as error:
            left_open = str(error.errors()[0]["loc"][0])
        if left_open:
            raise RecipeError(f"{source}: leaves `{left_open}` open. Undo any change to it.")
        return resolved


class Declared(NamedTuple):
    """One setting's declaration, from which its flag and its row in the manual are made."""

    key: str  # such as `staer.beta`
    default: Any
    annotation: Any
    about: About

    @property
    def scalar(self) -> type:
        """The type that the setting's flag takes. A list or a size is given as text."""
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
        """The setting's description, followed by its choices if it has a fixed list of them."""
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
