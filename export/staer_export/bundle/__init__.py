"""Opens and checks a bundle: a self-contained folder with one trained network in every format."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from staer_files import recover, recover_in

from .. import formats
from ..errors import BundleError, IncompleteBundleError
from ..formats import read_tensors
from ..graph import Graph
from ..integer import IntegerGraph
from ..passes import round_graph
from ..passes.feature_layer import FeatureLayer, Graphs
from ..quantize import QuantizationOptions
from ..storage import load_graph
from .manifest import MANIFEST, Manifest, file_record, read_manifest
from .statistics import Statistics, load_statistics

WEIGHTS = "weights.safetensors"
GRAPH = "graph.safetensors"
INTEGER_GRAPH = "integer.safetensors"
NETWORK = "network.safetensors"  # a user's own network as it is trained, before any pass
PROBES = "probes.safetensors"
STATISTICS = "statistics.safetensors"
TRAINED = "trained"  # in a taught bundle, the folder with both graphs as training left them

_Content = TypeVar("_Content")
_Stamp = tuple[int, int] | None


@dataclass(frozen=True)
class Bundle:
    """A bundle whose files have been checked against its manifest."""

    path: Path
    manifest: Manifest
    stamp: _Stamp = field(default=None, compare=False, repr=False)  # the folder's, when checked

    def file(self, name: str) -> Path:
        if name not in self.manifest.files:
            raise BundleError(f"{self.path}: has no {name}. Export it again with `staer export`.")
        path, record = self.path / name, self.manifest.files[name]
        # Files are read when they are first needed, and two versions must never be mixed.
        if _stamp(self.path) != self.stamp and not (path.is_file() and file_record(path) == record):
            raise BundleError(f"{self.path}: has changed since it was opened. Try again.")
        return path

    def _read(self, name: str, read: Callable[..., _Content], *how: Any) -> _Content:
        try:
            return read(self.file(name), *how)
        finally:
            self.file(name)  # it may have been replaced in between

    def weights(self) -> dict[str, np.ndarray]:
        """The weights as they were trained, with batch normalisation not yet folded."""
        return self._read(WEIGHTS, read_tensors, formats.WEIGHTS)[0]

    @cached_property
    def graph(self) -> Graph:
        return self._read(GRAPH, load_graph, Graph)

    @cached_property
    def network(self) -> Graph | None:
        """The graph that `weights` belong to, or None for a built-in network."""
        return self._read(NETWORK, load_graph, Graph) if NETWORK in self.manifest.files else None

    @cached_property
    def integer_graph(self) -> IntegerGraph:
        if INTEGER_GRAPH not in self.manifest.files:
            # This raises the reason why there is none. A bundle has no calibration samples.
            return round_graph(self.graph, QuantizationOptions(worst_case=True))
        return self._read(INTEGER_GRAPH, load_graph, IntegerGraph)

    @cached_property
    def trained(self) -> Graphs:
        """The whole network with its own head, whatever has been taught since."""
        if self.manifest.teaching is None:
            return Graphs(self.graph, self.integer_graph)
        return Graphs(
            self._read(f"{TRAINED}/{GRAPH}", load_graph, Graph),
            self._read(f"{TRAINED}/{INTEGER_GRAPH}", load_graph, IntegerGraph),
        )

    @cached_property
    def statistics(self) -> Statistics | None:
        """The class statistics that `teach` needs. An imported or early bundle may have none."""
        is_held = STATISTICS in self.manifest.files
        return self._read(STATISTICS, load_statistics) if is_held else None

    @property
    def feature_layer(self) -> FeatureLayer | None:
        """The feature layer that the deployed head reads, or None for the network's own head."""
        teaching = self.manifest.teaching
        statistics = teaching and self.statistics
        if teaching and statistics and teaching.deploys(statistics):
            return statistics.feature_layer
        return None


def open_bundle(path: str | os.PathLike[str]) -> Bundle:
    """Check every file's size and hash. Nothing in a bundle is ever run as code."""
    folder = Path(path)
    while True:  # until no writer has replaced it during the check
        stamp = _stamp(folder)
        try:
            return Bundle(folder, _checked_manifest(folder), stamp)
        except (BundleError, FileNotFoundError):
            recover(folder)
            if _stamp(folder) == stamp:
                raise


def _stamp(folder: Path) -> _Stamp:
    """A value that changes whenever the folder is replaced."""
    try:
        status = (folder / MANIFEST).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_ctime_ns


def _checked_manifest(folder: Path) -> Manifest:
    if inside := bundles_in(folder):
        raise BundleError(f"{folder}: holds bundles. Give one of them, such as {inside[-1]}.")
    manifest = read_manifest(folder)
    for name, record in manifest.files.items():
        file = folder / name
        if not file.is_file() or file.stat().st_size < record.size:
            state = "cut short" if file.is_file() else "missing"
            raise IncompleteBundleError(f"{file}: is {state}. Copy the bundle again.")
    for name, record in manifest.files.items():
        if file_record(folder / name) != record:
            raise BundleError(
                f"{folder / name}: doesn't match its hash in the manifest. Copy the bundle again."
            )
    return manifest


def bundles_in(folder: Path) -> list[Path]:
    """The bundles in a folder or a run, oldest first; none if `folder` is itself a bundle."""
    if (folder / "bundles").is_dir():
        folder = folder / "bundles"
    if not folder.is_dir() or (folder / MANIFEST).exists():
        return []
    recover_in(folder)
    found = (path.parent for path in folder.glob(f"[!.]*/{MANIFEST}"))
    return sorted(found, key=lambda path: (len(path.name), path.name))  # task-99, task-100
