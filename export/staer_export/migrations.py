"""Converts stored contents of each released format to the next, without using the node classes."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

Contents = tuple[dict[str, np.ndarray], dict[str, Any]]  # tensors, and details in JSON

_FILE_OF_TARGET = {
    "nir": "model.nir",
    "lava": "model.lava.npz",
    "netx": "model.net",
    "c": "c/weights.bin",
}
_RESNET_WEIGHT = re.compile(r"(?:^|(?<=/))(?:stem|blocks\.(\d+)\.(a|b|projection))\.(norm\.)?")


def graph_from_1(contents: Contents) -> Contents:
    """Format 1 was a chain of layers, padded by half their kernels, and named Python classes."""
    tensors, details = contents

    def migrated(old: Any, name: str = "") -> Any:
        if isinstance(old, list):
            return [migrated(item) for item in old]
        if not isinstance(old, dict) or "node" not in old:
            return old
        new = {key: migrated(value, f"{old.get('name')}_{key}") for key, value in old.items()}
        new["node"] = re.sub(r"\B([A-Z])", r"-\1", old["node"]).lower()
        if "layers" in new:
            new["nodes"] = new.pop("layers")
        if new["node"] == "layer":
            new["synapses"] = [each for each in (new.pop("conv"), new.pop("shortcut")) if each]
        if new["node"] == "conv":
            new |= {"name": name, "padding": tensors[old["weight"]["tensor"]].shape[-1] // 2}
        return new

    return tensors, details | {"graph": migrated(details["graph"])}


def unchanged(contents: Contents) -> Contents:
    """The migration to a format that only adds to the previous one."""
    return contents


def weights_from_1(contents: Contents) -> Contents:
    """Format 1 named the ResNet's weights by torch modules, and 2 names them by their nodes."""
    tensors, details = contents

    def node(found: re.Match[str]) -> str:
        index, part, norm = found.groups()
        layer = (
            f"block{int(index) + 1}{part.replace('projection', '_shortcut')}" if part else "stem"
        )
        return f"nodes.{layer}_{'norm' if norm else 'conv'}."

    return {_RESNET_WEIGHT.sub(node, name): value for name, value in tensors.items()}, details


def targets_among(files: Collection[str]) -> list[str]:
    """The targets of an early bundle, told by its files, apart from those that every bundle has."""
    return [target for target, name in _FILE_OF_TARGET.items() if name in files]
