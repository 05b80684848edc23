"""A run or a bundle to a bundle with other formats. Only a run needs torch."""

import math
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from staer_datasets.progress import log
from staer_export import Bundle, BundleError, ExportError, open_bundle
from staer_export.bundle import GRAPH, INTEGER_GRAPH, WEIGHTS, bundles_in
from staer_export.bundle.manifest import MANIFEST, Description, read_manifest
from staer_export.bundle.writing import Kept, belongs_to_run, replacing
from staer_export.quantize import QuantizationOptions
from staer_files import recover
from staer_hardware.calibration import Quantized
from staer_hardware.exporting import (
    lower_for_targets,
    with_number_formats,
    write_bundle,
)
from staer_hardware.self_check import stored_probes
from staer_hardware.targets import TargetSettings, checked_settings, with_settings

from ..recipe import Recipe, split_names
from ..recipe.asked import flatten
from .errors import RunError
from .store import Run


def export(
    run: Bundle | str | os.PathLike[str],
    out: str | os.PathLike[str],
    to: str | Collection[str] = "onnx",
    task: int | None = None,
    dt: float | None = None,
    *,
    replace: bool = False,
    max_quantization_loss: float | None = None,
    **settings: Any,
) -> Bundle:
    """Write a bundle's network, or a run's as it was after `task`, by default the last, to `out`.

    `dt` is a step's length in NIR, in seconds: by default the bundle's or the network's own, or the
    window's share, or else 1 ms. `settings` are the formats' own, as in `c={"prefix": "gesture"}`.
    With `replace`, `out` may hold a bundle that can't be made again. This only reads a run, and so
    may be used while that is still training. `max_quantization_loss` overrides the run's.
    """
    if dt is not None and not 0 < dt < math.inf:
        raise ExportError(f"`dt` can't be {dt}. Give a step's length in seconds, such as 0.001.")
    max_loss = max_quantization_loss
    if max_loss is not None:
        max_loss = Recipe.load(max_quantization_loss=max_loss).max_quantization_loss
    formats = split_names(to if isinstance(to, str) else list(to))
    asked = checked_settings(flatten(settings), formats)
    path = run.path if isinstance(run, Bundle) else Path(run)
    with replacing(place := Path(out), replace):
        if not (source := Run(path)).exists:
            return export_bundle(_opened(path, task), place, formats, dt, asked)
        from .exporting import export_run

        with replacing(place, _is_export_of(source, place)):
            return export_run(source, task, place, formats, dt, asked, max_loss)


def _opened(path: Path, task: int | None) -> Bundle:
    if not (is_bundle(path) or bundles_in(path)):
        raise RunError(
            f"{path}: is not a run or a bundle. Give a folder that `staer train` or `staer import` "
            "wrote."
        )
    bundle = open_bundle(path)
    if task not in (None, len(bundle.manifest.tasks)):
        raise RunError(
            f"{path}: holds only the network after task {len(bundle.manifest.tasks)}. For another "
            "`task`, give the run."
        )
    return bundle


def _is_export_of(run: Run, path: Path) -> bool:
    """Whether the bundle at `path` is of one of the run's tasks, so the run can make it again."""
    with suppress(BundleError):
        old = read_manifest(path)
        if not (old.history.ancestors or belongs_to_run(path)):
            own = read_manifest(run.bundle(len(old.tasks)))
            return own.files[WEIGHTS] == old.files.get(WEIGHTS)
    return False


def is_bundle(path: Path) -> bool:
    """Or a part of one, so that opening it says what is missing."""
    recover(path)
    return (path / MANIFEST).exists() or (path / GRAPH).exists()


def export_bundle(
    bundle: Bundle, out: Path, formats: Collection[str], dt: float | None, asked: TargetSettings
) -> Bundle:
    """Its integers are kept: the samples that they were calibrated on are gone."""
    manifest, settings = bundle.manifest, bundle.manifest.network
    rounded: Quantized | QuantizationOptions
    if INTEGER_GRAPH in manifest.files:
        rounded = Quantized(bundle.integer_graph, manifest.rounding)
    else:
        bits = settings.get("weight_bits") or 8
        options = QuantizationOptions(bits, settings.get("round_by"), worst_case=True)
        rounded = with_number_formats(options, formats)
    written = write_bundle(
        out,
        lower_for_targets(bundle.graph, formats, rounded),
        with_settings(manifest.description, asked),
        probes=stored_probes(bundle),
        kept=Kept.by(bundle),
        dt=dt or exported_step_length(bundle),
    )
    gone = sorted(set(manifest.files) - set(written.manifest.files))
    if gone and out.resolve() == bundle.path.resolve():
        log.warning(f"{out}: no longer has {', '.join(gone)}. To keep a format, name it in `--to`.")
    return written


def exported_step_length(bundle: Bundle) -> float:
    """As the bundle's files were told it. An early bundle has that only in its NIR file."""
    if bundle.manifest.dt is None and "model.nir" in bundle.manifest.files:
        import h5py

        with h5py.File(bundle.file("model.nir")) as file:
            return float(file["node/metadata/dt"][()])
    return bundle.manifest.dt or step_length(bundle.manifest)


def step_length(description: Description) -> float:
    """In seconds."""
    window = description.input.get("window")
    return description.network.get("dt") or (window / description.steps if window else 1) / 1000
