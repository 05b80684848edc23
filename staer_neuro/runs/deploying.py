"""After a task: export the network, score it on every runtime, and add a row to the metrics."""

from collections.abc import Collection
from typing import Any

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import log
from staer_export import Bundle
from staer_export.formats import write_json
from staer_export.graph import Graph
from staer_export.quantize import QuantizationOptions
from staer_hardware.calibration import Quantized
from staer_hardware.evaluate import mean_logits, percent, percent_by_task
from staer_hardware.exporting import lower_for_targets
from staer_hardware.metrics import add_row
from staer_hardware.targets import TORCH, is_slow, runnable_target, target_named
from staer_hardware.verify import compare

from ..methods import method_named
from ..recipe import Resolved
from . import formats
from .bundles import load_runtime
from .classes import compare_classes
from .exporting import export_task
from .history import was_compared
from .store import Run


def check_deployable(
    graph: Graph,
    deploy: Collection[str] | None,
    to: Collection[str] | None,
    rounded: Quantized | QuantizationOptions | None = None,
) -> None:
    """Refuse now what would fail after the first task, and set up what the runtimes need."""
    scored = [runnable_target(name) for name in deploy or ()]
    lower_for_targets(graph, [*(deploy or ()), *(to or ())], rounded)
    for target in scored:
        target.set_up()


def deploy(run: Run, recipe: Resolved, task: int, train: Split, tests: list[Split]) -> Bundle:
    """`tests` holds the test samples of tasks 1 to `task`."""
    names = [TORCH, *recipe.deploy]
    targets = [*names[1:], *(recipe.to or ())]
    max_loss = recipe.max_quantization_loss
    bundle = export_task(run, task, run.bundle(task), targets, train=train, max_loss=max_loss)
    classes, metrics = bundle.manifest.classes, run.metrics
    test = Split.joined(tests)
    owners = np.repeat(np.arange(task), [len(part) for part in tests])
    # A stated number, taken from each class of each task in turn.
    groups = owners * len(classes) + test.targets(classes)
    sampled = Split.of(groups, groups).spread(recipe.lava_samples).rows

    for name in dict.fromkeys([*names, *metrics["runtimes"]]):
        results = metrics["runtimes"].setdefault(name, {})
        slow = is_slow(name) if name in names else was_compared(results)
        chosen = sampled if slow else np.arange(len(test))
        if name not in names:  # an earlier stage's, whose last scores must not pass for final ones
            chosen = chosen[:0]
        logits = _logits(bundle, name, test.select(chosen), recipe, results)
        _add_scores(results, bundle, logits, test.select(chosen), owners[chosen])
        if name == TORCH:
            predicted = logits.argmax(axis=1)
        elif not slow:
            agreement = percent(logits.argmax(axis=1) == predicted) if len(chosen) else None
            results.setdefault("agreement", []).append(agreement)
    if len(test):
        oracles = method_named(recipe.method).oracle_hits(bundle, test, owners < task - 1)
        for name, hits in oracles.items():
            oracle = metrics.setdefault("oracle", {})
            oracle[name] = add_row(oracle.get(name), percent_by_task(hits, owners, task))

    metrics.pop("classes", None)
    if task == len(run.plan.tasks) and len(run.plan.stages) > 1:
        metrics["classes"] = compare_classes(run, run.plan.tasks_before(-1))
    metrics |= {
        "tasks": bundle.manifest.tasks,
        "domains": bundle.manifest.domains,
        "scored_on": run.plan.stage_of(int(owners[-1]) + 1 if len(test) else task).scored_on,
    }
    write_json(run.metrics_file, formats.METRICS, metrics)
    scores = {name: metrics["runtimes"][name]["class_il"]["faa"] for name in names}
    shown = ", ".join(f"{faa:.2f} on {name}" for name, faa in scores.items() if faa is not None)
    log.info(f"Task {task} of {len(run.plan.tasks)}: mean accuracy {shown or 'not scored'}.")
    return bundle


def _logits(
    bundle: Bundle, name: str, test: Split, recipe: Resolved, results: dict[str, Any]
) -> np.ndarray:
    """A slow runtime's few samples are also compared with its reference, spike by spike."""
    if not len(test):
        return np.empty((0, len(bundle.manifest.classes)))
    runtime = load_runtime(bundle, name, recipe.threads)
    if not is_slow(name):
        return mean_logits(runtime, test)
    target = target_named(name)
    reference = load_runtime(bundle, target.reference, recipe.threads)
    verdict, logits = compare(runtime, reference, test, bundle.manifest.classes)
    for key in ("agreement", "spike_mismatches", "max_logit_difference"):
        results.setdefault(key, []).append(getattr(verdict, key))
    if not target.criterion.holds(verdict):
        log.warning(
            f"{name} differs from {target.reference}. "
            f"`staer verify {bundle.path} --runtime {name}` says where."
        )
    return logits


def _add_scores(
    results: dict[str, Any], bundle: Bundle, logits: np.ndarray, test: Split, owners: np.ndarray
) -> None:
    classes, tasks = bundle.manifest.classes, bundle.manifest.tasks
    targets = test.targets(classes)
    own_classes = np.array([np.isin(classes, labels) for labels in tasks])[owners]
    predicted = {
        "class_il": logits.argmax(axis=1),
        "task_il": np.where(own_classes, logits, -np.inf).argmax(axis=1),
    }
    for protocol, answers in predicted.items():
        row = percent_by_task(answers == targets, owners, len(tasks))
        results[protocol] = add_row(results.get(protocol), row)
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (targets, predicted["class_il"]), 1)
    results |= {"samples": len(test), "confusion": confusion.tolist()}
