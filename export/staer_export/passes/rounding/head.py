"""A linear head to even integers that share one scale."""

import math

import numpy as np

from ...errors import ExportError
from ...graph import LinearHead, Shape
from ...integer import MAX_STATE, MAX_WEIGHT, IntegerHead, largest_sum
from .grids import exact_scale
from .room import TINY


def round_head(
    head: LinearHead, source: Shape, peak: int, unit: float = 1.0, wide: bool = False
) -> IntegerHead:
    """Its `source` sends up to `peak`, in `unit`s. Unless it is `wide`, a sum fits a neuron."""
    channels, height, width = source
    # Rounding may add 1 to each weight, so that much room is left in the readout's sum.
    room = math.inf if wide else MAX_STATE / (height * width * peak) - channels
    if room <= 0:
        raise ExportError(
            "The head can't be rounded to Loihi's integers: it sums too many neurons. "
            "Scale the input down, or set `stem_stride`."
        )
    weight = head.weight.astype(np.float64)
    largest = float(np.abs(weight).max())
    scale = min(MAX_WEIGHT / (largest + TINY), room / (largest_sum(weight) + TINY))
    scale = exact_scale(weight.ravel(), 2, scale, np.empty(0)) or scale
    even = (2 * np.rint(weight * scale / 2)).astype(np.int16)
    return IntegerHead(even, unit / (scale * height * width))
