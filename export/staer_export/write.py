"""Writing a bundle."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from staer_files import new_folder

from . import formats
from .bundle import (
    GRAPH,
    INTEGER_GRAPH,
    NETWORK,
    PROBES,
    STATISTICS,
    TRAINED,
    WEIGHTS,
    Bundle,
    open_bundle,
)
from .errors import ExportError
from .files import write_tensors
from .graph import Graph
from .integer import IntegerGraph
from .manifest import MANIFEST, read_manifest, write_manifest
from .passes import fold_pooling
from .passes.tapping import Graphs
from .statistics import Statistics, save_statistics
from .storage import save_graph


@dataclass(frozen=True)
class Kept:
    """What a bundle holds beside the network that it deploys."""

    weights: dict[str, np.ndarray]
    network: Graph | None = None  # a user's own, which `weights` belong to
    statistics: Statistics | None = None
    trained: Graphs | None = None  # where the description has `teaching`

    @classmethod
    def by(cls, bundle: Bundle) -> Self:
        trained = bundle.trained if bundle.manifest.teaching else None
        return cls(bundle.weights(), bundle.network, bundle.statistics, trained)

    def write(self, folder: Path) -> None:
        kind = formats.WEIGHTS if self.trained else formats.UNTAUGHT_WEIGHTS
        write_tensors(folder / WEIGHTS, kind, self.weights)
        if self.network is not None:
            save_graph(self.network, folder / NETWORK)
        if self.statistics is not None:
            save_statistics(self.statistics, folder / STATISTICS)
        if self.trained is not None:
            (folder / TRAINED).mkdir()
            save_graph(self.trained.floats, folder / TRAINED / GRAPH)
            save_graph(self.trained.integer, folder / TRAINED / INTEGER_GRAPH)


def write_bundle(
    path: Path,
    graph: Graph,
    integer: IntegerGraph | None,
    manifest: dict[str, Any],
    *,
    kept: Kept,
    probes: dict[str, np.ndarray],
    write_targets: Callable[[Path], None],
) -> Bundle:
    """The bundle appears whole or not at all. `write_targets` adds each target's files."""
    _check_replaceable(path)
    with new_folder(path) as folder:
        kept.write(folder)
        write_tensors(folder / PROBES, formats.PROBES, probes)
        save_graph(graph, folder / GRAPH)
        write_targets(folder)
        write_manifest(folder, {**manifest, "loihi": integer and _loader_settings(integer)})
        read_manifest(folder)  # a file that a target misnamed must not cost the bundle at `path`
    return open_bundle(path)


def _loader_settings(integer: IntegerGraph) -> dict[str, Any]:
    """Lava's and netx's files are deeper by the layers that stand for pools."""
    with suppress(ExportError):  # then the bundle has neither
        integer = fold_pooling(integer)
    return integer.loader_settings()


def _check_replaceable(path: Path) -> None:
    """Only a bundle's own files are ever overwritten."""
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
