"""What it takes for a runtime to count as the same network as its reference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..parity import Verification

_MIN_AGREEMENT = 99.5  # percent of predictions
_MAX_LOSS = 1.0  # points of accuracy
_LOW_AGREEMENT = 95.0  # percent: rounding leaves a well-trained network above it


@dataclass(frozen=True)
class Criterion:
    words: str  # as `verify` prints it
    holds: Callable[["Verification"], bool]
    by_spikes: bool = False  # and not by predictions
    caveat: Callable[["Verification"], str | None] = lambda found: None


def _low_agreement(found: "Verification") -> str | None:
    if found.agreement >= _LOW_AGREEMENT:
        return None
    return (
        f"Low agreement: only {found.agreement:.1f}% of {found.runtime}'s predictions equal "
        f"{found.reference}'s, however near their accuracies are. Rounding to 8 bits "
        "changes a weakly trained network's answers. Train it with more `epochs` or a "
        f"larger `width`, and judge this one by `staer eval --runtime {found.runtime}`."
    )


SAME_SPIKES = Criterion(
    "every spike and logit is equal",
    lambda found: not found.spike_mismatches and not found.max_logit_difference,
    by_spikes=True,
)
SAME_PREDICTIONS = Criterion(
    f"{_MIN_AGREEMENT}% of predictions are equal",
    lambda found: found.agreement >= _MIN_AGREEMENT,
)
SAME_ACCURACY = Criterion(
    f"accuracy is within {_MAX_LOSS:g} point",
    lambda found: round(abs(found.accuracy - found.reference_accuracy), 9) <= _MAX_LOSS,
    caveat=_low_agreement,
)
