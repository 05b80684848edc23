"""The detector's record in a manifest: its gate, its clock, and its calibrated threshold.

An event's margin is the largest of the head's sums, times the number of classes, less all those
sums. It measures in integers how far the best class stands above the mean of all.
"""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat

from staer_frontend.gate import Gate

from ..integer import IntegerGraph, IntegerHead

MAX_MARGIN = 2**62
# A head of one class has no margins to calibrate on. Once more are taught, these percentages of
# the typical margin stand in, which are about those of calibrated keyword models.
_USUAL = (0.1, 90), (1.0, 65), (5.0, 30), (365.0, 0)

Calibration = Annotated[tuple[tuple[PositiveFloat, NonNegativeInt], ...], Field(min_length=1)]


class CameraClock(BaseModel):
    """How a camera's time is divided. A share is one of a sample's equal parts in training."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    period_us: int = Field(ge=1, le=2**20)  # of the background-activity filter
    periods_a_tick: int = Field(ge=1, le=1024)
    ticks_a_share: int = Field(ge=1, le=1024)

    @property
    def tick_us(self) -> int:
        return self.period_us * self.periods_a_tick


class Detector(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    gate: Gate
    group: Literal[1, 2, 4, 8] = 1  # for sound, this chooses the band that the gate hears
    clock: CameraClock | None = None
    false_alarms_per_hour: PositiveFloat = 1.0
    typical_margin: NonNegativeInt = Field(le=MAX_MARGIN)  # the median of the known samples
    # By rising false alarms an hour, the least margin that gives no more of them.
    calibration: Calibration
    rule_calibration: Calibration | None = None  # the same, over its classes, for a taught head
    factor: int = Field(1, ge=1)  # on `calibration`: a taught head's number of classes
    taught: NonNegativeInt = 0  # this many classes at the end were taught, and never trained

    @property
    def threshold(self) -> int:
        """The least margin with which an event is answered with a class."""
        rates, margins = zip(*self.calibration, strict=True)
        least = math.ceil(np.interp(self.false_alarms_per_hour, rates, margins))
        # A margin of 0 favours no class, and a head of one class gives no other.
        return min(self.factor * max(1, least), MAX_MARGIN)

    def margins(self, sums: np.ndarray) -> np.ndarray:
        """The margins that are held against the threshold.

        The network wasn't trained to set a taught class apart, so its margin counts a quarter more.
        """
        margins, is_taught = margins_of(sums), sums.argmax(axis=-1) >= sums.shape[-1] - self.taught
        return margins + is_taught * (margins // 4)

    def allowing(self, false_alarms_per_hour: float | None) -> Self:
        rate = false_alarms_per_hour or self.false_alarms_per_hour
        return self.model_copy(update={"false_alarms_per_hour": rate})

    def for_rule(self, classes: int, typical_lead: int) -> Self:
        """The detector for a taught head of this many classes.

        If it wasn't calibrated for the rule, its threshold keeps its share of the typical lead.
        """
        leads = self.rule_calibration or self.scaled_to(typical_lead).calibration
        changes = {"calibration": leads, "rule_calibration": leads, "factor": classes}
        return self.model_copy(update=changes)

    def scaled_to(self, typical_margin: int) -> Self:
        """The detector for another head, whose known samples have this margin."""
        shape = self.calibration if self.typical_margin else _USUAL
        factor = typical_margin / (self.typical_margin or 100)
        calibration = tuple((rate, round(margin * factor)) for rate, margin in shape)
        return self.model_copy(
            update={"typical_margin": typical_margin, "calibration": calibration}
        )


def margins_of(sums: np.ndarray) -> np.ndarray:
    """The margin of each row of `[..., classes]`."""
    return sums.shape[-1] * sums.max(axis=-1) - sums.sum(axis=-1)


def logits_per_sum(graph: IntegerGraph) -> float:
    """The factor from the head's sums over a sample to its time-mean logits."""
    assert isinstance(graph.head, IntegerHead)
    return graph.head.scale / graph.steps


def lead_of(source: str, steps: int) -> int:
    """How many ticks of a signal are kept from before the gate opens."""
    return min(max(1, steps // 6), 16) if source == "sound" else 1
