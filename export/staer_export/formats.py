"""Reads and writes stored files of JSON or tensors, each of which has a format number."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from staer_files import write_file

from .errors import BundleError
from .migrations import Contents, statistics_from_1, unchanged, weights_from_1


@dataclass(frozen=True)
class Format:
    """One kind of stored file. Its number rises when an older reader would misread it."""

    number: int
    # For files of tensors: by older number, the function that converts a file to the next number.
    migrations: dict[int, Callable[[Contents], Contents]] = field(default_factory=dict)

    def check(self, path: Path, stored: object) -> None:
        number = stored.get("format") if isinstance(stored, dict) else None
        if not isinstance(number, int) or number < 1:
            raise BundleError(f"{path}: has no format number, so it is not ours, or it is damaged.")
        if number > self.number:
            raise BundleError(
                f"{path}: has format {number}, and this version reads up to {self.number}. "
                "Upgrade staer-neuro."
            )

    def migrated(self, path: Path, contents: Contents) -> Contents:
        try:
            for number in range(contents[1]["format"], self.number):
                contents = self.migrations[number](contents)
        except (KeyError, TypeError, ValueError) as error:
            raise BundleError(f"{path}: is damaged ({error}). Restore it from a copy.") from error
        return contents


def write_json(path: Path, kind: Format, content: dict[str, Any]) -> None:
    text = json.dumps({"format": kind.number, **content}, indent=1, ensure_ascii=False)
    write_file(path, f"{text}\n".encode())


def read_json(path: Path, kind: Format) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise BundleError(f"{path}: is damaged ({error}). Restore it from a copy.") from error
    kind.check(path, content)
    return content


def write_tensors(path: Path, kind: Format, tensors: dict[str, np.ndarray], **details: Any) -> None:
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    details = {"format": kind.number, **details}
    # One metadata key: safetensors writes several in an order that changes from run to run.
    metadata = {"staer": json.dumps(details | {"sha256": _checksum(contiguous, details)})}
    write_file(path, safetensors.numpy.save(contiguous, metadata))


def read_tensors(path: Path, kind: Format) -> Contents:
    try:
        with safe_open(path, framework="numpy") as file:
            details = json.loads((file.metadata() or {}).get("staer", "{}"))
            kind.check(path, details)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError) as error:
        raise BundleError(f"{path}: is damaged ({error}). Restore it from a copy.") from error
    # Early files of format 1 have no checksum.
    if "sha256" in details and details.pop("sha256") != _checksum(tensors, details):
        raise BundleError(f"{path}: is damaged (its checksum differs). Restore it from a copy.")
    return kind.migrated(path, (tensors, details))


def _checksum(tensors: dict[str, np.ndarray], details: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(details).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.name} {tensor.shape}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


MANIFEST = Format(1)
WEIGHTS = Format(3, {1: weights_from_1, 2: unchanged})  # 3: the deployed head may differ
PROBES = Format(1)
STATISTICS = Format(2, {1: statistics_from_1})
