"""A data set as a stream of tasks."""

import math
from collections import Counter
from dataclasses import dataclass

from .dataset import Dataset, Split
from .errors import DataError
from .progress import log
from .settings import DataSettings


@dataclass(frozen=True)
class Task:
    labels: list[str]
    train: Split
    test: Split
    domain: str = ""


def default_classes_per_task(classes: int) -> int:
    """Pairs, as the benchmarks have it, but no more than ten tasks."""
    return max(2, math.ceil(classes / 10))


def make_tasks(dataset: Dataset, settings: DataSettings) -> list[Task]:
    if settings.domains:
        return [_domain_task(dataset, name) for name in dict.fromkeys(dataset.train.domains)]
    classes = dataset.train.classes
    size = settings.classes_per_task or default_classes_per_task(len(classes))
    groups = settings.tasks or [classes[i : i + size] for i in range(0, len(classes), size)]
    for group in groups:
        if unknown := [label for label in group if label not in classes]:
            raise DataError(
                f"{dataset.name}: `tasks` names {unknown}, which have no training samples. "
                f"The classes are {classes}."
            )
        if repeated := [label for label, count in Counter(group).items() if count > 1]:
            raise DataError(f"`tasks` names {repeated} twice in one task. Name each once.")
    if untrained := [label for label in dataset.test.classes if label not in classes]:
        log.warning(f"{dataset.name}: {untrained} have no training samples, and are left out.")
    return [
        Task(group, dataset.train.of_classes(group), dataset.test.of_classes(group))
        for group in groups
    ]


def _domain_task(dataset: Dataset, domain: str) -> Task:
    train, test = (split.select(split.domains == domain) for split in (dataset.train, dataset.test))
    return Task(train.classes, train, test.of_classes(train.classes), str(domain))
