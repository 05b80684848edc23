"""The rules that several targets share for refusing a node of a lowered graph.

A refusal is None, or the rest of a sentence that starts with the node's name and gives the cause
and the remedy. Each target's own rules are in its folder under `backends/`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from .errors import ExportError
from .graph import (
    Add,
    Conv,
    Delay,
    Flatten,
    IntegerLif,
    Layer,
    LevelNorm,
    Lif,
    Node,
    Pad,
    Pool,
    Product,
    Readout,
    Relu,
    Residual,
    Scale,
    Skip,
    Standardise,
    Topology,
)
from .graph.neurons import Adaptive, Spiking
from .graph.routing import Concat
from .graph.types import ValueKind

Refusal = Callable[[Node, Topology], str | None]
# The nodes without neurons that an integer graph may have.
INTEGER_ROUTING = (Pool, Flatten, Delay, Product, Concat)
WITHOUT_ADAPTATION = "Train with `--neuron lif`, or deploy on integer, c or onnx."
_NAMED = 3  # how many of the nodes that share a cause are named in a message


def check_nodes(graph: Topology, refusal: Refusal) -> None:
    for node in graph.nodes:
        if reason := refusal(node, graph):
            raise ExportError(
                f"{'Layer' if isinstance(node, Layer) else 'Node'} {node.name} {reason}"
            )


def by_cause(found: Iterable[tuple[str, str]]) -> list[str]:
    """Group pairs of a node's name and a cause into one line for each cause."""
    nodes = defaultdict(list)
    for name, cause in found:
        nodes[cause].append(name)

    def some(names: list[str]) -> str:
        more = len(names) - _NAMED
        return ", ".join(names[:_NAMED]) + (f" and {more} more" if more > 0 else "")

    return [f"{some(names)}: {cause}" for cause, names in nodes.items()]


def unknown_node(node: Node, target: str) -> str:
    """The cause for a kind of node that the target's rules don't list."""
    return f"is a {type(node).__name__} node, which {target} doesn't take"


def refused_by_integer(node: Node, graph: Topology) -> str | None:
    if isinstance(node, Product) and graph.types[node.name].kind != ValueKind.SPIKES:
        return (
            "multiplies more than spikes, and in integers a product is an AND. "
            "Give it neurons that send one spike a step, or deploy on onnx."
        )
    if isinstance(node, Concat) and not graph.types[node.name].is_whole:
        return (
            "concatenates values of different scales, such as the input, spikes and averages, and "
            "in integers a value has one scale. End each part with neurons, or deploy on onnx."
        )
    if isinstance(node, INTEGER_ROUTING):
        return None
    if isinstance(node, Conv | Add | Pad | Scale | Standardise | LevelNorm):
        return f"{_real_numbers(node, graph)}, or deploy on onnx."
    if not isinstance(node, Layer):
        return f"{unknown_node(node, 'the integer network')}. Deploy on onnx."
    match node.neuron:
        case Relu():
            return (
                "has no spikes, and an ANN exports to ONNX alone. "
                "Train without `ann` for the other targets."
            )
        case Readout() if node.name != graph.output or graph.readers(node.name):
            return (
                "is a leaky readout, whose potentials only the head can read in integers. "
                "Make it the last node, or deploy on onnx."
            )
        case Residual() if not _goes_to_neurons(node.name, graph):
            return (
                "is a residual sum of potentials, which integer layers can only add to their "
                "input, with no weights. Follow it with neurons, or deploy on onnx."
            )
    return None


def _real_numbers(node: Node, graph: Topology) -> str:
    """Say why a node with real-valued output was not fused into a layer, and how it could be."""
    readers = graph.readers(node.name)
    if any(isinstance(each, Pool) and each.kind == "max" for each in readers):
        return (
            "has the maximum taken of its real numbers, and integer layers pass on only spikes. "
            "Pool after the neurons, or pool by average"
        )
    if isinstance(node, Scale | Standardise) and readers:
        return (
            "shifts values that are then padded or delayed, or scales them by position, so it "
            "can't become part of the weights. Leave out the shift (such as `mean`) or the padding"
        )
    if any(isinstance(each, Delay) for each in readers):
        return "has a bias that is then delayed. Delay the spikes before it instead"
    return (
        "gives real numbers that don't go straight to neurons, and only spikes and their "
        "counts pass between integer layers. Follow it with neurons"
    )


def needs_bursts_or_floor(neuron: Lif | IntegerLif, target: str) -> str | None:
    if neuron.max_spikes > 1:
        return (
            f"sends several spikes a step, and {target}'s neurons send one. "
            "Set `max_spikes` to 1, or deploy on integer or onnx."
        )
    if neuron.floor is not None:
        return (
            f"has a lowest potential, and {target}'s neurons have none. "
            "Leave `floor` out, or deploy on integer or onnx."
        )
    return None


def _goes_to_neurons(name: str, graph: Topology) -> bool:
    readers = graph.readers(name)
    return name != graph.output and all(
        isinstance(reader, Layer)
        and isinstance(reader.neuron, Spiking | Residual)
        and all(isinstance(s, Skip) and s.gain == 1 for s in reader.synapses if s.source == name)
        for reader in readers
    )


def needs_more_than_synapses(node: Node, graph: Topology, target: str) -> str | None:
    """The refusal of a target that has only layers of LIF neurons, pools, flattening and delays."""
    if isinstance(node, Layer) and isinstance(node.neuron, Adaptive):
        return f"has adaptive neurons, and {target} has none. {WITHOUT_ADAPTATION}"
    remedy = "Deploy on integer, c or onnx, or train a ResNet or `convnet`."
    if isinstance(node, Product):
        return f"is a product of spikes, and {target} has no AND. {remedy}"
    if node.name in graph.residuals:
        return f"is a residual stream of potentials, and {target}'s layers send spikes. {remedy}"
    if not isinstance(node, Layer | Pool | Flatten | Delay):
        return f"{unknown_node(node, target)}. {remedy}"
    is_max_pool = isinstance(node, Pool) and node.kind == "max"
    if is_max_pool and graph.types[node.name].kind != ValueKind.SPIKES:
        return (
            f"takes the maximum of the input or of counts, and {target} can only tell whether any "
            "neuron fired. Put it straight after neurons, or deploy on integer or onnx."
        )
    return None


def needs_soft_reset(node: Node, target: str) -> str | None:
    neuron = node.neuron if isinstance(node, Layer) else None
    if isinstance(neuron, Lif | IntegerLif) and neuron.reset != "hard":
        return (
            f"has a soft reset, and {target} has only a hard one. "
            "Export it to lava or onnx, or train with --reset hard."
        )
    return None
