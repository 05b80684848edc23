"""Writes a bundle's files that belong to no target, and checks that replacing one loses nothing."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from staer_files import locked, recover

from .. import formats
from ..errors import BundleError, ExportError
from ..formats import write_tensors
from ..graph import Graph
from ..passes.feature_layer import Graphs
from ..storage import save_graph
from . import GRAPH, INTEGER_GRAPH, NETWORK, STATISTICS, TRAINED, WEIGHTS, Bundle
from .manifest import MANIFEST, read_manifest
from .statistics import Statistics, Sums, save_statistics

_NAMED = 20  # the most classes that a message lists
_allowed: ContextVar[tuple[Path, ...]] = ContextVar("allowed", default=())


@dataclass(frozen=True)
class BundleExtras:
    """What a bundle holds beside the network that it deploys."""

    weights: dict[str, np.ndarray]
    network: Graph | None = None  # a user's own network, which `weights` belong to
    statistics: Statistics | None = None
    trained: Graphs | None = None  # the graphs before teaching, if the bundle was taught

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        trained = bundle.trained if bundle.manifest.teaching else None
        return cls(bundle.weights(), bundle.network, bundle.statistics, trained)

    def write(self, folder: Path) -> None:
        write_tensors(folder / WEIGHTS, formats.WEIGHTS, self.weights)
        if self.network is not None:
            save_graph(self.network, folder / NETWORK)
        if self.statistics is not None:
            save_statistics(self.statistics, folder / STATISTICS)
        if self.trained is not None:
            (folder / TRAINED).mkdir()
            save_graph(self.trained.floats, folder / TRAINED / GRAPH)
            save_graph(self.trained.integer, folder / TRAINED / INTEGER_GRAPH)


@contextmanager
def replacing(path: Path, allowed: bool) -> Iterator[None]:
    """Lock the bundle at `path` while a command reads it and then writes it.

    `allowed` is the user's `--replace`, which permits the loss of what the bundle knows.
    """
    recover(path)
    with (
        locked(path) if path.exists() else nullcontext(),
        allowing(path) if allowed else nullcontext(),
    ):
        yield


@contextmanager
def allowing(path: Path) -> Iterator[None]:
    """Let this thread replace the bundle at `path`, or the untaught bundles of the run there."""
    token = _allowed.set((*_allowed.get(), path.resolve()))
    try:
        yield
    finally:
        _allowed.reset(token)


def check_is_bundle(path: Path) -> None:
    """Raise ExportError if `path` holds files other than a bundle's, which must not be lost."""
    if not path.exists():
        return
    ours = {MANIFEST, *read_manifest(path).files} if (path / MANIFEST).is_file() else set()
    ours |= {folder.as_posix() for name in ours for folder in Path(name).parents}
    found = (file.relative_to(path) for file in path.rglob("*"))
    # Importing load_lava.py leaves a __pycache__.
    others = (file for file in found if "__pycache__" not in file.parts)
    foreign = next((file for file in others if file.as_posix() not in ours), None)
    if foreign or not path.is_dir():
        which = f", such as {foreign}" if foreign else ""
        built = " In c/, `make clean` removes what was built." if "c" in ours else ""
        raise ExportError(
            f"{path}: holds something other than a bundle{which}. Choose a new folder.{built}"
        )


def check_nothing_lost(path: Path, new: Bundle) -> None:
    if path.resolve() not in _allowed.get() and (loss := _loss(path, new)):
        raise ExportError(
            f"{path}: {loss}. Choose another --out, move that bundle away, or give --replace to "
            "`export`, `import` or `teach`."
        )


def belongs_to_run(path: Path) -> bool:
    """Whether a run keeps a task's bundle under this name, now or once it has learnt more."""
    path = path.resolve()
    is_named_so = path.parent.name == "bundles" and re.fullmatch(r"task-\d+", path.name)
    return bool(is_named_so) and (path.parents[1] / "run.json").is_file()


def _loss(path: Path, new: Bundle) -> str | None:
    """Describe what would be lost by writing `new` over the bundle at `path`, if anything."""
    ancestors, of_run = new.manifest.history.ancestors, belongs_to_run(path)
    if of_run and ancestors:
        return "is where a run keeps a bundle of its own, and this one has been taught"
    if not (path / MANIFEST).is_file():
        return None
    old = Bundle(path, read_manifest(path))  # unchecked, so that a damaged one can be replaced
    if old.manifest.hash in ancestors:
        return None
    now = _taught(new)
    # A class that `learn` has trained the network on since then needs no teaching.
    learnt = set(new.manifest.history.trained_classes).intersection(new.manifest.classes)
    learnt -= set(old.manifest.history.trained_classes)
    then = {c: sums for c, sums in _taught(old).items() if c not in learnt}
    if lost := [c for c, sums in then.items() if c not in now or not sums.within(now[c])]:
        return f"was taught samples of {_listed(lost)}, which would be lost"
    kept = {*new.manifest.classes, *new.manifest.history.forgotten}
    lost = [label for label in old.manifest.classes if label not in kept]
    if of_run and path.resolve().parents[1] not in _allowed.get() and _differ(old, new):
        return "is a run's own bundle, and holds another network"
    # The same network under other labels, as from a second `import`, loses nothing.
    if lost and (old.manifest.history.ancestors or _differ(old, new) is not False):
        return f"knows {_listed(lost)}, which would be lost"
    return None


def _taught(bundle: Bundle) -> dict[str, Sums]:
    with suppress(BundleError):
        if bundle.manifest.history.ancestors and bundle.statistics:
            return bundle.statistics.taught
    return {}


def _differ(old: Bundle, new: Bundle) -> bool | None:
    """Whether the two bundles' trained weights differ, or None if the old ones are damaged."""
    try:
        then, now = old.weights(), new.weights()
    except BundleError:
        return None
    return then.keys() != now.keys() or not all(np.array_equal(then[k], now[k]) for k in now)


def _listed(labels: list[str]) -> str:
    return ", ".join(map(repr, labels[:_NAMED])) + (" and more" if labels[_NAMED:] else "")
