"""The format number of each file in a bundle."""

from .files import Format
from .migrations import graph_from_1, graph_from_2, weights_from_1

MANIFEST = Format(1)
WEIGHTS = Format(2, {1: weights_from_1})
GRAPH = Format(3, {1: graph_from_1, 2: graph_from_2})
PROBES = Format(1)
LAVA_MODEL = Format(2)  # load_lava.py stands alone, and has the number too
C_SOURCES = Format(1)  # any change to what `c/` holds raises it: see runtimes/c.py
C_WEIGHTS = Format(1)
