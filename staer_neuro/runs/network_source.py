"""Checking, without torch, that the user's network exists and whether it has changed."""

import os
from contextlib import suppress
from pathlib import Path

from staer_export import BundleError
from staer_export.bundle.manifest import MANIFEST, file_record, read_manifest

from ..errors import RunError
from ..recipe import Recipe, RecipeError, network_names
from .store import Run


def check_origin(asked: Recipe, out: str | os.PathLike[str]) -> None:
    """Refuse a missing network, unless the run in `out` has started and so has its own copy."""
    if asked.is_own and not Run(out).is_started and (problem := why_missing(asked)):
        raise RecipeError(problem)


def why_missing(asked: Recipe) -> str | None:
    """Return a message if the user's network can't be found, and otherwise None."""
    key, place = asked.origin
    path = network_names.file_of(place)
    if run_that_names(asked) or (key == "network" and network_names.is_timm(place)):
        return None
    if key == "init":
        cause = None if path.is_dir() else "there is no such folder"
    elif network_names.short_name(key, place).startswith(network_names.IN_PYTHON):
        cause = "that stands for a module which was passed in Python"
    elif path.suffix == ".py" and not network_names.is_module(place):
        cause = "it names no function"
    elif path.is_dir():
        cause = "that is a folder, and a run or a bundle goes in `init`"
    else:
        cause = None if path.is_file() else "there is no such file"
    return cause and f"`{key}` can't be {place!r}: {cause}. Give {network_names.CHOICES[key]}."


def run_that_names(asked: Recipe) -> Run | None:
    """Return the run whose recipe.toml was given as the recipe, if any. Its network is meant."""
    key, place = asked.origin
    run = Run(Path(place).parent)
    is_it = run.is_started and run.recipe.origin == (key, network_names.short_name(key, place))
    return run if is_it else None


def source_hash(asked: Recipe) -> str:
    """Hash the network's file, run or bundle without running it. Return "" if it is gone."""
    path = network_names.file_of(asked.origin[1])
    with suppress(OSError, BundleError, RunError):
        if (path / MANIFEST).is_file():
            return read_manifest(path).hash
        if (run := Run(path)).exists:
            path = run.checkpoint(run.last_task)
        return file_record(path).sha256
    return ""
