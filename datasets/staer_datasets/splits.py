"""Training, test and validation splits: recognising their names, and holding samples out."""

import re
from dataclasses import replace

import numpy as np

from .dataset import Dataset, Split
from .progress import log
from .settings import DataSettings

TRAIN, TEST, VALIDATION = "training", "test", "validation"
_WORDS = {
    TRAIN: "train(ing)?",
    TEST: "test(ing)?",
    VALIDATION: "val|valid|validate|validation|dev|eval|evaluation|holdout|heldout",
}


def split_called(word: str) -> str | None:
    """The split that the whole of `word` names, as `train` and `TrainingSet` do."""
    for split, words in _WORDS.items():
        if re.fullmatch(f"({words})(set|data)?", word, re.I):
            return split
    return None


def split_mentioned(name: str) -> str | None:
    """The split that a word of `name` names, as in `n-cars_test`. None if there are several."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = set(map(split_called, words)) - {None}
    return splits.pop() if len(splits) == 1 else None


def split_dataset(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Hold out test samples for classes that have none, and apply `validation` and the limits."""
    train, test, scored_on = dataset.train, dataset.test, dataset.scored_on
    keep, seed = settings.min_train or 1, settings.split_seed
    untested = [label for label in train.classes if label not in test.labels]
    _, held = train.of_classes(untested).hold_out(settings.holdout, seed, keep)
    if len(held):
        log.warning(
            f"{dataset.name} has no test {f'samples of {held.classes}' if len(test) else 'split'}: "
            f"holding out {len(held)} of {len(train)} samples, with seed {seed}."
        )
        train = train.select(~np.isin(train.origins, held.origins))
        test = Split.joined([test, held]) if len(test) else held
    if untested and untested == dataset.train.classes:
        scored_on = "held-out"
    scored_as = dict.fromkeys(held.classes, "held-out") if scored_on != "held-out" else {}
    if settings.validation:
        train, test = train.hold_out(settings.validation, seed + 1, keep)
        scored_on, scored_as = "validation", {}
        log.warning(f"Scoring on {len(test)} validation samples, taken from the training split.")
    return replace(
        dataset,
        train=train.limit(settings.limit),
        test=test.limit(settings.test_limit),
        scored_on=scored_on,
        scored_as=scored_as | {c: "training" for c in train.classes if c not in test.labels},
    )
