"""A run's checkpoint to a bundle."""

import os
from collections.abc import Collection
from pathlib import Path

from staer_export import Bundle, BundleError
from staer_export.files import read_tensors
from staer_export.manifest import Description, read_manifest
from staer_export.write import write_bundle
from staer_hardware.self_check import probe_samples

from ..errors import RunError
from ..learner import part_of
from ..machine import thread_count
from ..networks.build import reference_network
from ..networks.lowering import lower
from ..recipe import NetworkSettings, split_names
from ..torch_runtime import TorchRuntime
from .store import Run


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    to: str | Collection[str] = "onnx",
    task: int | None = None,
) -> Bundle:
    """Write the network as it was after `task`, by default the last, as a bundle in `out`.

    It only reads the run, and so may be used while that is still training.
    """
    stored = Run(run)
    learnt = stored.tasks_learnt
    if not learnt:
        raise RunError(f"{run}: has finished no task yet. Run `staer train` again to resume it.")
    task = learnt if task is None else task
    if not stored.checkpoint(task).is_file():
        raise RunError(f"{run}: has no checkpoint for task {task}. Choose from 1 to {learnt}.")
    with thread_count(stored.recipe.threads):
        formats = split_names(to if isinstance(to, str) else list(to))
        return export_task(stored, task, Path(out), formats)


def export_task(run: Run, task: int, out: Path, formats: Collection[str]) -> Bundle:
    recipe, plan = run.recipe, run.plan
    weights = part_of(read_tensors(run.checkpoint(task))[0], "average")
    network = reference_network(recipe, plan.input.channels, weights)
    graph = lower(network, plan.input.sample_shape[1:])
    samples = probe_samples(plan.input.sample_shape, graph.input_rms)
    probes = {"samples": samples, "logits": TorchRuntime(network, graph).run(samples).logits}
    description = Description(
        classes=plan.classes(task),
        tasks=plan.tasks[:task],
        steps=graph.steps,
        input=plan.input.model_dump(mode="json"),
        split={"holdout": recipe.holdout, "split_seed": recipe.split_seed},
        network=recipe.model_dump(mode="json", include=set(NetworkSettings.model_fields)),
        method=recipe.method,
        previous=_hash_of(run.bundle(task - 1)),
    )
    return write_bundle(out, graph, description, weights=weights, probes=probes, formats=formats)


def _hash_of(bundle: Path) -> str | None:
    try:
        return read_manifest(bundle).hash
    except BundleError:  # the first task, or a bundle that has been moved away
        return None
