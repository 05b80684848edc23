"""Which nodes of a lowered graph each format takes. ONNX takes them all.

A rule gives the rest of a sentence that starts with the node's name: the cause, and the remedy.
"""

from collections.abc import Callable

from .errors import ExportError
from .graph import (
    Flatten,
    IntegerLif,
    IntegerReadout,
    Layer,
    Lif,
    Node,
    Pool,
    Readout,
    Relu,
    Topology,
)
from .graph.neurons import FULL_LEAK

Refusal = Callable[[Node, Topology], str | None]


def check_nodes(graph: Topology, refusal: Refusal) -> None:
    for node in graph.nodes:
        if reason := refusal(node, graph):
            raise ExportError(
                f"{'Layer' if isinstance(node, Layer) else 'Node'} {node.name} {reason}"
            )


def refused_by_integer(node: Node, graph: Topology) -> str | None:
    if isinstance(node, Pool | Flatten):
        return None
    if not isinstance(node, Layer):
        return (
            "gives real numbers that don't go straight to neurons, and only spikes and their "
            "counts pass between integer layers. Follow it with neurons, or deploy on onnx."
        )
    match node.neuron:
        case Relu():
            return (
                "has no spikes, and an ANN exports to ONNX alone. "
                "Train without `ann` for integer, Lava, netx or NIR."
            )
        case Readout() if node.name != graph.output:
            return (
                "is a leaky readout, whose potentials only the head can read in integers. "
                "Make it the last node, or deploy on onnx."
            )
        case Lif(decay=decay, reset="soft") if decay not in (0.5, 1):
            return (
                f"has a soft reset with a decay of {decay}, and Lava has one only for a "
                "decay of 0.5. Train with --reset hard, or with decay = 0.5."
            )
    return None


def refused_by_lava(node: Node, graph: Topology) -> str | None:
    if reason := refused_by_integer(node, graph) or _largest_count(node, graph, "Lava"):
        return reason
    if not graph.layers:
        return "reaches the head with no neurons before it. Add some, or deploy on onnx."
    match node.neuron if isinstance(node, Layer) else None:
        case Readout() | IntegerReadout():
            return (
                "is a leaky readout, and Lava's LIF sends only spikes. "
                "End the network with spiking neurons, or deploy on integer or onnx."
            )
        case Lif(decay=1, reset="soft") | IntegerLif(leak=0, reset="soft"):
            return (
                "has IF neurons with a soft reset, and Lava has one only for a decay of 0.5. "
                "Train with --reset hard, or deploy on integer or onnx."
            )
    return None


def refused_by_netx(node: Node, graph: Topology) -> str | None:
    if reason := _soft_reset(node, "netx") or refused_by_lava(node, graph):
        return reason
    if isinstance(node, Layer) and node.bias.any():
        neuron = node.neuron
        if (isinstance(neuron, Lif) and neuron.current_decay) or (
            isinstance(neuron, IntegerLif) and neuron.current_leak < FULL_LEAK
        ):
            return (
                "has a bias that enters its neurons' current, and netx's enters their potential. "
                "Export it to lava, or leave the bias and the normalisation out of this layer."
            )
    return None


def refused_by_nir(node: Node, graph: Topology) -> str | None:
    reason = _soft_reset(node, "nir") or refused_by_integer(node, graph)
    return reason or _largest_count(node, graph, "NIR")


def _largest_count(node: Node, graph: Topology, target: str) -> str | None:
    if isinstance(node, Pool) and node.kind == "max" and not _sends_spikes(node.source, graph):
        return (
            f"takes the maximum of the input or of counts, and {target} can only tell whether any "
            "neuron fired. Put it straight after neurons, or deploy on integer or onnx."
        )
    return None


def _sends_spikes(name: str, graph: Topology) -> bool:
    node = graph.by_name.get(name)
    if isinstance(node, Flatten) or (isinstance(node, Pool) and node.kind == "max"):
        return _sends_spikes(node.source, graph)
    return isinstance(node, Layer)


def _soft_reset(node: Node, target: str) -> str | None:
    neuron = node.neuron if isinstance(node, Layer) else None
    if isinstance(neuron, Lif | IntegerLif) and neuron.reset == "soft":
        return (
            f"has a soft reset, and {target} has only a hard one. "
            "Export it to lava or onnx, or train with --reset hard."
        )
    return None
