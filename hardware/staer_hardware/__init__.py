"""Runs, verifies and scores bundles on each target. This package doesn't need torch."""

from .runtime import Output, Runtime, RuntimeFailure
from .target import SAME_ACCURACY, SAME_PREDICTIONS, SAME_SPIKES, Readiness
from .targets import Target, open_runtime

__all__ = [
    "SAME_ACCURACY",
    "SAME_PREDICTIONS",
    "SAME_SPIKES",
    "Output",
    "Readiness",
    "Runtime",
    "RuntimeFailure",
    "Target",
    "open_runtime",
]
