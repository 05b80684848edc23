"""Running, checking and scoring bundles, with no torch."""

from .errors import RuntimeFailure
from .runtimes import Output, Runtime
from .targets import Target, open_runtime
from .targets.criteria import SAME_ACCURACY, SAME_PREDICTIONS, SAME_SPIKES
from .targets.readiness import Readiness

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
