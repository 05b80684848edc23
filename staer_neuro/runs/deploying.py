"""After a task: export the network, score it on every runtime, and add a row to the metrics."""

from typing import Any

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import log
from staer_export import Bundle
from staer_export.files import write_json
from staer_hardware.metrics import summarise
from staer_hardware.scoring import mean_logits, percent

from ..bundles import load_runtime
from ..recipe import Recipe
from .exporting import export_task
from .store import Run


def deploy(run: Run, recipe: Recipe, task: int, tests: list[Split]) -> None:
    """`tests` holds the test samples of tasks 1 to `task`."""
    bundle = export_task(run, task, run.bundle(task), recipe.deploy)
    metrics = run.metrics
    logits: dict[str, list[np.ndarray]] = {}
    for name in ("torch", *recipe.deploy):
        runtime = load_runtime(bundle, name, recipe.threads)
        empty = np.empty((0, len(bundle.manifest.classes)))
        logits[name] = [mean_logits(runtime, test) if len(test) else empty for test in tests]
        results = metrics["runtimes"].setdefault(name, {})
        _add_scores(results, bundle, tests, logits[name])
        if name != "torch":
            equal = _predictions(logits[name]) == _predictions(logits["torch"])
            results.setdefault("agreement", []).append(_percent(equal))

    metrics |= {"tasks": bundle.manifest.tasks, "scored_on": run.plan.stages[-1].scored_on}
    write_json(run.metrics_file, metrics)
    scores = {name: metrics["runtimes"][name]["class_il"]["faa"] for name in logits}
    shown = ", ".join(f"{faa:.2f} on {name}" for name, faa in scores.items() if faa is not None)
    log.info(f"Task {task} of {len(run.plan.tasks)}: mean accuracy {shown or 'not scored'}.")


def _add_scores(
    results: dict[str, Any], bundle: Bundle, tests: list[Split], logits: list[np.ndarray]
) -> None:
    classes = bundle.manifest.classes
    rows: dict[str, list[float | None]] = {"class_il": [], "task_il": []}
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    for labels, test, scores in zip(bundle.manifest.tasks, tests, logits, strict=True):
        targets, predicted = test.targets(classes), scores.argmax(axis=1)
        within_task = np.where(np.isin(classes, labels), scores, -np.inf).argmax(axis=1)
        rows["class_il"].append(_percent(predicted == targets))
        rows["task_il"].append(_percent(within_task == targets))
        np.add.at(confusion, (targets, predicted), 1)
    for protocol, row in rows.items():
        results[protocol] = summarise([*results.get(protocol, {}).get("matrix", []), row])
    results |= {"samples": sum(map(len, tests)), "confusion": confusion.tolist()}


def _predictions(logits: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(logits).argmax(axis=1)


def _percent(hits: np.ndarray) -> float | None:
    return percent(hits) if len(hits) else None
