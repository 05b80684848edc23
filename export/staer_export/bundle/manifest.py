"""`manifest.json`: what a bundle's network means, and what its files must hash to."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from .. import formats
from ..errors import BundleError, IncompleteBundleError, explain_problem
from ..formats import write_json
from .detector import Detector
from .statistics import Statistics

MANIFEST = "manifest.json"


class FileRecord(BaseModel):
    size: int
    sha256: str


class Teaching(BaseModel):
    """How a bundle's head came to differ from the one in its weights."""

    trained_classes: list[str]  # the classes of the head in the weights, in row order
    trained_with_lda: bool = False  # if so, the head in the weights was never deployed
    forgotten: list[str] = []
    ancestors: list[str] = []  # the hashes of the bundles that it was taught from, oldest first
    trained_detector: Detector | None = None  # as it was calibrated, before any teaching

    def deploys(self, statistics: Statistics) -> bool:
        """Whether the deployed head is fitted to `statistics`, instead of the network's own."""
        return self.trained_with_lda or bool(statistics.taught)


class LayerConversion(BaseModel):
    """What converting one ReLU cost, measured on the calibration samples."""

    layer: str
    spikes: float  # of a neuron for one sample, on average
    values_clipped: float  # the share of the ANN's nonzero values that exceed a neuron's range
    error: float  # between the ANN's values and what the spikes stand for, relative to the former


class Conversion(BaseModel):
    """The record of a network that was converted from a trained ANN."""

    ann_multiply_adds: int  # for one sample, without the classifier
    layers: list[LayerConversion]


class Description(BaseModel):
    """The facts about a network that the trainer knows and that its graph doesn't hold."""

    classes: list[str]  # in logit order
    tasks: list[list[str]]
    domains: list[str]  # one for each task; empty outside Domain-IL
    steps: int
    input: dict[str, Any]  # how a file becomes a sample
    split: dict[str, Any]  # how test samples were held out, so that scoring finds the same ones
    network: dict[str, Any]  # what it takes to build the torch network again
    method: str
    previous: str | None  # the hash of the bundle before
    assumed: list[str] = []  # what an imported file left open, and was guessed
    conversion: Conversion | None = None
    target_settings: dict[str, dict[str, Any]] = {}  # by target, what `export` was given
    teaching: Teaching | None = None
    detector: Detector | None = None


class Manifest(Description):
    targets: list[str] | None = None  # the targets whose files it holds; None in early bundles
    dt: float | None = None  # the length of a step in seconds, as the targets were given it
    loihi: dict[str, Any] | None = None  # what a loader of the integer network must be told
    rounding: list[dict[str, Any]] = []  # by layer, the error that quantization caused
    files: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*(/\w[\w.-]*)*$")], FileRecord]
    hash: str

    @property
    def description(self) -> Description:
        return Description(**self.model_dump(include=set(Description.model_fields)))

    @property
    def history(self) -> Teaching:
        """`teaching`, or an empty record where there has been none."""
        return self.teaching or Teaching(trained_classes=self.classes)


def file_record(path: Path) -> FileRecord:
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return FileRecord(size=path.stat().st_size, sha256=sha256)


def write_manifest(folder: Path, content: dict[str, Any]) -> None:
    """Record every file now in `folder`, and seal the whole with its hash."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    names = sorted({path.relative_to(folder).as_posix() for path in paths} - {MANIFEST})
    files = {name: file_record(folder / name).model_dump() for name in names}
    content = {"format": formats.MANIFEST.number, **content, "files": files}
    write_json(folder / MANIFEST, formats.MANIFEST, {**content, "hash": _hash(content)})


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise IncompleteBundleError(
            f"{folder}: has no {MANIFEST}. Give a bundle, such as one in RUN/bundles."
        )
    data = path.read_bytes()
    try:
        content = json.loads(data)
    except ValueError as error:
        kind = BundleError if data.endswith(b"\n}\n") else IncompleteBundleError
        raise kind(f"{path}: is cut short or damaged. Copy the bundle again.") from error
    formats.MANIFEST.check(path, content)
    if content.get("hash") != _hash(content):
        raise BundleError(f"{path}: doesn't match its own hash. Copy the bundle again.")
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        problem = explain_problem(error.errors()[0])
        raise BundleError(f"{path}: {problem} Export the bundle again.") from error


def _hash(content: dict[str, Any]) -> str:
    sealed = {key: value for key, value in content.items() if key != "hash"}
    return hashlib.sha256(json.dumps(sealed, sort_keys=True).encode()).hexdigest()
