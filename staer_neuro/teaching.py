"""`teach`: refitting a bundle's head on a few samples, to add or remove classes without torch."""

import dataclasses
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from staer_datasets import DataError, Dataset, DataSettings, load_dataset
from staer_datasets.labels import label_text
from staer_datasets.load import Source
from staer_datasets.preprocessing import parse_preprocessing
from staer_datasets.progress import log
from staer_datasets.settings import ReadingSettings
from staer_export import Bundle
from staer_export.bundle.statistics import Statistics
from staer_export.passes.feature_layer import choose_feature_layer
from staer_hardware.teach.bundle import write_taught_bundle
from staer_hardware.teach.leave_one_out import ClassScore, Confusion, check_left_out
from staer_hardware.teach.statistics import no_statistics, shift_for, taught_statistics

from .errors import listed
from .exporting import exported_step_length
from .recipe import Recipe, RecipeError
from .recipe.defaults import usual_shift

_SETTINGS = {"limit", "head_layer", "head_grid", *ReadingSettings.model_fields}


@dataclass(frozen=True)
class Taught:
    bundle: Bundle
    classes: list[str]  # in logit order
    accuracy: float | None  # in percent, the mean over `per_class`
    per_class: dict[str, ClassScore]  # only for the classes in the data
    confused: list[Confusion]
    forgotten: list[str]
    lost: list[str] = field(default_factory=list)  # always empty: only `forget` removes a class


def teach_bundle(
    source: Bundle, data: Source | None, out: Path, forget: object, asked: Recipe
) -> Taught:
    forgotten = _known_labels(source, forget)
    if data is None and not forgotten:
        raise DataError("There is nothing to teach. Give `--data`, `--forget` or both.")
    staying = [label for label in source.manifest.classes if label not in forgotten]
    if data is None and not staying:
        raise DataError(
            f"{source.path}: would be left with no class. Forget fewer, or add `--data`."
        )

    statistics = source.statistics and source.statistics.without(forgotten)
    labels: list[str] = []
    whole: list[str] = []
    scores: dict[str, ClassScore] = {}
    confused: list[Confusion] = []
    if data is not None:
        before = _statistics_for(source, statistics, asked)
        dataset = _load(source, data, asked)
        labels, whole = dataset.train.classes, list(dataset.scored_as)
        _check_keeps(source, statistics, before, [c for c in staying if c not in labels])
        statistics, left_out = taught_statistics(source.trained.integer, before, dataset.train)
        trained = source.manifest.history.trained_classes
        scores, confused = check_left_out(left_out, dataset.train, staying, trained)

    dt = exported_step_length(source)
    written = write_taught_bundle(source, out, statistics, labels, forgotten, whole, dt)
    classes = written.manifest.classes
    if len(classes) == 1:
        log.warning(f"{out} knows only {listed(classes)}, so that is its answer to everything.")
    measured = [score.accuracy for score in scores.values() if score.accuracy is not None]
    accuracy = sum(measured) / len(measured) if measured else None
    return Taught(written, classes, accuracy, scores, confused, forgotten)


def teaching_settings(settings: dict[str, Any]) -> Recipe:
    if others := sorted(set(settings) - _SETTINGS):
        raise RecipeError(
            f"`{others[0]}` means nothing to `teach`, which takes {', '.join(sorted(_SETTINGS))}."
        )
    return Recipe.load(**settings)


def _known_labels(bundle: Bundle, labels: Any) -> list[str]:
    is_one = isinstance(labels, str | bytes) or not isinstance(labels, Iterable)
    texts = list(dict.fromkeys(map(label_text, [labels] if is_one else labels)))
    if unknown := [label for label in texts if label not in bundle.manifest.classes]:
        raise DataError(
            f"{bundle.path}: can't forget {listed(unknown)}. "
            f"Its classes are {listed(bundle.manifest.classes)}."
        )
    return texts


def _statistics_for(bundle: Bundle, held: Statistics | None, asked: Recipe) -> Statistics:
    """Return the `held` statistics, or empty ones if there are none for this feature layer."""
    graph = bundle.trained.integer
    if held is None:
        shift = shift_for(usual_shift(parse_preprocessing(bundle.manifest.input)))
        return no_statistics(
            graph, choose_feature_layer(graph, asked.head_layer, asked.head_grid), shift
        )
    feature_layer = choose_feature_layer(
        graph,
        asked.head_layer or held.feature_layer.layer,
        asked.head_grid or held.feature_layer.grid,
    )
    return (
        held
        if feature_layer == held.feature_layer
        else no_statistics(graph, feature_layer, held.shift)
    )


def _check_keeps(
    bundle: Bundle, held: Statistics | None, used: Statistics, absent: list[str]
) -> None:
    """Refuse to lose a class that is `absent` from the data and has no statistics in `used`."""
    if not (missing := [label for label in absent if label not in used.classes]):
        return
    if held and used is not held:
        raise DataError(
            f"{bundle.path}: has statistics for `head_layer` {held.feature_layer.layer} and "
            f"`head_grid` {held.feature_layer.grid}. Others are made from `--data`, which lacks "
            f"{listed(missing)}. Add those, or leave the two settings out."
        )
    raise DataError(
        f"{bundle.path}: holds no statistics of {listed(missing)}, so teaching would lose them. "
        "Add samples of each to `--data`, or give each up with `--forget`."
    )


def _load(bundle: Bundle, data: Source, asked: Recipe) -> Dataset:
    # Nothing is held out: leaving each sample out in turn gives a score without that cost.
    settings = DataSettings(**asked.reading.model_dump(), limit=asked.limit, min_train=sys.maxsize)
    preprocessing = parse_preprocessing(bundle.manifest.input)
    dataset = load_dataset(data, settings, steps=bundle.manifest.steps, preprocessing=preprocessing)
    if not len(dataset.train):
        raise DataError(f"{dataset.name}: has only test samples. Give some to learn from.")
    # A duplicate sample adds nothing, but would make the head overconfident in its class's mean.
    train = dataset.train.without_copies()
    if copies := len(dataset.train) - len(train):
        log.info(f"{dataset.name}: {copies} samples are exact copies of others, and count once.")
    return dataclasses.replace(dataset, train=train)
