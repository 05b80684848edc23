"""The format number of each file in a bundle."""

from .files import Format

MANIFEST = Format(1)
WEIGHTS = Format(1)
GRAPH = Format(1)
PROBES = Format(1)
LAVA_MODEL = Format(1)
