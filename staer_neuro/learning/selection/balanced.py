"""Class-balancing reservoir sampling (Chrysakis and Moens, 2020).

A class that is short of the largest takes a slot from it; the largest keep a reservoir each.
"""

import numpy as np

from ..memory import Memory


def balanced(
    memory: Memory, samples: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> dict[int, int]:
    stored, offered = memory["targets"].copy(), memory.offered.copy()
    admitted = {}
    for position, target in enumerate(targets):
        offered[target] += 1
        counts = np.bincount(stored, minlength=len(offered))
        # With one fewer than the largest, taking a slot would only swap the two round.
        if counts[target] < max(1, counts.max() - 1):
            slots = np.flatnonzero(counts[stored] == counts.max())
        elif rng.random() < counts[target] / offered[target]:
            slots = np.flatnonzero(stored == target)
        else:
            continue
        slot = int(rng.choice(slots))
        stored[slot], admitted[slot] = target, position
    return admitted
