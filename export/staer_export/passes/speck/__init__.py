"""A lowered graph to Speck's cores."""

from dataclasses import replace

import numpy as np

from ...errors import ExportError
from ...graph import Graph
from ...speck import MAX_POTENTIAL, MAX_WEIGHT, Chain, Core
from .chaining import chain_of
from .obstacles import obstacles
from .placing import place


def onto_cores(graph: Graph) -> Chain:
    """It raises ExportError with every reason why the network doesn't fit the chip."""
    if not (problems := obstacles(graph)):
        chain = chain_of(graph)
        if not (problems := place(chain.cores).problems):
            return chain
    raise ExportError(f"The network doesn't fit Speck. {' '.join(problems)}")


def round_cores(chain: Chain) -> Chain:
    """Each at the largest scale at which its threshold is whole, unless all of it is already."""
    return replace(chain, cores=tuple(map(_rounded, chain.cores)))


def _rounded(core: Core) -> Core:
    largest = np.abs(core.weight).max().item() or core.threshold
    levels = np.append(core.weight, [core.threshold, core.floor])
    is_rounded = largest <= MAX_WEIGHT and np.array_equal(levels, np.rint(levels))
    wanted = core.threshold if is_rounded else MAX_WEIGHT * core.threshold / largest
    # A potential just under the threshold must have room for one more weight.
    threshold = int(np.clip(wanted, 1, MAX_POTENTIAL - MAX_WEIGHT))
    scale = threshold / core.threshold
    weight = np.rint(core.weight * scale).clip(-MAX_WEIGHT, MAX_WEIGHT).astype(np.int8)
    floor = round(max(core.floor * scale, -MAX_POTENTIAL - 1))
    return replace(core, weight=weight, threshold=threshold, floor=floor)
