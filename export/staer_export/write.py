"""Writing a bundle."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from staer_files import new_folder

from . import formats
from .bundle import GRAPH, NETWORK, PROBES, WEIGHTS, Bundle, open_bundle
from .errors import ExportError
from .files import write_tensors
from .graph import Graph
from .integer import IntegerGraph
from .manifest import MANIFEST, Description, read_manifest, write_manifest
from .passes import fold_pooling
from .storage import save_graph


def write_bundle(
    path: Path,
    graph: Graph,
    integer: IntegerGraph | None,
    description: Description,
    *,
    weights: dict[str, np.ndarray],
    probes: dict[str, np.ndarray],
    write_targets: Callable[[Path], None],
    rounding: Iterable[dict[str, Any]] = (),
    network: Graph | None = None,
) -> Bundle:
    """The bundle appears whole or not at all. `write_targets` adds each target's files."""
    _check_replaceable(path)
    with new_folder(path) as folder:
        write_tensors(folder / WEIGHTS, formats.WEIGHTS, weights)
        write_tensors(folder / PROBES, formats.PROBES, probes)
        save_graph(graph, folder / GRAPH)
        if network is not None:
            save_graph(network, folder / NETWORK)
        write_targets(folder)
        loihi = integer and _loader_settings(integer)
        write_manifest(
            folder, {**description.model_dump(), "loihi": loihi, "rounding": list(rounding)}
        )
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
