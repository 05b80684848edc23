"""A bundle: one trained network in every format asked for, needing nothing outside itself."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from . import formats
from .errors import BundleError, IncompleteBundleError
from .files import read_tensors
from .graph import Graph
from .integer import IntegerGraph
from .manifest import MANIFEST, Manifest, file_record, read_manifest
from .passes import round_graph
from .passes.tapping import Graphs, Tap
from .statistics import Statistics, load_statistics
from .storage import load_graph

WEIGHTS = "weights.safetensors"
GRAPH = "graph.safetensors"
INTEGER_GRAPH = "integer.safetensors"
NETWORK = "network.safetensors"  # a user's own, as it is trained: the graph before any pass
PROBES = "probes.safetensors"
STATISTICS = "statistics.safetensors"
TRAINED = "trained"  # a folder with both graphs as training left them, where those aren't deployed


@dataclass(frozen=True)
class Bundle:
    """A bundle whose files have been checked against its manifest."""

    path: Path
    manifest: Manifest

    def file(self, name: str) -> Path:
        if name not in self.manifest.files:
            raise BundleError(f"{self.path}: has no {name}. Export it again with `staer export`.")
        return self.path / name

    def weights(self) -> dict[str, np.ndarray]:
        """As they were trained, with BN not folded."""
        return read_tensors(self.file(WEIGHTS), formats.WEIGHTS)[0]

    @cached_property
    def graph(self) -> Graph:
        return load_graph(self.file(GRAPH), Graph)

    @cached_property
    def network(self) -> Graph | None:
        """The graph that `weights` belong to. A built-in network has none: settings build it."""
        return load_graph(self.file(NETWORK), Graph) if NETWORK in self.manifest.files else None

    @cached_property
    def integer_graph(self) -> IntegerGraph:
        if INTEGER_GRAPH not in self.manifest.files:
            return round_graph(self.graph)  # which says why there is none
        return load_graph(self.file(INTEGER_GRAPH), IntegerGraph)

    @cached_property
    def trained(self) -> Graphs:
        """The whole network with its own head, whatever has been taught since."""
        if self.manifest.teaching is None:
            return Graphs(self.graph, self.integer_graph)
        floats, integer = (self.file(f"{TRAINED}/{name}") for name in (GRAPH, INTEGER_GRAPH))
        return Graphs(load_graph(floats, Graph), load_graph(integer, IntegerGraph))

    @cached_property
    def statistics(self) -> Statistics | None:
        """What `teach` needs of the classes. An imported or an early bundle has none."""
        return load_statistics(self.file(STATISTICS)) if STATISTICS in self.manifest.files else None

    @property
    def tap(self) -> Tap | None:
        """What the deployed head reads, if that is `teach`'s."""
        teaching = self.manifest.teaching
        statistics = teaching and self.statistics
        return statistics.tap if teaching and statistics and teaching.deploys(statistics) else None


def open_bundle(path: str | os.PathLike[str]) -> Bundle:
    """Check every file's size and hash. Nothing in a bundle is ever run as code."""
    folder = Path(path)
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
    return Bundle(folder, manifest)


def bundles_in(folder: Path) -> list[Path]:
    """The bundles in a folder or a run, oldest first; none if `folder` is itself a bundle."""
    if (folder / "bundles").is_dir():
        folder = folder / "bundles"
    if not folder.is_dir() or (folder / MANIFEST).exists():
        return []
    found = (path.parent for path in folder.glob(f"[!.]*/{MANIFEST}"))
    return sorted(found, key=lambda path: (len(path.name), path.name))  # task-99, task-100
