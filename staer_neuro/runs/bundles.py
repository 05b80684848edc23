"""What can be done with a bundle. Only the `torch` runtime needs torch.

`**reading` says what recordings leave open, such as `columns` and `time_unit`.
"""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from staer_datasets import Split, progress
from staer_datasets.load import Source, check_exists
from staer_datasets.settings import ReadingSettings
from staer_export import Bundle, open_bundle
from staer_hardware import Runtime, RuntimeFailure, open_runtime
from staer_hardware.evaluate import Evaluation, known_samples, load_test_split, score
from staer_hardware.predict import Prediction, predict_files
from staer_hardware.stream import Stream, windowed_input
from staer_hardware.target import Fit, Verification
from staer_hardware.targets import TORCH, fit_for, runnable_target, runtime_names
from staer_hardware.teach.unknown import UnknownDetector
from staer_hardware.verify import compare
from staer_hardware.watch import Watcher

from ..recipe import Recipe
from ..recipe.errors import RecipeError
from .errors import RunError
from .store import Run

BundleSource = Bundle | str | os.PathLike[str]
Input = str | os.PathLike[str] | ArrayLike


def as_bundle(bundle: BundleSource) -> Bundle:
    """A run stands for its latest bundle."""
    if isinstance(bundle, Bundle):
        return bundle
    if not (run := Run(bundle)).exists:
        return open_bundle(bundle)
    if not run.tasks_scored:
        raise RunError(f"{run.path}: has finished no task, so it has no bundle. Resume it first.")
    latest = run.bundle(run.tasks_scored)
    progress.log.info(f"Using the run's latest bundle, {latest}.")
    return open_bundle(latest)


def load_runtime(
    bundle: BundleSource, runtime: str = "onnx", threads: int | None = None
) -> Runtime:
    """The bundle's network, ready to run on the named runtime."""
    if runtime == TORCH:
        from ..networks.runtime import from_bundle

        return from_bundle(as_bundle(bundle))
    return open_runtime(runtime, as_bundle(bundle), threads)


def evaluate(
    bundle: BundleSource,
    data: Source,
    runtime: str = "onnx",
    *,
    samples: int | None = None,
    test_limit: int | None = None,
    **reading: Any,
) -> Evaluation:
    """Class-IL accuracy on the test samples of the classes that the bundle knows."""
    bundle = as_bundle(bundle)
    loaded = load_runtime(bundle, runtime)
    split = _known_samples(bundle, data, samples, test_limit, reading)
    return score(loaded, bundle, split)


def verify(
    bundle: BundleSource,
    data: Source,
    runtime: str = "onnx",
    *,
    samples: int | None = None,
    test_limit: int | None = None,
    **reading: Any,
) -> Verification:
    """Compare every spike and logit of a runtime with those of its reference."""
    if runtime == TORCH:
        raise RuntimeFailure(
            f"`{TORCH}` can't be verified. Choose from {', '.join(runtime_names())}; "
            f"{TORCH} is their reference."
        )
    target, bundle = runnable_target(runtime), as_bundle(bundle)
    loaded, reference = load_runtime(bundle, runtime), load_runtime(bundle, target.reference)
    split = _known_samples(bundle, data, samples, test_limit, reading)
    return compare(loaded, reference, split, bundle.manifest.classes)[0]


def predict(
    bundle: BundleSource,
    files: Input | Iterable[Input],
    runtime: str = "onnx",
    *,
    over_time: bool = False,
    unknown: bool = False,
    false_alarms: float | None = None,
    **reading: Any,
) -> list[Prediction]:
    """A label for each file or array, which is prepared exactly as the training data was.

    A folder stands for every file under it, and an array with one more axis for a batch.
    A model with a fixed window also gives each recording's `timeline`; `over_time` refuses others.
    An imported model labels a recording by its first window, and only `over_time` runs the rest.
    A window with no events, or a picture of one colour, is labelled "nothing", at confidence 0.
    With `unknown`, what is far from every class gets that word for a label. So do `false_alarms`
    percent of the known classes' samples: 5, unless it is given.
    """
    bundle = as_bundle(bundle)
    if over_time:
        windowed_input(bundle)
    novelty = UnknownDetector(bundle, false_alarms) if unknown or false_alarms is not None else None
    loaded = load_runtime(bundle, runtime)
    return predict_files(loaded, bundle, files, checked_reading(reading), over_time, novelty)


def stream(bundle: BundleSource, runtime: str = "onnx") -> Stream:
    """A model with a fixed window, ready to be fed events or frames as they come."""
    bundle = as_bundle(bundle)
    return Stream(load_runtime(bundle, runtime), bundle)


def fit(
    bundle: BundleSource,
    chip: str = "loihi2",
    data: Source | None = None,
    *,
    samples: int | None = 200,
    **reading: Any,
) -> Fit:
    """Whether the network fits the chip, and what it needs there.

    On Loihi, cores and memory for each layer; with `data`, firing rates, operations and energy
    too. On a microcontroller, flash and RAM.
    """
    bundle, fit_on_chip = as_bundle(bundle), fit_for(chip)
    split = None if data is None else _known_samples(bundle, data, samples, None, reading)
    return fit_on_chip(bundle, split)


def watch(
    bundles: str | os.PathLike[str],
    data: Source,
    runtime: str = "onnx",
    *,
    log: str | os.PathLike[str] | None = None,
    max_drop: float | None = None,
    samples: int | None = None,
    test_limit: int | None = None,
    **reading: Any,
) -> Watcher:
    """A watcher of the folder `bundles`, which logs to `log` or to `watch.jsonl` in that folder.

    It rejects an update that loses more than `max_drop` points on the last good one's classes.
    """
    check_exists(data)
    if runtime != TORCH:
        runnable_target(runtime)
    return Watcher(
        Path(bundles),
        Path(log or Path(bundles) / "watch.jsonl"),
        partial(load_runtime, runtime=runtime),
        partial(
            load_test_split,
            data=data,
            test_limit=test_limit,
            **checked_reading(reading).model_dump(),
        ),
        max_drop,
        samples,
    )


def _known_samples(
    bundle: Bundle, data: Source, count: int | None, test_limit: int | None, reading: dict[str, Any]
) -> Split:
    split = load_test_split(bundle, data, test_limit, **checked_reading(reading).model_dump())
    return known_samples(bundle, split, count)


def checked_reading(reading: dict[str, Any]) -> ReadingSettings:
    if fixed := sorted(set(reading) - set(ReadingSettings.model_fields)):
        raise RecipeError(f"`{fixed[0]}` can't be set here: the bundle says how input is prepared.")
    return Recipe.load(**reading).reading
