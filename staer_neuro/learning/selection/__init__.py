"""Ways to choose which samples the memory keeps, one file each."""

from collections.abc import Callable

import numpy as np

from ...recipe import Resolved
from ..memory import Memory
from .balanced import balanced
from .influence import InfluenceSelection
from .reservoir import reservoir

# Given a full memory and new samples with their targets: {slot: position among the new}.
Selection = Callable[[Memory, np.ndarray, np.ndarray, np.random.Generator], dict[int, int]]


def selection_named(name: str, recipe: Resolved) -> Selection:
    if name == "influence":
        return InfluenceSelection(recipe)
    return balanced if name == "balanced" else reservoir
