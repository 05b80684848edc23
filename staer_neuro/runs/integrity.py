"""A checkpoint is read only if it is whole, and only for the network that wrote it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from staer_export import BundleError
from staer_export.formats import read_tensors

from ..recipe import NetworkSettings, Recipe
from . import formats
from .errors import RunError
from .store import Run


def network_of(recipe: Recipe) -> dict[str, Any]:
    return recipe.model_dump(mode="json", include=set(NetworkSettings.model_fields))


def read_checkpoint(run: Run, task: int) -> dict[str, np.ndarray]:
    path = run.checkpoint(task)
    if not path.is_file():
        raise RunError(f"{path}: is missing. Restore it from a copy. {_way_back(run, task)}")
    try:
        state, details = read_tensors(path, formats.CHECKPOINT)
    except BundleError as error:
        raise BundleError(f"{error} {_way_back(run, task)}") from error
    check_network(run, path, details.get("network", {}))
    return state


def read_partial_checkpoint(run: Run) -> dict[str, np.ndarray] | None:
    """The state within the task being learnt, if one was saved."""
    if not (path := run.partial_checkpoint).is_file():
        return None
    try:
        state, details = read_tensors(path, formats.CHECKPOINT)
    except BundleError as error:
        raise BundleError(f"{error} Or delete it, and its task starts again.") from error
    check_network(run, path, details.get("network", {}))
    # A kill just after a task's own checkpoint leaves that task's partial one behind.
    return state if details["task"] > run.tasks_learnt else None


def check_network(run: Run, path: Path, written_by: dict[str, Any]) -> None:
    """Weights fit a network of another threshold or decay just as well, so shapes can't tell."""
    now = network_of(run.recipe)
    for key, then in written_by.items():
        if now.get(key) != then:
            raise _misfit(path, f", where `{key}` was {then!r} and is now {now.get(key)!r}")


@contextmanager
def fitting(path: Path) -> Iterator[None]:
    """Around loading a checkpoint's state: early ones don't say which network wrote them."""
    try:
        yield
    except (KeyError, IndexError, RuntimeError) as error:
        raise _misfit(path) from error


def _misfit(path: Path, detail: str = "") -> RunError:
    return RunError(
        f"{path}: doesn't fit the run's recipe.toml{detail}. Undo any change to that file."
    )


def _way_back(run: Run, bad: int) -> str:
    for task in range(bad - 1, 0, -1):
        with suppress(BundleError, FileNotFoundError):
            read_tensors(run.checkpoint(task), formats.CHECKPOINT)
            return (
                f"The last good checkpoint before it is of task {task}: `staer export --task "
                f"{task}` and `staer learn --from-task {task}` go on from there."
            )
    return "There is no good checkpoint before it."
