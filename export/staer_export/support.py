"""Which nodes of a lowered graph each format takes. ONNX takes them all.

A rule gives the rest of a sentence that starts with the node's name: the cause, and the remedy.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from .errors import ExportError
from .graph import (
    AlignedHead,
    Delay,
    Flatten,
    IntegerLif,
    IntegerReadout,
    Layer,
    Lif,
    Node,
    Pool,
    Product,
    Readout,
    Relu,
    Scale,
    Skip,
    Standardise,
    Stream,
    Topology,
)
from .graph.neurons import FULL_LEAK
from .integer import IntegerGraph

Refusal = Callable[[Node, Topology], str | None]
_NAMED = 3  # of the nodes that share a cause


def check_nodes(graph: Topology, refusal: Refusal) -> None:
    for node in graph.nodes:
        if reason := refusal(node, graph):
            raise ExportError(
                f"{'Layer' if isinstance(node, Layer) else 'Node'} {node.name} {reason}"
            )


def by_cause(found: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a node's name and a cause: each cause once, after the nodes that have it."""
    nodes = defaultdict(list)
    for name, cause in found:
        nodes[cause].append(name)

    def some(names: list[str]) -> str:
        more = len(names) - _NAMED
        return ", ".join(names[:_NAMED]) + (f" and {more} more" if more > 0 else "")

    return [f"{some(names)}: {cause}" for cause, names in nodes.items()]


def refused_by_integer(node: Node, graph: Topology) -> str | None:
    if isinstance(node, Pool | Flatten | Delay):
        return None
    if isinstance(node, Product):
        if all(_sends_spikes(name, graph) for name in node.inputs):
            return None
        return (
            "multiplies more than spikes, and in integers a product is an AND. "
            "Give it neurons that send one spike a step, or deploy on onnx."
        )
    if not isinstance(node, Layer):
        return f"{_real_numbers(node, graph)}, or deploy on onnx."
    match node.neuron:
        case Relu():
            return (
                "has no spikes, and an ANN exports to ONNX alone. "
                "Train without `ann` for integer, Lava, netx or NIR."
            )
        case Readout() if node.name != graph.output or graph.readers(node.name):
            return (
                "is a leaky readout, whose potentials only the head can read in integers. "
                "Make it the last node, or deploy on onnx."
            )
        case Stream() if not _goes_to_neurons(node.name, graph):
            return (
                "is a stream, whose potentials in integers go only to spiking neurons and on "
                "along it, with no weights. Follow it with neurons, or deploy on onnx."
            )
    return None


def refused_by_c(node: Node, graph: Topology) -> str | None:
    if node.name == graph.output and isinstance(graph.head, AlignedHead):
        return (
            "is read by an aligned head, which needs floating point, and the C library has none. "
            "Train with `--method influence`, which is `elastic` without its aligner, or deploy "
            "on integer or onnx."
        )
    return refused_by_integer(node, graph)


def refused_by_lava(node: Node, graph: Topology) -> str | None:
    if reason := refused_by_integer(node, graph) or _more_than_synapses(node, graph, "Lava"):
        return reason
    if not graph.layers:
        return "reaches the head with no neurons before it. Add some, or deploy on onnx."
    if isinstance(node, Delay):
        return (
            "is a delay, or closes a cycle. On Lava samples follow each other with no gap, so it "
            "would carry spikes into the next one. Deploy on integer or onnx."
        )
    neuron = node.neuron if isinstance(node, Layer) else None
    if isinstance(neuron, Readout | IntegerReadout):
        return (
            "is a leaky readout, and Lava's LIF sends only spikes. "
            "End the network with spiking neurons, or deploy on integer or onnx."
        )
    if isinstance(neuron, Lif | IntegerLif) and (reason := _beyond_lava(neuron)):
        return reason
    is_wide = isinstance(graph, IntegerGraph) and isinstance(node, Layer) and graph.is_wide(node)
    if is_wide and graph.streams.isdisjoint(node.inputs):  # or else the stream is the cause
        return (
            "has sums beyond Lava's 16 bits. "
            'Round with `round_by = "layer"`, or deploy on integer or onnx.'
        )
    return None


def refused_by_netx(node: Node, graph: Topology) -> str | None:
    if reason := _soft_reset(node, "netx") or refused_by_lava(node, graph):
        return reason
    neuron = node.neuron if isinstance(node, Layer) and node.bias.any() else None
    if isinstance(neuron, Lif | IntegerLif) and neuron.keeps_current:
        return (
            "has a bias that enters its neurons' current, and netx's enters their potential. "
            "Export it to lava, or leave the bias and the normalisation out of this layer."
        )
    return None


def refused_by_nir(node: Node, graph: Topology) -> str | None:
    neuron = node.neuron if isinstance(node, Layer) else None
    reason = _soft_reset(node, "nir") or refused_by_integer(node, graph)
    if isinstance(neuron, Lif | IntegerLif):
        reason = reason or _bursts_or_floor(neuron, "NIR")
    return reason or _more_than_synapses(node, graph, "NIR")


def _real_numbers(node: Node, graph: Topology) -> str:
    """Why a node has not become part of a layer, and how it would."""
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


def _beyond_lava(neuron: Lif | IntegerLif) -> str | None:
    if reason := _bursts_or_floor(neuron, "Lava"):
        return reason
    if neuron.varies:
        is_rounded = isinstance(neuron, IntegerLif)
        remedy = 'Round with `round_by = "layer"`' if is_rounded else "Give its neurons the same"
        return (
            "has constants that differ by neuron, and Lava has one set for a layer. "
            f"{remedy}, or deploy on integer or onnx."
        )
    if neuron.reset == "hard":
        if neuron.reset_to:
            return (
                "resets to a potential other than rest, and Lava can't. Deploy on integer or onnx."
            )
        return None
    decay = neuron.decay if isinstance(neuron, Lif) else 1 - neuron.leak / FULL_LEAK
    if neuron.reset == "soft" and decay == 0.5:
        return None
    what = f"a {neuron.reset} reset with a decay of {decay:.4g}"
    return (
        f"has {'IF neurons with a soft reset' if decay == 1 else what}, and Lava has a soft one "
        "only for a decay of 0.5. Use --reset hard, or deploy on integer or onnx."
    )


def _bursts_or_floor(neuron: Lif | IntegerLif, target: str) -> str | None:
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


def _goes_to_neurons(stream: str, graph: Topology) -> bool:
    readers = graph.readers(stream)
    return stream != graph.output and all(
        isinstance(reader, Layer)
        and isinstance(reader.neuron, Lif | IntegerLif | Stream)
        and all(isinstance(s, Skip) and s.gain == 1 for s in reader.synapses if s.source == stream)
        for reader in readers
    )


def _more_than_synapses(node: Node, graph: Topology, target: str) -> str | None:
    remedy = "Deploy on integer, c or onnx, or train a ResNet or `convnet`."
    if isinstance(node, Product):
        return f"is a product of spikes, and {target} has no AND. {remedy}"
    if node.name in graph.streams:
        return f"is a residual stream of potentials, and {target}'s layers send spikes. {remedy}"
    if isinstance(node, Pool) and node.kind == "max" and not _sends_spikes(node.source, graph):
        return (
            f"takes the maximum of the input or of counts, and {target} can only tell whether any "
            "neuron fired. Put it straight after neurons, or deploy on integer or onnx."
        )
    return None


def _sends_spikes(name: str, graph: Topology) -> bool:
    node = graph.by_name.get(name)
    if isinstance(node, Flatten | Delay) or (isinstance(node, Pool) and node.kind == "max"):
        return _sends_spikes(node.source, graph)
    return isinstance(node, Product) or getattr(graph.neurons.get(name), "max_spikes", 0) == 1


def _soft_reset(node: Node, target: str) -> str | None:
    neuron = node.neuron if isinstance(node, Layer) else None
    if isinstance(neuron, Lif | IntegerLif) and neuron.reset != "hard":
        return (
            f"has a soft reset, and {target} has only a hard one. "
            "Export it to lava or onnx, or train with --reset hard."
        )
    return None
