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
from staer_hardware.backends.integer import INTEGER
from staer_hardware.target import Learner
from staer_hardware.targets import TARGETS, target_named
from staer_hardware.teach.bundle import write_taught_bundle
from staer_hardware.teach.devices import with_states
from staer_hardware.teach.leave_one_out import ClassScore, Confusion, confusions, score_left_out
from staer_hardware.teach.statistics import shift_for, taught_statistics, trained_statistics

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
    per_class: dict[str, ClassScore]  # only for the classes in the data and the states
    confused: list[Confusion]
    forgotten: list[str]
    lost: list[str] = field(default_factory=list)  # always empty: only `forget` removes a class


def teach_bundle(
    source: Bundle,
    data: Source | None,
    states: list[Path],
    out: Path,
    forget: object,
    runtime: str,
    asked: Recipe,
) -> Taught:
    forgotten, learner = _known_labels(source, forget), _learner_of(runtime)
    if data is None and not states and not forgotten:
        raise DataError("There is nothing to teach. Give `--data`, `--state` or `--forget`.")
    staying = [label for label in source.manifest.classes if label not in forgotten]
    statistics = source.statistics and source.statistics.without(forgotten)
    dataset = None if data is None else _load(source, data, asked)
    if dataset is not None or states:
        statistics = _statistics_for(source, statistics, staying, dataset, asked)

    scores: dict[str, ClassScore] = {}
    if statistics and states:
        statistics, gained = with_states(source, statistics, states)
        scores = {c: ClassScore(count, c not in staying, 0, None) for c, count in gained.items()}
    if statistics and dataset is not None:
        graph, train = source.trained.integer, dataset.train
        learn = learner and learner(graph, statistics)
        statistics, folds = taught_statistics(graph, statistics, train, learn)
        trained = source.manifest.history.trained_classes
        for label, score in score_left_out(statistics, folds, train, staying, trained).items():
            more = scores[label].samples if label in scores else 0
            scores[label] = dataclasses.replace(score, samples=score.samples + more)
    if not staying and not scores:
        raise DataError(
            f"{source.path}: would be left with no class. Forget fewer, or add `--data`."
        )
    confused = confusions(statistics, list(scores)) if statistics and scores else []
    labels, whole = list(scores), list(dataset.scored_as) if dataset else []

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


def _learner_of(runtime: str) -> Learner | None:
    if runtime == INTEGER.name:
        return None
    if runtime in TARGETS and (learner := target_named(runtime).learner):
        return learner
    names = [INTEGER.name, *(target.name for target in TARGETS.usable() if target.learner)]
    raise DataError(f"`teach` can't run on {runtime}. Choose from {', '.join(names)}.")


def _statistics_for(
    bundle: Bundle,
    held: Statistics | None,
    staying: list[str],
    dataset: Dataset | None,
    asked: Recipe,
) -> Statistics:
    """Return the `held` statistics, or make new ones if there are none for this feature layer.

    Refuse to lose a class that stays, and has neither statistics nor samples in the data.
    """
    graph, given = bundle.trained.integer, dataset.train.classes if dataset else []
    layer, grid = (held.feature_layer.layer, held.feature_layer.grid) if held else (None, None)
    feature_layer = choose_feature_layer(graph, asked.head_layer or layer, asked.head_grid or grid)
    usable = held if held and feature_layer == held.feature_layer else None
    covered = {*given, *(usable.classes if usable else ())}
    missing = [label for label in staying if label not in covered]
    if usable and not missing:
        return usable
    if dataset and not missing:
        # The new classes stay out of the covariance, so that leaving a sample out can test them.
        known = dataset.train.of_classes(staying) if len(staying) > 1 else dataset.train
        how = parse_preprocessing(bundle.manifest.input)
        shift = held.shift if held else shift_for(usual_shift(how))
        return trained_statistics(graph, feature_layer, shift, known)
    if held and not usable:
        raise DataError(
            f"{bundle.path}: has statistics for `head_layer` {layer} and `head_grid` {grid}. "
            f"Others are made from `--data`, which lacks {listed(missing)}. Add those, or leave "
            "the two settings out."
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
