"""Front ends: the integer arithmetic that turns a signal's raw samples into a network's input.

This is the definition. Training reads its output, and the C library and ONNX follow it bit for bit.
A front end makes one frame, a byte for each feature, from every `hop` samples.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from .mel import MelBank
from .scaling import Scaling

__all__ = ["FrontEnd", "MelBank", "Scaling", "padded"]

FrontEnd = Annotated[MelBank | Scaling, Field(discriminator="kind")]


def padded(front_end: MelBank | Scaling, samples: np.ndarray, steps: int) -> np.ndarray:
    """Extend a clip, `[length, channels]`, to `steps` frames, with zeros or its last sample."""
    missing = max(0, steps * front_end.hop - len(samples))
    holds = front_end.holds_last and len(samples)
    return np.pad(samples, ((0, missing), (0, 0)), "edge" if holds else "constant")
