"""What leaving each taught sample out says of its class."""

from dataclasses import dataclass

import numpy as np

from staer_datasets import Split
from staer_datasets.notes import some
from staer_datasets.progress import log

from ..scoring import percent
from .discriminant import Discriminant

# Two classes are alike if a sample is on average barely further from the other than from its own,
# and is often taken for it. Five samples' wrong answers alone would be too few to tell.
_LEAST_GAP = 0.15  # a share of the distance
_OFTEN = 0.2


@dataclass(frozen=True)
class LeftOut:
    head: Discriminant
    distances: dict[str, np.ndarray]  # by class, of each sample to a head without it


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
    left_out: LeftOut, split: Split, known: list[str]
) -> tuple[dict[str, ClassScore], list[Confusion]]:
    """It warns of what it finds, too."""
    classes, scores, confused = left_out.head.classes, {}, []
    for label, rows in left_out.distances.items():
        own, count = classes.index(label), int((split.labels == label).sum())
        costs = rows + left_out.head.margins
        accuracy = percent(costs.argmin(axis=1) == own) if len(rows) else None
        scores[label] = ClassScore(count, label not in known, len(rows), accuracy)
        if accuracy is None:
            log.warning(
                f"No recording of {label!r} could be left out, so it is untested. Add more."
            )
            continue
        is_near = rows.mean(axis=0) <= (1 + _LEAST_GAP) * rows[:, own].mean()
        is_mistaken = (costs <= costs[:, own, None]).mean(axis=0) >= _OFTEN
        alike = (classes[index] for index in np.flatnonzero(is_near & is_mistaken) if index != own)
        if others := [other for other in alike if Confusion(other, label) not in confused]:
            confused += [Confusion(label, other) for other in others]
            log.warning(
                f"{label!r} can't be told from {some(map(repr, others))}. If they are the same, "
                "give them one label. If not, add samples, or train on them with `staer learn`."
            )
    return scores, confused
