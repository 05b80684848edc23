"""Trace a user's torch module, built with Norse's cells, into a graph.

The module is run, and its calls into torch are recorded. torch.fx and nirtorch trace without
values, so they can't follow `if state is None`, a loop over time, or state kept on `self`.
"""

from .loading import module_from
from .tracer import trace

__all__ = ["module_from", "trace"]
