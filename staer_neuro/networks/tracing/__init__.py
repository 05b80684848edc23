"""A user's torch module, with Norse's cells, becomes a graph.

The module is run, and its calls into torch are recorded. torch.fx, and nirtorch on top of it,
trace without values: they can't follow `if state is None`, a loop over time or state on `self`.
"""

from .loading import module_from
from .tracer import trace

__all__ = ["module_from", "trace"]
