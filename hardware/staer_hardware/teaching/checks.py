"""What leaving each taught sample out says of its class."""

from dataclasses import dataclass

import numpy as np

from staer_datasets import Split
from staer_datasets.progress import log
from staer_export.statistics import Statistics

from ..scoring import percent

# Two classes are alike if a sample is on average no nearer to its own than to the other, by this
# share of its distance. The share of wrong answers would say little from five samples.
_LEAST_MARGIN = 0.1


@dataclass(frozen=True)
class ClassScore:
    samples: int
    is_new: bool
    left_out: int  # how many of them were scored
    accuracy: float | None  # percent, among all classes; None with a single recording


@dataclass(frozen=True)
class Confusion:
    label: str
    other: str  # which it can't be told from


def check_left_out(
    statistics: Statistics, split: Split, distances: dict[str, np.ndarray], known: list[str]
) -> tuple[dict[str, ClassScore], list[Confusion]]:
    """It warns of what it finds, too."""
    classes, scores, confused = statistics.classes, {}, []
    for label, rows in distances.items():
        own, count = classes.index(label), int((split.labels == label).sum())
        accuracy = percent(rows.argmin(axis=1) == own) if len(rows) else None
        scores[label] = ClassScore(count, label not in known, len(rows), accuracy)
        if accuracy is None:
            log.warning(
                f"No recording of {label!r} could be left out, so it is untested. Add more."
            )
            continue
        means = rows.mean(axis=0)
        for other in np.flatnonzero(means <= (1 + _LEAST_MARGIN) * means[own]):
            if other != own and Confusion(classes[other], label) not in confused:
                confused.append(Confusion(label, classes[other]))
    for each in confused:
        log.warning(
            f"{each.label!r} can't be told from {each.other!r}. If they are the same, give them "
            "one label. If not, add samples of both, or train on them with `staer learn`."
        )
    return scores, confused
