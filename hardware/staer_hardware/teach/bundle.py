"""Writes the new bundle after classes have been taught or forgotten."""

from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from staer_export import Bundle
from staer_export.bundle.manifest import Description
from staer_export.bundle.statistics import Statistics
from staer_export.bundle.writing import BundleExtras
from staer_export.graph import Graph
from staer_export.learning_rule import Rule
from staer_export.migrations import targets_among
from staer_export.passes.feature_layer import Graphs, with_integer_head

from ..calibration import Quantized
from ..evaluate import LEARNT_WHOLE
from ..exporting import lower_for_targets, write_bundle
from ..self_check import stored_probes
from .discriminant import Discriminant


def write_taught_bundle(
    source: Bundle,
    out: Path,
    statistics: Statistics | None,
    taught: list[str],
    forgotten: list[str],
    unscored: list[str],
    dt: float,
) -> Bundle:
    """Write a successor of `source`. The `unscored` are taught classes that had no test sample."""
    manifest, trained, before = source.manifest, source.trained, source.manifest.history
    gone = [label for label in [*before.forgotten, *forgotten] if label not in taught]
    calibrated = before.trained_detector or manifest.detector
    if calibrated and statistics and not _has_rule(source, statistics.rule):
        calibrated = calibrated.model_copy(update={"rule_calibration": None})
    ancestors = [*before.ancestors, manifest.hash]
    teaching = before.model_copy(
        update={"forgotten": gone, "ancestors": ancestors, "trained_detector": calibrated}
    )
    if statistics and teaching.deploys(statistics):
        ordered = dict.fromkeys([*manifest.classes, *taught])  # a known class keeps its place
        classes = [label for label in ordered if label in statistics.classes]
        deploy = deployed_by_rule if statistics.taught else deployed_by_lda
        deployed = deploy(statistics, trained, classes)
    else:
        # A class that was forgotten and then taught again needs the rule, so isn't here.
        classes = [label for label in teaching.trained_classes if label not in gone]
        deployed = _with_rows(trained, [teaching.trained_classes.index(c) for c in classes])

    whole = sorted({*manifest.split.get(LEARNT_WHOLE, ()), *unscored}.intersection(classes))
    split = {key: value for key, value in manifest.split.items() if key != LEARNT_WHOLE}
    changes: dict[str, Any] = {
        "classes": classes,
        **_tasks(manifest, classes, taught, forgotten),
        "split": split | ({LEARNT_WHOLE: whole} if whole else {}),
        "previous": manifest.hash,
        "teaching": teaching,
    }
    if calibrated and manifest.detector:
        if statistics and statistics.taught:
            detector = calibrated.for_rule(len(classes), statistics.typical_lead)
            untrained = takewhile(lambda label: label not in statistics.trained, reversed(classes))
            detector = detector.model_copy(update={"taught": len(list(untrained))})
        else:  # the samples that it was calibrated on are gone, so it keeps its proportion
            typical = calibrated.typical_margin * len(classes) / len(teaching.trained_classes)
            detector = calibrated.scaled_to(round(typical))
        changes["detector"] = detector.allowing(manifest.detector.false_alarms_per_hour)
    samples = stored_probes(source)["samples"]
    targets = manifest.targets or targets_among(manifest.files)
    return write_bundle(
        out,
        lower_for_targets(deployed.floats, targets, Quantized(deployed.integer, manifest.rounding)),
        manifest.description.model_copy(update=changes),
        probes={"samples": samples, "logits": _float_logits(deployed.floats, samples)},
        kept=BundleExtras(source.weights(), source.network, statistics, trained),
        dt=dt,
    )


def deployed_by_rule(statistics: Statistics, trained: Graphs, classes: list[str]) -> Graphs:
    """The network with the rule's head, whose logits are in the order of `classes`."""
    head = statistics.rule.head(list(map(statistics.examples, classes)), trained.integer.steps)
    return with_integer_head(trained, statistics.feature_layer, head)


def deployed_by_lda(statistics: Statistics, trained: Graphs, classes: list[str]) -> Graphs:
    return Discriminant(statistics).deployed(trained, classes)


def _has_rule(bundle: Bundle, rule: Rule) -> bool:
    return bundle.statistics is not None and bundle.statistics.rule is rule


def _with_rows(graphs: Graphs, rows: list[int]) -> Graphs:
    """Keep only these rows, one for each class, of both graphs' heads."""

    def chosen(graph: Any) -> Any:
        return replace(graph, head=replace(graph.head, weight=graph.head.weight[rows]))

    return Graphs(*map(chosen, graphs))


def _tasks(
    before: Description, classes: list[str], taught: list[str], forgotten: list[str]
) -> dict[str, Any]:
    """List the tasks, with the taught classes as one more. A task left with no class is dropped."""
    staying = set(classes) - set(forgotten)
    tasks = [[label for label in task if label in staying] for task in before.tasks] + [taught]
    regained = [label for label in classes if not any(label in task for task in tasks)]
    pairs = zip([regained, *tasks], ["", *before.domains, ""], strict=True)
    left = [(task, domain) for task, domain in pairs if task]
    return {"tasks": [task for task, _ in left], "domains": [domain for _, domain in left]}


def _float_logits(graph: Graph, samples: np.ndarray) -> np.ndarray:
    """Compute the self-check's float logits with ONNX Runtime, since a device has no torch."""
    from staer_export.backends.onnx import sequence_model

    from ..backends.onnx.runtime import OnnxRuntime

    return OnnxRuntime(sequence_model(graph).SerializeToString(), b"", graph, 1).run(samples).logits
