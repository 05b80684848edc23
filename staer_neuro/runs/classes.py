"""Each class before and after a `learn`: a mean hides the one that has collapsed."""

from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import log
from staer_export import BundleError, CheckFailed, open_bundle
from staer_hardware.evaluate import mean_logits, percent

from ..networks.build import Arrays
from ..networks.runtime import from_bundle, trained_runtime
from .errors import RunError
from .exporting import deployed_weights
from .integrity import read_checkpoint
from .store import Run
from .wording import listed

COLLAPSED, NOT_LEARNT = "collapsed", "not learnt"
_LEAST_COLLAPSE = 20.0  # points: a class that was weak already halves by chance


def compare_classes(run: Run, earlier: int) -> dict[str, dict[str, Any]]:
    """The `classes` of the metrics, for a last stage that followed `earlier` tasks."""
    before, after = {}, _scores(run, len(run.plan.tasks))
    with suppress(BundleError, RunError):  # lost since the stage began, which needn't end it
        before = _scores(run, earlier)
    old = run.plan.classes(earlier)
    known = [score["accuracy"] for score in before.values() if score["samples"]]
    usual = fmean(known) if known else 100.0
    records = {}
    for label, score in after.items():
        then, now = before.get(label, {}).get("accuracy"), score.pop("accuracy")
        floor = usual / 2 if then is None else min(then / 2, then - _LEAST_COLLAPSE)
        problem = None
        if now is not None and now < floor:
            problem = COLLAPSED if label in old else NOT_LEARNT
        records[label] = {"before": then, "after": now, **score, "problem": problem}
    return records


def warn_of_classes(run: Run, earlier: int) -> None:
    records = run.metrics.get("classes", {})
    for label, record in records.items():
        basis = f"{record['after'] or 0:.0f}% of {record['samples']} {record['scored_on']} samples"
        if record["problem"] == COLLAPSED:
            was = "" if record["before"] is None else f", down from {record['before']:.0f}%"
            log.warning(f"Class {label!r} has collapsed: it gets {basis} right{was}.")
        elif record["problem"] == NOT_LEARNT:
            log.warning(f"Class {label!r} was not learnt: it gets {basis} right.")
    if any(record["problem"] for record in records.values()):
        log.warning(
            f"The network from before is {run.bundle(earlier)}. To try again with more samples or "
            f"other settings, give `staer learn` --from-task {earlier}."
        )


def check_none_collapsed(path: Path) -> None:
    """After a `learn`, whose result is then no update to deploy."""
    records = (run := Run(path)).metrics.get("classes", {})
    if lost := [label for label, record in records.items() if record["problem"] == COLLAPSED]:
        earlier = run.plan.tasks_before(-1)
        raise CheckFailed(
            f"{path}: has lost {listed(lost)} in learning {run.plan.stages[-1].data}. The run is "
            f"whole. Deploy {run.bundle(earlier)}, or learn again with --from-task {earlier}."
        )


def _scores(run: Run, task: int) -> dict[str, dict[str, Any]]:
    classes, state = run.plan.classes(task), read_checkpoint(run, task)
    split, kinds = _samples(run, task, state)
    hits = np.zeros(0, bool)
    if len(split):
        if run.recipe_of(run.plan.stage_of(task)).head == "lda":  # which is fitted at export
            reference = from_bundle(open_bundle(run.bundle(task)))
        else:
            reference = trained_runtime(run.graph, deployed_weights(state))
        hits = mean_logits(reference, split).argmax(axis=1) == split.targets(classes)
    return {
        label: {
            "accuracy": percent(hits[split.labels == label]) if label in kinds else None,
            "samples": int((split.labels == label).sum()),
            "scored_on": kinds.get(label),
        }
        for label in classes
    }


def _samples(run: Run, task: int, state: Arrays) -> tuple[Split, dict[str, str]]:
    """Those kept of each class when it first had any, or else its own in the memory."""
    parts = []
    kinds: dict[str, str] = {}
    for number in range(1, task + 1):
        kept, stage = run.kept_test(number), run.plan.stage_of(number)
        labels = [label for label in kept.classes if label not in kinds]
        kinds |= {label: stage.scoring_of(label) for label in labels}
        parts.append(kept.of_classes(labels))
    classes = np.array(run.plan.classes(task))
    if "memory/targets" in state:
        memory = Split.of(state["memory/samples"], classes[state["memory/targets"]])
        parts.append(memory.of_classes(set(classes) - set(kinds)))
        kinds |= dict.fromkeys(parts[-1].classes, "training")
    return Split.joined(parts), kinds
