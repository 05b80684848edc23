"""The number format that Lava needs, and the nodes that Lava and netx refuse."""

from ...graph import Delay, IntegerLif, IntegerReadout, Layer, Lif, Node, Readout, Topology
from ...integer import FULL_LEAK, MAX_NARROW_SUM, MAX_STATE, MAX_WEIGHT, IntegerGraph
from ...quantize.options import NumberFormat
from ...support import (
    needs_bursts_or_floor,
    needs_more_than_synapses,
    needs_soft_reset,
    refused_by_integer,
)


def refused_by_lava(node: Node, graph: Topology) -> str | None:
    if reason := refused_by_integer(node, graph) or needs_more_than_synapses(node, graph, "Lava"):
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
    if is_wide and graph.residuals.isdisjoint(node.inputs):  # a residual is refused by itself
        return (
            "has sums beyond Lava's 16 bits. "
            'Quantize with `round_by = "layer"`, or deploy on integer or onnx.'
        )
    return None


def refused_by_netx(node: Node, graph: Topology) -> str | None:
    if reason := needs_soft_reset(node, "netx") or refused_by_lava(node, graph):
        return reason
    neuron = node.neuron if isinstance(node, Layer) and node.bias.any() else None
    if isinstance(neuron, Lif | IntegerLif) and neuron.keeps_current:
        return (
            "has a bias that enters its neurons' current, and netx's enters their potential. "
            "Export it to lava, or leave the bias and the normalisation out of this layer."
        )
    return None


def _beyond_lava(neuron: Lif | IntegerLif) -> str | None:
    if reason := needs_bursts_or_floor(neuron, "Lava"):
        return reason
    if neuron.varies:
        is_integer = isinstance(neuron, IntegerLif)
        remedy = 'Quantize with `round_by = "layer"`' if is_integer else "Give its neurons the same"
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


LOIHI_FORMAT = NumberFormat(
    by="layer",
    max_sum=MAX_NARROW_SUM,
    max_head_sum=MAX_STATE,
    saturates=False,
    max_relay_threshold=MAX_WEIGHT - 2,
    bias_through_synapses=True,
    refusal=refused_by_lava,
)
