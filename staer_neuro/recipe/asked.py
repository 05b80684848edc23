"""A recipe as it was asked for: read from TOML, flags and keywords, and checked."""

import difflib
import os
import tomllib
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import ConfigDict, ValidationError

from staer_datasets.progress import log
from staer_datasets.settings import DataSettings, Settings
from staer_export.errors import explain_problem
from staer_export.formats import Format

from . import places
from .errors import RecipeError
from .registry import METHODS
from .settings import LearningSettings, NetworkSettings, RunningSettings

_FORMAT = Format(1)


class Recipe(RunningSettings, LearningSettings, NetworkSettings, DataSettings):
    """Beside its own settings it carries tables that are named after methods, as plain dicts.

    Those are checked when a run is planned, so that reading a recipe loads no method.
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
        """A recipe from a TOML file or another recipe, with `settings` overriding it."""
        stated: dict[str, Any] = {}
        if isinstance(source, Recipe):
            stated = source.model_dump(exclude_unset=True)
        elif source is not None:
            if not (stated := read_toml(Path(source))):
                log.warning(f"{source}: holds no settings, so the defaults are used.")
            _FORMAT.check(Path(source), {"format": stated.pop("format", _FORMAT.number)})
            stated = places.located(stated, Path(source))
        overrides = flatten({key: value for key, value in settings.items() if value is not None})
        try:
            return cls.model_validate(_nest(flatten(stated) | overrides))
        except ValidationError as error:
            file = None if isinstance(source, Recipe) else source
            raise RecipeError(_explained(error, file=file, overrides=overrides)) from None

    @property
    def method_tables(self) -> dict[str, Any]:
        return self.model_extra or {}

    def without_tables_but(self, method: str) -> "Recipe":
        """A run stores only its own method's, so that it never depends on another's package."""
        others = set(self.method_tables) - {method}
        return Recipe.model_validate(self.model_dump(exclude_unset=True, exclude=others))

    def table(self, name: str, defaults: Settings) -> Settings:
        """A method's table, checked against the settings that the method declares."""
        stated = self.method_tables.get(name, {})
        try:
            return type(defaults).model_validate(defaults.model_dump(exclude_unset=True) | stated)
        except ValidationError as error:
            raise RecipeError(_explained(error, name, type(defaults).model_fields)) from None

    def stated(self) -> dict[str, Any]:
        """What was asked for and not left to a default, by dotted key."""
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
