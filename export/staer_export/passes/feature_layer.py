"""Cuts a network at a feature layer, and puts a head on that layer's spikes in a grid of cells.

The cells are an ordinary sum pool and a Flatten, and the head is linear. So any target that runs
the whole network also runs the cut one, with nothing left to a host.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..errors import ExportError
from ..graph import Flatten, Graph, LinearHead, Node, Pool, Topology
from ..graph.graph import needed_by
from ..integer import MAX_ACTIVATION, IntegerGraph, IntegerHead
from ..quantize.network import quantize_head

MAX_FEATURES = 4096  # the limit, because the features' covariance is stored and inverted
_USUAL_FEATURES = 2048  # the most that an automatically chosen grid gives
_FIRMWARE_FEATURES = 560  # with this many, a class that firmware learns takes under 2 KB of RAM
_USUAL_GRID, _FINE_GRID = 4, 12  # cells a side
_EARLY_LAYERS = 3  # a ResNet's stem and first block
_MAX_CELL_SIDE = math.isqrt(MAX_ACTIVATION)  # so that a cell's count fits a byte


class Graphs(NamedTuple):
    """The float graph and the integer graph of one network."""

    floats: Graph
    integer: IntegerGraph


@dataclass(frozen=True)
class FeatureLayer:
    layer: str
    grid: int  # cells a side; cells are of equal and limited size, so the actual count may differ

    def nodes(self, graph: Topology) -> list[Node]:
        """The nodes that turn the layer's spikes into a vector of features."""
        sides = graph.shapes[self.layer][1:]
        rows, columns = (min(-(-side // self.grid), _MAX_CELL_SIDE) for side in sides)
        flat = Flatten(graph.unused_name("features"), self.layer)
        if rows == columns == 1:
            return [flat]
        padding = (-sides[0] % rows + 1) // 2, (-sides[1] % columns + 1) // 2
        size = rows, columns
        pool = Pool(graph.unused_name("cells"), self.layer, "sum", size, size, padding)
        return [pool, flat.reading(pool.name)]

    def peak(self, graph: IntegerGraph) -> int:
        """The largest value of a feature in one step."""
        cut = features_graph(graph, self)
        return cut.max_values[cut.output]

    def features(self, graph: Topology) -> int:
        shape = graph.shapes[self.layer]
        for node in self.nodes(graph):
            shape = node.output_shape(shape)
        return shape[0]


def choose_feature_layer(
    graph: Topology, layer: str | None = None, grid: int | None = None, for_lda: bool = False
) -> FeatureLayer:
    """Choose a `layer` or `grid` that is None. Raise ExportError if the result is unusable."""
    if not graph.firing:
        raise ExportError("The network has no spiking layer for a head to learn from.")
    if layer is not None and layer not in graph.firing:
        raise ExportError(
            f"`head_layer` can't be {layer!r}. Choose from {', '.join(graph.firing)}."
        )
    layer = layer or _usual_layer(graph)
    feature_layer = FeatureLayer(layer, grid or _usual_grid(graph, layer, for_lda))
    if (features := feature_layer.features(graph)) > MAX_FEATURES:
        raise ExportError(
            f"Layer {layer} gives a head {features} features, and the most is {MAX_FEATURES}. "
            "Set a smaller `head_grid`, or another `head_layer`."
        )
    return feature_layer


def early_feature_layer(graph: Topology) -> FeatureLayer:
    """A fine grid close to the input, which suits a network that was trained on few samples."""
    first = graph.firing[:_EARLY_LAYERS]
    layer = max(reversed(first), key=lambda name: math.prod(graph.shapes[name][1:]))
    return FeatureLayer(layer, _finest_grid(graph, layer, _FINE_GRID))


def pretrained_features(graph: Topology) -> FeatureLayer | None:
    """The layer that a converted ANN's classifier read, if any. It was trained for many classes."""
    fits = graph.output in graph.firing and graph.shapes[graph.output][0] <= MAX_FEATURES
    return FeatureLayer(graph.output, 1) if fits else None


def _usual_grid(graph: Topology, layer: str, for_lda: bool) -> int:
    """The finest grid that suits firmware, but at least 2×2. The head `lda` gains from more."""
    for_firmware = _finest_grid(graph, layer, _USUAL_GRID, _FIRMWARE_FEATURES)
    return max(for_firmware, _finest_grid(graph, layer, _USUAL_GRID if for_lda else 2))


def _finest_grid(graph: Topology, layer: str, most: int, features: int = _USUAL_FEATURES) -> int:
    fitting = (g for g in range(most, 1, -1) if FeatureLayer(layer, g).features(graph) <= features)
    return next(fitting, 1)


def _usual_layer(graph: Topology) -> str:
    """The last layer with larger maps than the final layer's, or else the one with most channels.

    The final stage has discarded what the trained classes don't need, and new classes may need it.
    """
    areas = {name: math.prod(graph.shapes[name][1:]) for name in reversed(graph.firing)}
    earlier = (name for name, area in areas.items() if area > areas[graph.firing[-1]])
    return next(earlier, max(areas, key=lambda name: graph.shapes[name][0]))


def features_graph(graph: IntegerGraph, feature_layer: FeatureLayer) -> IntegerGraph:
    """The graph that outputs the features. Its head is a placeholder."""
    head = IntegerHead(np.zeros((1, feature_layer.features(graph)), np.int16), 1.0)
    return replace(graph, nodes=_ending_at(graph, feature_layer), head=head, output_unit=1.0)


def with_feature_head(graphs: Graphs, feature_layer: FeatureLayer, weight: np.ndarray) -> Graphs:
    """Cut both graphs, and add a head whose `weight`, `[classes, features]`, reads one step."""
    head = LinearHead(weight.astype(np.float32))
    integer = features_graph(graphs.integer, feature_layer)
    quantized = quantize_head(
        head, integer.shapes[integer.output], integer.max_values[integer.output]
    )
    return Graphs(
        replace(graphs.floats, nodes=_ending_at(graphs.floats, feature_layer), head=head),
        replace(integer, head=quantized),
    )


def with_integer_head(graphs: Graphs, feature_layer: FeatureLayer, head: IntegerHead) -> Graphs:
    """Cut both graphs, and add a head that is in integers already."""
    floats = LinearHead((head.weight * head.scale).astype(np.float32))
    return Graphs(
        replace(graphs.floats, nodes=_ending_at(graphs.floats, feature_layer), head=floats),
        replace(features_graph(graphs.integer, feature_layer), head=head),
    )


def _ending_at(graph: Topology, feature_layer: FeatureLayer) -> tuple[Node, ...]:
    return *needed_by(feature_layer.layer, graph.by_name), *feature_layer.nodes(graph)
