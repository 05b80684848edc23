"""What a report shows of one run."""

from pathlib import Path
from typing import Any

import numpy as np

from staer_datasets import Split
from staer_export import Bundle, BundleError, ExportError, open_bundle
from staer_hardware.activity import layer_sizes, measure
from staer_hardware.backends import BUILT_IN, IN_EVERY_BUNDLE
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.target import Fit
from staer_hardware.targets import TARGETS, TORCH, target_named

from ..reports.charts import RASTER_NEURONS, line_chart, raster
from .errors import RunError
from .integrity import fitting, read_checkpoint
from .store import Run

_ACTIVITY_SAMPLES = 50
_TRACED_SAMPLES = 4
_MAX_CONFUSION_CLASSES = 120


def gather(path: Path) -> dict[str, Any]:
    run = Run(path)
    plan, metrics, recipe = run.plan, run.metrics, run.recipe
    if not (done := run.tasks_scored):
        raise RunError(f"{path}: has finished no task yet. Run `staer train` again to resume it.")
    runtimes = metrics["runtimes"]
    # The one nearest to the chip that scored every sample, up to the last task.
    usual = (target.name for target in reversed(IN_EVERY_BUNDLE))
    shown = next((name for name in usual if runtimes.get(name, {}).get("samples")), TORCH)
    matrix, classes = runtimes[shown]["class_il"]["matrix"], plan.classes(done)
    names = [
        f"{number}: {domain or ', '.join(labels)}"
        for number, (labels, domain) in enumerate(zip(plan.tasks, plan.domains, strict=True), 1)
    ][:done]
    curves = {
        name: [row[task] if task < len(row) else None for row in matrix]
        for task, name in enumerate(names)
    }
    return {
        "name": path.resolve().name,
        "recipe": recipe,
        "data": [Path(stage.data).name or stage.data for stage in plan.stages],
        "metrics": metrics,
        "scored": _scored(run),
        "shown": shown,
        "result": runtimes[shown],
        "task_names": names,
        "classes": classes,
        "has_confusion": len(classes) <= _MAX_CONFUSION_CLASSES,
        "curves": line_chart(dict(curves), "after task"),
        "traces": _traces(run, classes),
        **_on_chip(run),
    }


def _scored(run: Run) -> list[dict[str, Any]]:
    """What the last row of the matrix rests on, by stage: earlier ones have only what was kept."""
    plan, left = run.plan.until(run.tasks_scored), run.metrics["runtimes"][TORCH]["samples"]
    stages = []
    for index, stage in enumerate(plan.stages):
        numbers = range(plan.tasks_before(index) + 1, plan.tasks_before(index + 1) + 1)
        is_kept = index < len(plan.stages) - 1
        samples = sum(len(run.kept_test(number)) for number in numbers) if is_kept else left
        left = max(0, left - samples)
        kinds = {label: stage.scoring_of(label) for label in stage.labels}
        stages.append(
            {
                "data": Path(stage.data).name or stage.data,
                "samples": samples,
                "is_kept": is_kept,
                "kinds": [kind for kind in dict.fromkeys(kinds.values()) if kind != "training"],
                "unscored": [label for label, kind in kinds.items() if kind == "training"],
            }
        )
    return stages


def _on_chip(run: Run) -> dict[str, Any]:
    try:
        bundle = open_bundle(run.bundle(run.tasks_scored))
        graph = bundle.integer_graph
    except (BundleError, ExportError) as error:
        return {"no_chip": str(error).removeprefix(f"{run.path}/")}
    kept = Split.joined(map(run.kept_test, range(1, run.tasks_scored + 1)))
    split = kept.spread(_ACTIVITY_SAMPLES) if len(kept) else None
    # The built-in targets that the bundle's integers could go to, and any that it was exported to.
    names = [name for name, target in BUILT_IN.items() if target.shares_integers]
    names += [name for name in bundle.manifest.targets or () if name in TARGETS]
    content: dict[str, Any] = {
        "fits": {name: _fits(name, bundle, split) for name in dict.fromkeys(names)},
        "layers": layer_sizes(graph),
        "activity": split and measure(graph, split),
        "rounding": bundle.manifest.rounding,
    }
    if split is not None:
        spikes = IntegerRuntime(graph).run(split.read(slice(1)), spikes=True).spikes
        content["raster"] = {name: raster(s[0], RASTER_NEURONS) for name, s in spikes.items()}
        content["raster_label"] = split.labels[0]
    return content


def _fits(name: str, bundle: Bundle, split: Split | None) -> list[Fit] | str:
    """The fit on each of a target's chips, or the reason why the target refuses the network."""
    try:
        return [Fit.of(chip, fit(bundle, split)) for chip, fit in target_named(name).chips.items()]
    except ExportError as error:
        return str(error)


def _traces(run: Run, classes: list[str]) -> list[dict[str, Any]]:
    """A few remembered samples' own logit at each step: now, and as stored at 2T steps."""
    if not (checkpoint := run.checkpoint(run.tasks_scored)).is_file():
        return []
    state = read_checkpoint(run, run.tasks_scored)
    if "memory/expanded" not in state:
        return []
    from ..methods.softdtw import align
    from ..networks.build import part_of, reference_network

    memory, recipe = part_of(state, "memory"), run.recipe
    firsts = np.unique(memory["targets"], return_index=True)[1]
    slots = firsts[np.unique(np.linspace(0, len(firsts) - 1, _TRACED_SAMPLES).astype(int))]
    with fitting(checkpoint):
        network = reference_network(run.graph, part_of(state, "network"))
    traces = []
    for slot, now in zip(slots, network(memory["samples"][slots]).numpy(), strict=True):
        stored, target = memory["expanded"][slot], memory["targets"][slot]
        known = ~np.isnan(stored[0])
        _, matches = align(now[None, :, known], stored[None, :, known], recipe.staer.gamma)
        series = {"now": now[:, target].tolist(), "stored": stored[:, target].tolist()}
        traces.append({"label": classes[target], "chart": line_chart(series, "step", matches[0])})
    return traces
