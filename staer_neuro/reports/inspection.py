"""`inspect` and `doctor`: describing a run, a bundle or data, and this machine's runtimes."""

import os
from pathlib import Path
from typing import Any

from staer_datasets import DataError, Split, load_dataset
from staer_datasets.events.binning import check_not_empty, choose_event_preprocessing
from staer_datasets.events.formats import open_recording
from staer_datasets.events.recording import summarise
from staer_datasets.labels import in_order
from staer_datasets.load import Source
from staer_datasets.progress import log
from staer_datasets.signals.formats import open_signal
from staer_datasets.signals.recording import summarise_signal
from staer_datasets.sources import Request
from staer_datasets.sources.arrays import is_npz_dataset
from staer_datasets.sources.folders import holds_signal
from staer_datasets.sources.spike_sets import is_spike_file
from staer_export import open_bundle
from staer_export.bundle.manifest import Manifest
from staer_hardware import Readiness, Target, open_runtime
from staer_hardware.backends import IN_EVERY_BUNDLE
from staer_hardware.self_check import has_self_check, passes_self_check
from staer_hardware.target import installed
from staer_hardware.targets import TARGETS, TORCH

from ..exporting import is_bundle
from ..recipe import Recipe
from ..recipe.defaults import steps_to_load
from ..runs.store import Run

_PLOTTED_SIDE = 200  # pixels; a larger sensor is downscaled for its plot


def describe(path: Source, recipe: Recipe, picture: Path | None) -> dict[str, Any]:
    if isinstance(path, str | os.PathLike):
        place = Path(path)
        if picture and (is_bundle(place) or Run(place).exists):
            raise DataError(f"{path}: only data can be plotted. For a run, use `staer report`.")
        if Run(place).exists:
            return _run(Run(place))
        if is_bundle(place):
            return _bundle(place)
        if place.is_file() and not is_npz_dataset(place) and not is_spike_file(place):
            is_signal = holds_signal(place, Request(str(place), recipe, None, None))
            return (_signal if is_signal else _recording)(place, recipe, picture)
    return _dataset(path, recipe, picture)


def _recording(path: Path, recipe: Recipe, picture: Path | None) -> dict[str, Any]:
    recording = open_recording(path, recipe.reading).on_sensor(recipe.sensor_size)
    summary = summarise(recording)
    figures = {key: value for key, value in vars(summary).items() if key != "notes"}
    if not summary.events:
        log.warning(f"{path}: has a header but no events, so it can't be trained on or labelled.")
        figures |= {"t_first_us": None, "t_last_us": None}
    for note in summary.notes:
        log.warning(f"{path}: {note}.")
    if picture:
        from .plots import plot_recording

        check_not_empty(str(path), summary)
        side = max(summary.width, summary.height)
        finely = Recipe.load(recipe, downscale=recipe.downscale or -(-side // _PLOTTED_SIDE))
        plot_recording(
            recording, summary, choose_event_preprocessing(str(path), [summary], finely, 1), picture
        )
    return {"kind": "recording", **figures}


def _signal(path: Path, recipe: Recipe, picture: Path | None) -> dict[str, Any]:
    signal = open_signal(str(path), path, recipe.reading, None)
    summary = summarise_signal(signal)
    for note in summary.notes:
        log.warning(f"{path}: {note}.")
    if picture:
        from .plots import plot_signal

        plot_signal(signal, summary, picture)
    are_spikes, rate = summary.source == "spikes", summary.rate
    seconds = summary.last + 1 / rate if rate else summary.last if are_spikes else None
    return {
        "kind": "signal",
        "source": summary.source,
        "channels": int(summary.peaks[0]) + 1 if are_spikes else len(summary.channels),
        "columns": summary.channels if summary.source == "sensor" else [],
        "samples": summary.rows,
        "rate": rate and float(f"{rate:.6g}"),
        "seconds": seconds and round(seconds, 6),
        "peaks": [] if are_spikes else summary.peaks,
        "labels": in_order(label for *_, label in summary.runs or ()),
    }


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
    runtimes = [target.name for target in IN_EVERY_BUNDLE if has_self_check(target.name, bundle)]
    return {
        "kind": "bundle",
        **manifest.model_dump(include={"classes", "tasks", "steps", "input", "method", "hash"}),
        **manifest.model_dump(include={"assumed", "conversion", "rounding"}),
        "network": manifest.network,
        "layers": len(bundle.graph.layers),
        "detector": _detector(manifest),
        "files": {name: record.size for name, record in manifest.files.items()},
        "self_check": {r: passes_self_check(open_runtime(r, bundle), bundle) for r in runtimes},
    }


def _detector(manifest: Manifest) -> dict[str, float] | None:
    detector = manifest.detector
    return {"false_alarms_per_hour": detector.false_alarms_per_hour} if detector else None


def _dataset(source: Source, recipe: Recipe, picture: Path | None) -> dict[str, Any]:
    def counts(split: Split) -> dict[str, int]:
        return {label: int((split.labels == label).sum()) for label in split.classes}

    dataset = load_dataset(source, recipe, steps=steps_to_load(recipe))
    if picture:
        from .plots import plot_dataset

        plot_dataset(dataset, picture)
    return {
        "kind": "dataset",
        "classes": dataset.train.classes,
        "input": dataset.preprocessing.model_dump(mode="json"),
        "train": counts(dataset.train),
        "test": counts(dataset.test),
        "scored_on": dataset.scored_on,
        "clipped": dataset.clipped,
    }


def describe_runtimes(setup: bool) -> list[dict[str, str]]:
    findings = [(TORCH, installed("torch", "norse"))]
    findings += [
        (target.name, _examine(target, setup)) for target in TARGETS.usable() if target.runtime
    ]
    findings += [
        (name, Readiness("unavailable", "another package's target is left out", problem))
        for name, problem in TARGETS.problems().items()
    ]
    return [{"runtime": name, **finding._asdict()} for name, finding in findings]


def _examine(target: Target, setup: bool) -> Readiness:
    try:
        finding = target.readiness()
        if setup and finding.state == "on first use":
            target.set_up()
            finding = target.readiness()
    except Exception as error:  # whatever stops one runtime, the others still get their rows
        return Readiness("unavailable", "it can't be run", str(error) or repr(error))
    return finding
