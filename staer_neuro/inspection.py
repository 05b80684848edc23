"""What a path holds: a run, a bundle or a data set."""

from pathlib import Path
from typing import Any

from staer_datasets import DataSettings, Split, load_dataset
from staer_datasets.load import Source
from staer_export import open_bundle
from staer_export.bundle import GRAPH
from staer_export.manifest import MANIFEST
from staer_hardware import open_runtime
from staer_hardware.self_check import passes_self_check

from .recipe import Recipe
from .runs.store import Run


def inspect(path: Source, **settings: Any) -> dict[str, Any]:
    """A summary whose `kind` is "run", "bundle" or "dataset". `settings` say how to read data."""
    place = Path(path)
    if Run(place).exists:
        return _run(Run(place))
    if (place / MANIFEST).exists() or (place / GRAPH).exists():
        return _bundle(place)
    return _dataset(path, Recipe.load(**settings))


def _run(run: Run) -> dict[str, Any]:
    return {
        "kind": "run",
        "method": run.recipe.method,
        "data": [stage.data for stage in run.plan.stages],
        "tasks": run.plan.tasks,
        "tasks_done": run.tasks_scored,
        "input": run.plan.input.model_dump(mode="json"),
        "metrics": run.metrics,
    }


def _bundle(path: Path) -> dict[str, Any]:
    bundle = open_bundle(path)
    manifest = bundle.manifest
    return {
        "kind": "bundle",
        **manifest.model_dump(include={"classes", "tasks", "steps", "input", "method", "hash"}),
        "layers": len(bundle.graph.layers),
        "files": {name: record.size for name, record in manifest.files.items()},
        "self_check": {"onnx": passes_self_check(open_runtime("onnx", bundle), bundle)},
    }


def _dataset(source: Source, settings: DataSettings) -> dict[str, Any]:
    def counts(split: Split) -> dict[str, int]:
        return {label: int((split.labels == label).sum()) for label in split.classes}

    dataset = load_dataset(source, settings)
    return {
        "kind": "dataset",
        "classes": dataset.train.classes,
        "input": dataset.preparation.model_dump(mode="json"),
        "train": counts(dataset.train),
        "test": counts(dataset.test),
        "scored_on": dataset.scored_on,
    }
