"""Finds the nodes and neurons that Speck can't run, whatever the network's size."""

from collections.abc import Iterator

import numpy as np

from ...graph import AlignedHead, Delay, Flatten, Graph, Layer, Lif, Node, Pool, Product, Relu
from ...graph.neurons import Adaptive
from ...support import WITHOUT_ADAPTATION, by_cause
from .placement import CORES, POOLS

_OTHERWISE = "Train --network speck, or deploy on another target."


def obstacles(graph: Graph) -> list[str]:
    """One sentence for each cause, naming the nodes that have it, and then the remedy."""
    if adaptive := [name for name, each in graph.neurons.items() if isinstance(each, Adaptive)]:
        (cause,) = by_cause((name, "adaptive neurons, and the chip has none.") for name in adaptive)
        return [cause, WITHOUT_ADAPTATION]
    causes = ((node.name, cause) for node in graph.nodes for cause in _causes(node, graph))
    found = [f"{each}." for each in by_cause(causes)]
    if not graph.layers:
        found.append("It has no neurons.")
    if len(graph.layers) > len(CORES):
        found.append(f"It has {len(graph.layers)} layers, and the chip has {len(CORES)} cores.")
    if found:
        return [*found, _OTHERWISE]
    if isinstance(graph.head, AlignedHead):
        return [
            "An aligned head needs floating point, and the chip has none. Train with "
            "`--method influence`, which is `elastic` without its aligner."
        ]
    return []


def is_on_chip(pool: Pool, before: int = 1) -> bool:
    """Whether a core's own pooling can do this pool, after earlier pools of side `before`."""
    (rows, columns), stride, padding = pool.window
    is_tiled = (rows, columns) == stride and padding == (0, 0)
    return is_tiled and rows == columns and rows * before in POOLS


def _causes(node: Node, graph: Graph) -> Iterator[str]:
    if isinstance(node, Product):
        yield "a product of spikes, and the chip has no AND"
    elif node.name in graph.residuals:
        yield "a residual stream of potentials, and cores pass on only spikes"
    elif isinstance(node, Layer):
        yield from _of_layer(node)
    elif isinstance(node, Delay):
        yield "a delay or a cycle, and the chip has no clock"
    elif isinstance(node, Pool) and node.kind == "max":
        yield "a max pool, and the chip pools by sum"
    elif not isinstance(node, Pool | Flatten):
        if graph.types[node.name].is_whole:
            yield f"a {type(node).__name__} node, which the chip doesn't take"
        else:
            yield "real numbers that don't go straight to neurons, and cores pass on only spikes"
    elif _leads_to_neurons(node, graph):  # or else it becomes part of the head's weights
        if isinstance(node, Flatten):
            yield "a Flatten that no dense layer follows"
        elif not is_on_chip(node, _pooled_by(node.source, graph)):
            yield "a pool other than the chip's: 2×2 or 4×4 in all, with no overlap or padding"


def _of_layer(layer: Layer) -> Iterator[str]:
    if len(layer.synapses) > 1:
        yield "a shortcut or another fan-in, and a core has one convolution"
    if layer.bias.any():
        yield "a bias, or BN or a `mean` that becomes one, and the chip has none without a clock"
    neuron = layer.neuron
    if not isinstance(neuron, Lif):
        kind = "ReLU" if isinstance(neuron, Relu) else "a readout"
        yield f"{kind} in place of spiking neurons, and a core sends only spikes"
        return
    if np.any(neuron.decay != 1) or neuron.keeps_current:
        yield "a leak or a synaptic current, and the chip's neurons only integrate and fire"
    if neuron.varies:
        yield "constants that differ by neuron, and a core has one threshold and one lower bound"
    if np.any(neuron.reset_to):
        yield "a reset to a potential other than 0"


def _leads_to_neurons(node: Node, graph: Graph) -> bool:
    readers = graph.readers(node.name)
    return any(not isinstance(r, Pool | Flatten) or _leads_to_neurons(r, graph) for r in readers)


def _pooled_by(name: str, graph: Graph) -> int:
    node = graph.by_name.get(name)
    return node.window.size[0] * _pooled_by(node.source, graph) if isinstance(node, Pool) else 1
