"""What `export` is told for a target, such as `c.prefix`. A bundle keeps it for the next export."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError

from staer_export import ExportError
from staer_export.manifest import Description

from . import target_named

TargetSettings = Mapping[str, Mapping[str, Any]]


def checked_settings(dotted: Mapping[str, Any], names: Collection[str]) -> TargetSettings:
    """By target. Each must be one of those that are written."""
    known = {
        f"{name}.{key}"
        for name in names
        for key in getattr(target_named(name).settings, "model_fields", ())
    }
    by_target: dict[str, dict[str, Any]] = {}
    for key, value in dotted.items():
        if key not in known:
            others = f"They have {', '.join(sorted(known))}." if known else "They have none."
            raise ExportError(f"`{key}` is not a setting of the formats in `--to`. {others}")
        name, _, inner = key.partition(".")
        by_target.setdefault(name, {})[inner] = value
    for name, given in by_target.items():
        settings = target_named(name).settings
        assert settings is not None
        try:
            settings.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join([name, *map(str, problem["loc"][:1])])
            cause = problem["msg"].removeprefix("Value error, ")
            raise ExportError(
                f"`{key}` can't be {problem['input']!r}: {cause[0].lower()}{cause[1:]}."
            ) from None
    return by_target


def with_settings(description: Description, settings: TargetSettings) -> Description:
    kept = description.target_settings
    given = {name: {**kept.get(name, {}), **values} for name, values in settings.items()}
    return description.model_copy(update={"target_settings": kept | given})
