"""Rounding that has seen data, and what it cost."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from staer_export.graph import Graph, Layer, Lif, Node
from staer_export.integer import IntegerGraph
from staer_export.passes.rounding import (
    Observed,
    Rounding,
    RoundingOptions,
    rounding_of,
    sharing,
)

from ..runtimes import Runtime
from .costs import costs_of, warn_of_costs
from .observing import histogram_of, observe

# At most so many samples, and so many updates of a neuron in all of them.
_TO_TUNE = 256, 1 << 27
_TO_MEASURE = 8, 1 << 24
_SPIKE_MARGIN = 2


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
    if samples is not None and tune:
        rounding = _tuned(graph, options, _spread(samples, graph, *_TO_TUNE))
    else:
        rounding = rounding_of(graph, options)
    few = None if samples is None else _spread(samples, graph, *_TO_MEASURE)
    costs = costs_of(rounding, graph, few, reference)
    warn_of_costs(costs, rounding, 0 if few is None else len(few))
    return Rounded(rounding.graph, costs)


def _tuned(graph: Graph, options: RoundingOptions, samples: np.ndarray) -> Rounding:
    histogram = histogram_of(samples, graph.steps)
    # The finest integer network stands in for the floats: it is faster, and shows its pools.
    finest = rounding_of(graph, RoundingOptions(by="channel"), Observed(histogram))
    moments, most_spikes = observe(finest, graph, samples)

    def with_fewer_spikes(node: Node, _: object) -> Node:
        if not (isinstance(node, Layer) and isinstance(node.neuron, Lif)):
            return node
        most = min(node.neuron.max_spikes, _SPIKE_MARGIN * max(1, most_spikes[node.name]))
        return replace(node, neuron=replace(node.neuron, max_spikes=most))

    # Only Loihi's sums are so narrow that room for bursts which never come costs precision.
    if sharing(graph, options).by == "layer":
        graph = graph.rewritten(with_fewer_spikes)
    return rounding_of(graph, options, Observed(histogram, moments))


def _spread(samples: np.ndarray, graph: Graph, most: int, updates: int) -> np.ndarray:
    each = graph.steps * sum(map(math.prod, graph.shapes.values()))
    count = min(len(samples), most, max(2, updates // each))
    return samples[np.arange(count) * len(samples) // count]
