"""Reads an untrusted HDF5 file into plain arrays, and flattens its nested NIR graphs into one."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...backends.nir import PRODUCER
from ...errors import ExportError
from ...graph.neurons import Reset

MAX_VALUES = 2**27  # in a file, and in what one node computes
MAX_NODES = 4096
_MAX_ENTRIES = 8 * MAX_NODES
_MAX_DEPTH = 32
AGAIN = "Export the network again with `nir.write`."
LEAKY = ("LIF", "CubaLIF", "LI", "CubaLI")
SPIKING = ("IF", "LIF", "CubaLIF")
NEURONS = ("IF", "I", *LEAKY)


@dataclass(frozen=True)
class Part:
    """One node of the NIR file, as opposed to a node of the graph that is built from it."""

    name: str
    kind: str
    fields: dict[str, Any]
    # These are set only where the node's neurons differ from the settings for the whole file.
    reset: Reset | None = None
    floor: float | None = None

    def changed(self, **fields: Any) -> "Part":
        return replace(self, fields=self.fields | fields)

    def refusal(self, reason: str) -> ExportError:
        return ExportError(f"node {self.name} ({self.kind}) {reason}")

    def numbers(
        self, key: str, default: float | None = None, allow_inf: bool = False
    ) -> np.ndarray:
        """The field in float64. A field with a `default` may be missing."""
        values = np.asarray(self.fields.get(key, default))
        if values.dtype.kind not in "biuf" or not values.size:
            raise self.refusal(f"has no numbers for `{key}`. {AGAIN}")
        with np.errstate(all="ignore"):
            values = values.astype(np.float64)
        fits = np.abs(values) <= np.finfo(np.float32).max
        if not (fits | (values == np.inf) & allow_inf).all():
            raise self.refusal(
                f"has NaN or infinity in `{key}`. Export a checkpoint from before it diverged."
            )
        return values

    def whole(self, key: str, count: int, default: int | None = None) -> tuple[int, ...]:
        """The field as one integer for each of `count` axes."""
        values = self.numbers(key, default).ravel()
        if len(values) not in (1, count) or (values % 1).any() or values.max() > MAX_VALUES:
            raise self.refusal(f"can't have `{key}` = {values[:4].tolist()}. {AGAIN}")
        return tuple(map(int, np.broadcast_to(values, count)))


@dataclass(frozen=True)
class NirFile:
    parts: dict[str, Part]
    edges: list[tuple[str, str]]
    input: str
    output: str
    metadata: dict[str, Any]

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        sources: dict[str, list[str]] = {name: [] for name in self.parts}
        for source, target in self.edges:
            sources[target].append(source)
        return sources

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        return replace(self, edges=[(b, a) for a, b in self.edges]).sources

    @property
    def is_for_speck(self) -> bool:
        return {"format", "steps", "logit_unit"} <= set(self.metadata)

    @cached_property
    def is_ours(self) -> bool:
        """Whether this package wrote the file.

        Older files don't name their producer. They are recognised by synapses that are named after
        their layer and hold integers, which the input's shift may have divided by up to 128.
        """
        if str(self.metadata.get("producer")) == PRODUCER or self.is_for_speck:
            return True
        synapses = self.of_kind("Conv2d", "Affine")
        layers = [re.fullmatch(r"(.+)_(conv|dense)(_crop)?_*", part.name) for part in synapses]
        return (
            "dt" in self.metadata
            and bool(synapses)
            and any(layer and layer[1] in self.parts for layer in layers)
            and not any((part.numbers("weight") * 128 % 1).any() for part in synapses)
        )

    def of_kind(self, *kinds: str) -> list[Part]:
        return [part for part in self.parts.values() if part.kind in kinds]


def read_file(path: Path) -> NirFile:
    root = _contents(path).get("node")
    if not isinstance(root, dict) or str(root.get("type")) != "NIRGraph":
        raise ExportError(f"is HDF5, but holds no NIR graph. {AGAIN}")
    parts: dict[str, Part] = {}
    edges: list[tuple[str, str]] = []
    ends = _lay_out(root, "", parts, edges)
    metadata = root.get("metadata")
    return NirFile(parts, edges, *ends, metadata if isinstance(metadata, dict) else {})


def _lay_out(
    graph: dict[str, Any], prefix: str, parts: dict[str, Part], edges: list[tuple[str, str]]
) -> tuple[str, str]:
    """Add a graph's parts and edges, and give the names of its input and its output."""
    where = f"graph {prefix[:-1]} " if prefix else ""
    nodes, pairs = graph.get("nodes"), np.asarray(graph.get("edges"))
    if not isinstance(nodes, dict) or pairs.shape[1:] != (2,):
        raise ExportError(f"{where}has no nodes or no edges. {AGAIN}")
    nested, ends = {}, {"Input": list[str](), "Output": list[str]()}
    for key, fields in nodes.items():
        name = prefix + key
        if not isinstance(fields, dict) or not isinstance(kind := fields.get("type"), str):
            raise ExportError(f"node {name} has no type. {AGAIN}")
        if kind == "NIRGraph":
            nested[name] = _lay_out(fields, f"{name}.", parts, edges)
        elif name in parts:
            raise ExportError(f"two nodes are named {name}. Rename one.")
        else:
            parts[name] = Part(name, kind, fields)
            ends.get(kind, []).append(name)
    for kind, names in ends.items():
        if len(names) != 1:
            raise ExportError(
                f"{where}has {len(names)} {kind} nodes{': ' * bool(names)}{', '.join(names[:5])}. "
                f"A network has one: join several into one {kind}, or keep the one that matters."
            )
    # Some exporters list an edge twice, and mean it once.
    for source, target in sorted({(f"{prefix}{a}", f"{prefix}{b}") for a, b in pairs}):
        edge = nested.get(source, (source, source))[1], nested.get(target, (target, target))[0]
        if missing := [name for name in edge if name not in parts]:
            raise ExportError(f"an edge names node {missing[0]}, which isn't there. {AGAIN}")
        edges.append(edge)
    return ends["Input"][0], ends["Output"][0]


def _contents(path: Path) -> dict[str, Any]:
    import h5py

    entries = values = 0

    def read(group: Any, depth: int) -> dict[str, Any]:
        nonlocal entries, values
        entries += len(group)
        if entries > _MAX_ENTRIES or depth > _MAX_DEPTH:
            raise ExportError("has too many nodes, or nests them too deep. Export a smaller graph.")
        found: dict[str, Any] = {}
        for key in group:
            if not isinstance(group.get(key, getlink=True), h5py.HardLink):
                raise ExportError(f"{group.name}/{key} is a link, and we follow none. {AGAIN}")
            if isinstance(item := group[key], h5py.Group):
                found[key] = read(item, depth + 1)
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                if item.external or item.is_virtual:
                    raise ExportError(f"{item.name} lies in another file. {AGAIN}")
                is_text = h5py.check_string_dtype(item.dtype) is not None
                cost = max(256 * is_text, item.dtype.itemsize // 8, 1)
                values += max(item.size, np.prod(item.chunks or 1, dtype=float)) * cost
                if values > MAX_VALUES:
                    raise ExportError(
                        f"{item.name}, of shape {item.shape}, brings it over the limit of "
                        f"{MAX_VALUES:,} values. Export a smaller network."
                    )
                if is_text or item.dtype.kind in "biuf":
                    found[key] = (item.asstr("utf-8") if is_text else item)[()]
        return found

    if not path.is_file():
        raise ExportError("is no file. Give the path of a .nir file.")
    try:
        with h5py.File(path, "r") as file:
            return read(file, 0)
    except ExportError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise ExportError(
            f"is no NIR file, or is damaged or cut short ({error}). Copy or export it again."
        ) from None
