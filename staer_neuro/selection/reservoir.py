"""Reservoir sampling (Vitter, 1985): every sample offered so far is equally likely to be kept."""

import numpy as np

from ..memory import Memory


def reservoir(memory: Memory, targets: np.ndarray, rng: np.random.Generator) -> dict[int, int]:
    admitted = {}
    size = len(memory)
    for position in range(len(targets)):
        memory.offered += 1
        if size < memory.capacity:
            admitted[size] = position
            size += 1
        elif (slot := int(rng.integers(memory.offered))) < memory.capacity:
            admitted[slot] = position
    return admitted
