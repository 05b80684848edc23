"""One file per runtime. A target's record says which one runs it."""

from .base import Output, Runtime

__all__ = ["Output", "Runtime"]
