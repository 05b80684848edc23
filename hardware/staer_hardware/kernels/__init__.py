"""One node in Loihi's arithmetic: in C where there is a compiler, and otherwise in numpy.

A kernel takes uint8 activity `[N, T, H, W, C]`, whose T may be 1 to stand for every step, and
returns its own in that layout: spikes, counts, or a readout's int32 potentials. A layer's state is
int32 `[N, 2 or 3, H, W, C]`: the v, r and i of `arithmetic.py`. A delay's is uint8
`[N, its steps, H, W, C]`, the oldest first. A kernel changes the state that it is given, and a
layer that is given none starts at rest.
"""

from collections.abc import Callable

import numpy as np

Kernel = Callable[[list[np.ndarray], int, np.ndarray | None], np.ndarray]  # sources, steps, state
