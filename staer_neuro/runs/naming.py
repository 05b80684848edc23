"""Whether `network` and `init` name anything, and whether that has changed. It needs no torch."""

import os
from contextlib import suppress
from pathlib import Path

from staer_export import BundleError
from staer_export.bundle.manifest import MANIFEST, file_record, read_manifest

from ..recipe import Recipe, places
from ..recipe.errors import RecipeError
from .errors import RunError
from .store import Run


def check_origin(asked: Recipe, out: str | os.PathLike[str]) -> None:
    """A run that has been started has its network, so the origin may be gone."""
    if asked.is_own and not Run(out).is_started and (problem := why_missing(asked)):
        raise RecipeError(problem)


def why_missing(asked: Recipe) -> str | None:
    key, place = asked.origin
    path = places.file_of(place)
    if run_that_names(asked):
        return None
    if key == "init":
        cause = None if path.is_dir() else "there is no such folder"
    elif places.short_name(key, place).startswith(places.IN_PYTHON):
        cause = "that stands for a module which was passed in Python"
    elif path.suffix == ".py" and not places.is_module(place):
        cause = "it names no function"
    elif path.is_dir():
        cause = "that is a folder, and a run or a bundle goes in `init`"
    else:
        cause = None if path.is_file() else "there is no such file"
    return cause and f"`{key}` can't be {place!r}: {cause}. Give {places.CHOICES[key]}."


def run_that_names(asked: Recipe) -> Run | None:
    """The run whose own recipe.toml was given as the recipe: its stored network is meant."""
    key, place = asked.origin
    run = Run(Path(place).parent)
    is_it = run.is_started and run.recipe.origin == (key, places.short_name(key, place))
    return run if is_it else None


def mark_of(asked: Recipe) -> str:
    """A hash of what the origin now holds, taken without running it. Empty if it is gone."""
    path = places.file_of(asked.origin[1])
    with suppress(OSError, BundleError, RunError):
        if (path / MANIFEST).is_file():
            return read_manifest(path).hash
        if (run := Run(path)).exists:
            path = run.checkpoint(run.last_task)
        return file_record(path).sha256
    return ""
