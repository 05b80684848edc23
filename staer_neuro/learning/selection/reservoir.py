"""Reservoir sampling (Vitter, 1985): every sample offered so far is equally likely to be kept."""

import numpy as np

from ..memory import Memory


def reservoir(
    memory: Memory, samples: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> dict[int, int]:
    slots = rng.integers(memory.offered.sum() + 1 + np.arange(len(targets)))
    return {int(slot): position for position, slot in enumerate(slots) if slot < len(memory)}
