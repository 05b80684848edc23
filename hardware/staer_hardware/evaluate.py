"""Accuracy of a runtime on labelled samples. Labels are used only after it has answered."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from staer_datasets import DataError, DataSettings, Split, load_dataset
from staer_datasets.dataset import Played
from staer_datasets.load import Source
from staer_datasets.preparation import parse_preparation
from staer_datasets.progress import log, track
from staer_export import Bundle

from .runtime import EventRuntime, Runtime, RuntimeFailure, finite

# In a manifest's `split`: the classes of which nothing was held out, for want of samples.
LEARNT_WHOLE = "learnt_whole"


class NoKnownClass(DataError):
    """The bundle has learnt none of the data's classes."""


@dataclass(frozen=True)
class Evaluation:
    runtime: str
    samples: int
    accuracy: float  # percent, Class-IL
    per_class: dict[str, float]
    per_task: list[float | None]


@dataclass(frozen=True)
class EventEvaluation(Evaluation):
    """Also with no steps. Without recordings or a compiler, these are None."""

    event_accuracy: float | None = None
    event_agreement: float | None = None  # percent of predictions that equal the stepped ones


def played(split: Split, description: str) -> Iterator[Played]:
    return track(split.played(), description, len(split))


def batches(split: Split, size: int, description: str) -> Iterator[np.ndarray]:
    return track(split.batches(size), description, -(-len(split) // size))


def mean_logits(runtime: Runtime, split: Split) -> np.ndarray:
    """Time-mean logits, `[N, classes]`."""
    pending = batches(split, runtime.batch_size, f"Scoring on {runtime.name}")
    parts = [finite(runtime.run(batch).logits.mean(axis=1), runtime) for batch in pending]
    return np.concatenate(parts)


def percent(hits: np.ndarray) -> float:
    return 100 * int(hits.sum()) / len(hits)


def percent_by_task(hits: np.ndarray, owners: np.ndarray, tasks: int) -> list[float | None]:
    return [percent(hits[owners == task]) if task in owners else None for task in range(tasks)]


def task_members(tasks: list[list[str]], domains: list[str], split: Split) -> list[np.ndarray]:
    """For each task, which samples have its labels and, where both name one, its domain."""
    return [
        np.isin(split.labels, labels) & (np.isin(split.domains, ["", domain]) | (not domain))
        for labels, domain in zip(tasks, domains, strict=True)
    ]


def score(runtime: Runtime, bundle: Bundle, split: Split) -> Evaluation:
    labels = _labels_from(runtime, bundle, split)
    stepped = evaluation_of(labels == split.labels, runtime, bundle, split)
    if not isinstance(runtime, EventRuntime):
        return stepped
    if (answers := _answers_to_events(runtime, split)) is None:
        return EventEvaluation(**vars(stepped))
    unclocked = np.array(bundle.manifest.classes)[answers]
    accuracy, agreement = (percent(unclocked == each) for each in (split.labels, labels))
    return EventEvaluation(**vars(stepped), event_accuracy=accuracy, event_agreement=agreement)


def _answers_to_events(runtime: EventRuntime, split: Split) -> list[int] | None:
    if not split.events:
        log.info("These samples are frames. To score one event at a time too, give recordings.")
        return None
    try:
        pending = played(split, f"Scoring on {runtime.name}, one event at a time")
        return [int(runtime.run_events(each.events).logits.argmax()) for each in pending]
    except RuntimeFailure as error:  # the stepped score still stands
        log.warning(str(error))
        return None


def hits_of(runtime: Runtime, bundle: Bundle, split: Split) -> np.ndarray:
    return _labels_from(runtime, bundle, split) == split.labels


def _labels_from(runtime: Runtime, bundle: Bundle, split: Split) -> np.ndarray:
    return np.array(bundle.manifest.classes)[mean_logits(runtime, split).argmax(1)]


def evaluation_of(hits: np.ndarray, runtime: Runtime, bundle: Bundle, split: Split) -> Evaluation:
    manifest, labels = bundle.manifest, split.labels
    tasks = [hits[members] for members in task_members(manifest.tasks, manifest.domains, split)]
    return Evaluation(
        runtime=runtime.name,
        samples=len(split),
        accuracy=percent(hits),
        per_class={c: percent(hits[labels == c]) for c in manifest.classes if c in labels},
        per_task=[percent(task) if len(task) else None for task in tasks],
    )


def load_test_split(
    bundle: Bundle, data: Source, test_limit: int | None = None, **reading: Any
) -> Split:
    """The test samples of `data`, prepared and held out as in the bundle's training."""
    manifest, split = bundle.manifest, dict(bundle.manifest.split)
    whole = split.pop(LEARNT_WHOLE, [])
    settings = DataSettings(**split, **reading, test_limit=test_limit)
    preparation = parse_preparation(manifest.input)
    dataset = load_dataset(data, settings, steps=manifest.steps, preparation=preparation)
    held = [c for c in dataset.test.classes if dataset.scoring_of(c) == "held-out"]
    if seen := [label for label in held if label in whole]:
        log.warning(
            f"{bundle.path} learnt {seen} from every sample that it was given. If {dataset.name} "
            "holds those samples, their accuracy is too high: score new ones."
        )
    return dataset.test


def known_samples(bundle: Bundle, split: Split, count: int | None = None) -> Split:
    """The samples of the classes that the bundle has learnt; at most `count` of them."""
    if count is not None and count < 1:
        raise DataError(f"`samples` is {count}. Ask for 1 or more.")
    members = task_members(bundle.manifest.tasks, bundle.manifest.domains, split)
    known = split.select(np.any(members, axis=0))
    if not len(known):
        raise NoKnownClass(
            f"{bundle.path}: knows the classes {bundle.manifest.classes}, but the test data has "
            f"{split.classes}. Give data with the same labels."
        )
    if len(known) < len(split):
        log.info(f"Leaving out {len(split) - len(known)} samples of tasks not learnt yet.")
    return known.spread(count)
