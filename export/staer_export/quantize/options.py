"""What the quantizer is told: a target's number format, the user's options, and calibration."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..integer import MAX_WIDE_SUM
from ..support import Refusal

# For each of a layer's synapses, the second moments of its inputs. The inputs are split into
# blocks, and a block of n inputs has an array [groups, n, n].
Moments = list[list[np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class NumberFormat:
    """The integers that a target can hold. The defaults are the widest that an IntegerGraph has."""

    by: Literal["layer", "channel"] = "channel"  # which weights and thresholds share a scale
    max_sum: int = MAX_WIDE_SUM  # of a neuron's synapses in one step
    max_head_sum: float = math.inf  # of a class's weights in one step
    # Whether a potential stops at the end of its range. If not, it needs worst-case headroom.
    saturates: bool = True
    # For a layer whose neurons must also relay a shortcut, each firing on a single spike.
    max_relay_threshold: int | None = None
    # Whether a layer with a synaptic current gets its bias as part of the sum of its synapses.
    bias_through_synapses: bool = False
    # A network that the target refuses anyway gains nothing from keeping to this format.
    refusal: Refusal = lambda node, graph: None


@dataclass(frozen=True)
class QuantizationOptions:
    """The user's choices. The quantizer chooses any that is None."""

    bits: int = 8  # of a layer's weights, with the sign
    by: Literal["layer", "channel"] | None = None  # which weights share a scale
    input: tuple[int, int] | None = None  # the value that input is clipped to, and its right shift
    # For when there are no calibration samples: clip no input, and refuse coarse weights.
    worst_case: bool = False
    formats: tuple[NumberFormat, ...] = ()  # of other packages' targets, to be tried first


@dataclass(frozen=True)
class Calibration:
    """Statistics of the calibration samples. The defaults stand for having no samples."""

    histogram: np.ndarray | None = None  # the share of the input that has each value, 0 to 255
    background: np.ndarray | None = None  # each input channel's usual value
    contrast: float = 0.0  # the input's root-mean-square distance from the background
    is_signal: bool = False  # whether it varies about its background, and seldom rests on it
    # By layer, from the float network's activations, minus the background if `sees_background`.
    moments: dict[str, Moments] = field(default_factory=dict)
