"""Converts stored contents of each released format to the next, without using the node classes."""

import hashlib
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from .learning_rule import Examples, Rule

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


def statistics_from_1(contents: Contents) -> Contents:
    """Format 1 had no rule, and summed a taught class's products and its augmented copies too."""
    tensors, details = dict(contents[0]), contents[1]
    copies, pooled = 5 if details["shift"] else 1, tensors["covariance"].astype(np.float64)
    features = int(np.sqrt(2 * len(pooled)))
    upper, means = np.triu_indices(features), []
    for part in ("trained", "taught"):
        for index, samples in enumerate(details[part].values()):
            total, rows = tensors[f"{part}.{index}.total"], samples * copies
            if part == "trained" or not details["trained"]:
                means.append(Examples(rows, total))
            if part == "trained":
                continue
            products, digest = tensors.pop(f"taught.{index}.products"), hashlib.sha256(total.data)
            tensors[f"taught.{index}.total"] = (total + copies // 2) // copies
            tensors[f"taught.{index}.fingerprints"] = np.frombuffer(digest.digest()[:8], "<u8")
            if not details["trained"]:
                own = products / rows - np.outer(total / rows, total / rows)[upper]
                pooled += (own - pooled) / (index + 1)
    covariance = np.empty((features, features))
    covariance[upper] = covariance.T[upper] = pooled
    blank = Examples(1, np.zeros(features, np.int64))
    rule = dict(vars(Rule.fitted(covariance, means or [blank], np.trace(covariance))))
    tensors |= {"covariance": pooled.astype(np.float32), "directions": rule.pop("directions")}
    return tensors, details | {"rule": rule, "squares": dict.fromkeys(details["taught"])}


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
