"""Writing a bundle."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from .bundle import GRAPH, PROBES, WEIGHTS, Bundle, open_bundle
from .errors import ExportError
from .files import new_folder, write_tensors
from .graph import Graph
from .manifest import MANIFEST, Description, read_manifest, write_manifest
from .storage import save_graph
from .writers.onnx import write_onnx

FORMATS = ("onnx",)


def write_bundle(
    path: Path,
    graph: Graph,
    description: Description,
    *,
    weights: dict[str, np.ndarray],
    probes: dict[str, np.ndarray],
    formats: Collection[str] = (),
) -> Bundle:
    """The bundle appears whole or not at all. It always holds the graph and the ONNX models."""
    if unknown := sorted(set(formats) - set(FORMATS)):
        raise ExportError(
            f"No such format: {', '.join(unknown)}. Choose from {', '.join(FORMATS)}."
        )
    _check_replaceable(path)
    with new_folder(path) as folder:
        write_tensors(folder / WEIGHTS, weights)
        write_tensors(folder / PROBES, probes)
        save_graph(graph, folder / GRAPH)
        write_onnx(graph, folder)
        write_manifest(folder, description.model_dump())
    return open_bundle(path)


def _check_replaceable(path: Path) -> None:
    """Only a bundle's own files are ever overwritten."""
    if not path.exists():
        return
    ours = {MANIFEST, *read_manifest(path).files} if (path / MANIFEST).is_file() else set()
    if not path.is_dir() or any(file.name not in ours for file in path.iterdir()):
        raise ExportError(f"{path}: holds something other than a bundle. Choose a new folder.")
