"""Which samples are learnt from, and which are scored on."""

from dataclasses import replace

from .dataset import Dataset
from .progress import log
from .settings import DataSettings


def divide(dataset: Dataset, settings: DataSettings) -> Dataset:
    train, test, scored_on = dataset.train, dataset.test, dataset.scored_on
    if not len(test):
        train, test = train.hold_out(settings.holdout, settings.split_seed)
        scored_on = "held-out"
        log.warning(
            f"{dataset.name} has no test split: holding out {len(test)} of "
            f"{len(train) + len(test)} samples, with seed {settings.split_seed}."
        )
    if settings.validation:
        train, test = train.hold_out(settings.validation, settings.split_seed + 1)
        scored_on = "validation"
        log.warning(f"Scoring on {len(test)} validation samples, taken from the training split.")
    return replace(
        dataset,
        train=train.limit(settings.limit),
        test=test.limit(settings.test_limit),
        scored_on=scored_on,
    )
