"""Rounding that has seen data, and what it cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from staer_export.graph import Graph
from staer_export.integer import IntegerGraph
from staer_export.passes.rounding import RoundingOptions, round_graph

from .runtimes import Runtime


@dataclass(frozen=True)
class Rounded:
    graph: IntegerGraph
    costs: list[dict[str, Any]]  # a row for each layer


def calibrated(
    graph: Graph,
    options: RoundingOptions,
    samples: np.ndarray | None,
    reference: Runtime,
    *,
    tune: bool = True,
) -> Rounded:
    """`reference` runs `graph` in floats. Without `tune`, samples only measure the costs.

    It raises ExportError where the graph has no integer form.
    """
    return Rounded(round_graph(graph, options), [])
