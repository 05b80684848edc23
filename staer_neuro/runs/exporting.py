"""A run's checkpoint to a bundle."""

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from staer_datasets.preparation import EventInput
from staer_export import Bundle, BundleError, ExportError, open_bundle
from staer_export.manifest import Description, read_manifest
from staer_hardware.scoring import LEARNT_WHOLE
from staer_hardware.self_check import probe_samples
from staer_hardware.targets.lowering import export_graph

from ..learning.machine import thread_count
from ..networks.build import Arrays, part_of
from ..networks.runtime import trained_runtime
from ..recipe import keys_that_are, split_names
from .errors import RunError
from .integrity import check_network, fitting, network_of, read_checkpoint
from .store import Run


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    to: str | Collection[str] = "onnx",
    task: int | None = None,
    dt: float | None = None,
) -> Bundle:
    """Write the network as it was after `task`, by default the last, as a bundle in `out`.

    `dt` is a step's length in NIR, in seconds: by default the window's share, or else 1 ms.
    This only reads the run, and so may be used while that is still training.
    """
    stored = Run(run)
    learnt = stored.last_task
    if not learnt:
        raise RunError(f"{run}: has finished no task yet. Run `staer train` again to resume it.")
    task = learnt if task is None else task
    if task != learnt and not (stored.checkpoint(task).is_file() or stored.bundle(task).is_dir()):
        raise RunError(f"{run}: has no checkpoint for task {task}. The last is for task {learnt}.")
    if dt is not None and not 0 < dt < math.inf:
        raise ExportError(f"`dt` can't be {dt}. Give a step's length in seconds, such as 0.001.")
    with thread_count(stored.recipe.threads):
        formats = split_names(to if isinstance(to, str) else list(to))
        return export_task(stored, task, Path(out), formats, dt)


def export_task(
    run: Run, task: int, out: Path, formats: Collection[str], dt: float | None = None
) -> Bundle:
    recipe, plan = run.recipe, run.plan
    weights = _weights_after(run, task)
    with fitting(run.checkpoint(task)):
        reference = trained_runtime(run.graph, weights)
    graph = reference.graph
    samples = probe_samples(plan.input.sample_shape, graph.input_rms)
    probes = {"samples": samples, "logits": reference.run(samples).logits}
    description = Description(
        classes=plan.classes(task),
        tasks=plan.tasks[:task],
        domains=plan.domains[:task],
        steps=graph.steps,
        input=plan.input.model_dump(mode="json"),
        split=_split_of(run, task),
        network=network_of(recipe),
        method=recipe.method,
        previous=_hash_of(run.bundle(task - 1)),
    )
    window = plan.input.window if isinstance(plan.input, EventInput) else None
    dt = dt or (window / graph.steps if window else 1) / 1000
    return export_graph(out, graph, formats, description, weights=weights, probes=probes, dt=dt)


def deployed_weights(state: Arrays) -> Arrays:
    return part_of(state, "average") | part_of(state, "readout")


def _weights_after(run: Run, task: int) -> Arrays:
    """From the task's checkpoint, or from its bundle once the checkpoint has been dropped."""
    if run.checkpoint(task).is_file() or task >= run.last_task:
        return deployed_weights(read_checkpoint(run, task))
    bundle = open_bundle(run.bundle(task))
    check_network(run, bundle.path, bundle.manifest.network)
    return bundle.weights()


def _split_of(run: Run, task: int) -> dict[str, Any]:
    split = run.recipe_of(run.plan.stage_of(task)).model_dump(include=keys_that_are("split"))
    stages = run.plan.until(task).stages
    whole = {c for stage in stages for c, kind in stage.scored_as.items() if kind == "training"}
    return split | ({LEARNT_WHOLE: sorted(whole)} if whole else {})


def _hash_of(bundle: Path) -> str | None:
    try:
        return read_manifest(bundle).hash
    except BundleError:  # the first task, or a bundle that has been moved away
        return None
