"""All that the commands know about a target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from staer_datasets import Split
from staer_export import Bundle
from staer_export.manifest import Description
from staer_export.support import Refusal

from ..runtimes import Runtime
from .criteria import SAME_PREDICTIONS, Criterion
from .readiness import Readiness

# The trained network itself. It is no target, and only staer_neuro can run it.
TORCH = "torch"

Lowered = Any  # the graph after a target's passes, which decide its type
# Gives a dataclass with at least `fits` and `problems`. There are samples if the user gave data.
FitOnChip = Callable[[Bundle, Split | None], Any]


@dataclass(frozen=True)
class Destination:
    """Where a writer writes, and what the graph doesn't tell it."""

    folder: Path
    description: Description  # the classes, and how a file becomes a sample
    dt: float  # a step's length, in seconds


@dataclass(frozen=True, kw_only=True)
class Target:
    """A format, a runtime or both. docs/adding-a-target.md explains each field."""

    name: str

    refusal: Refusal = lambda node, graph: None
    passes: tuple[Callable[[Lowered], Lowered], ...] = ()
    write: Callable[[Lowered, Destination], object] = lambda graph, destination: None
    settings: type[BaseModel] | None = None

    runtime: Callable[[Bundle, int | None], Runtime] | None = None
    reference: str = TORCH
    criterion: Criterion = SAME_PREDICTIONS
    own_logits: Callable[[Lowered, np.ndarray], np.ndarray] | None = None
    slow: bool = False

    readiness: Callable[[], Readiness] = lambda: Readiness("ready")
    set_up: Callable[[], object] = lambda: None

    chips: Mapping[str, FitOnChip] = field(default_factory=dict)
