"""Running, checking and scoring bundles, with no torch."""

from .errors import RuntimeFailure
from .runtimes import Output, Runtime, open_runtime

__all__ = ["Output", "Runtime", "RuntimeFailure", "open_runtime"]
