"""Writing a bundle."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from .bundle import GRAPH, INTEGER_GRAPH, PROBES, WEIGHTS, Bundle, open_bundle
from .errors import ExportError
from .files import new_folder, write_tensors
from .formats import PROBES as PROBES_FORMAT
from .formats import WEIGHTS as WEIGHTS_FORMAT
from .graph import Graph
from .integer import IntegerGraph
from .manifest import MANIFEST, Description, read_manifest, write_manifest
from .neurons import check_layers
from .rounding import round_graph
from .storage import save_graph
from .writers.lava import write_lava
from .writers.netx import write_netx
from .writers.nir import write_nir
from .writers.onnx import write_onnx

FORMATS = ("onnx", "integer", "nir", "lava", "netx")


def check_formats(formats: Collection[str]) -> None:
    if unknown := sorted(set(formats) - set(FORMATS)):
        raise ExportError(
            f"No such format: {', '.join(unknown)}. Choose from {', '.join(FORMATS)}."
        )


def rounded_for(graph: Graph, formats: Collection[str]) -> IntegerGraph | None:
    """The integer network, where there is one. It is an error only if `formats` need it."""
    check_formats(formats)
    check_layers(graph.layers, formats)
    try:
        return round_graph(graph)
    except ExportError:
        if set(formats) - {"onnx"}:
            raise
        return None


def write_bundle(
    path: Path,
    graph: Graph,
    integer: IntegerGraph | None,
    description: Description,
    *,
    weights: dict[str, np.ndarray],
    probes: dict[str, np.ndarray],
    formats: Collection[str],
    dt: float,
) -> Bundle:
    """The bundle appears whole or not at all. It always holds the graphs and the ONNX models."""
    _check_replaceable(path)
    with new_folder(path) as folder:
        write_tensors(folder / WEIGHTS, WEIGHTS_FORMAT, weights)
        write_tensors(folder / PROBES, PROBES_FORMAT, probes)
        save_graph(graph, folder / GRAPH)
        write_onnx(graph, folder)
        if integer is not None:
            save_graph(integer, folder / INTEGER_GRAPH)
            if "nir" in formats:
                write_nir(integer, folder, dt)
            if "lava" in formats:
                write_lava(integer, folder)
            if "netx" in formats:
                write_netx(integer, folder)
        loihi = integer and integer.loader_settings()
        write_manifest(folder, {**description.model_dump(), "loihi": loihi})
    return open_bundle(path)


def _check_replaceable(path: Path) -> None:
    """Only a bundle's own files are ever overwritten."""
    if not path.exists():
        return
    ours = {MANIFEST, *read_manifest(path).files} if (path / MANIFEST).is_file() else set()
    ours.add("__pycache__")  # left by importing load_lava.py
    if not path.is_dir() or any(file.name not in ours for file in path.iterdir()):
        raise ExportError(f"{path}: holds something other than a bundle. Choose a new folder.")
