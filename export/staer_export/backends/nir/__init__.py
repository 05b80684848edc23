"""`model.nir`: the integer network in the Neuromorphic Intermediate Representation.

It uses only what all importers share: pooling is a sum, and a LIF's `r` is 1. Shortcuts are relayed
where possible, since Norse and snnTorch run one branch of a residual block a step late. One Euler
step of `dt` seconds is one step of the graph.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...bundle.manifest import Description
from ...errors import ExportError
from ...graph import (
    INPUT,
    Conv,
    Delay,
    Flatten,
    IntegerLif,
    IntegerReadout,
    Layer,
    Lif,
    Node,
    Pool,
    Shape,
    Topology,
)
from ...integer import FRACTION_BITS, FULL_LEAK, IntegerGraph, IntegerHead, neuron_of
from ...passes import round_graph
from ...passes.weights import as_conv, copies, placed, regrouped, relay_shortcuts, vectors
from ...support import (
    check_nodes,
    needs_bursts_or_floor,
    needs_more_than_synapses,
    needs_soft_reset,
    refused_by_integer,
    unknown_node,
)

NIR_MODEL = "model.nir"
PRODUCER = "staer-neuro"
PASSES = (round_graph, relay_shortcuts)

# Half of a potential's last bit, so that the rounding of `r` in floats doesn't decide a tie.
_MARGIN = 0.5 / 2**FRACTION_BITS
# The leak of neurons that have none, in a layer where others do. In float32, 1 minus this is 1.
_NO_LEAK = 2.0**-30

Parts = dict[str, Any]  # a chain of NIR nodes, by their preferred names


def write_nir(
    graph: IntegerGraph, folder: Path, dt: float, description: Description | None = None
) -> None:
    import nir

    check_nodes(graph, refused_by_nir)
    nodes: dict[str, Any] = {INPUT: nir.Input(np.array(graph.input_shape))}
    edges: list[tuple[str, str]] = []
    flat = vectors(graph)
    shapes = {name: shape[:1] if name in flat else shape for name, shape in graph.shapes.items()}
    # The input's shift is folded into the weights, so the file takes plain pixels or counts.
    scales = {name: 2.0**-graph.input_shift for name, t in graph.types.items() if t.is_input}
    # Few importers have a Delay, but all delay a bare cycle by a step, so these are left out.
    bare = {delay.name: delay.source for delay in graph.delays if _is_recurrence(delay, graph)}

    def follow(sources: list[str], parts: Parts, own: str = "") -> str:
        """Chain `parts` after `sources`, and return the last name. `own` is free for them."""
        for name, part in parts.items():
            while name in nodes or (name in shapes and name != own):
                name += "_"
            nodes[name] = part
            edges.extend((bare.get(source, source), name) for source in sources)
            sources = [name]
        return sources[0]

    for node in graph.nodes:
        name, sources = node.name, list(node.inputs)
        if isinstance(node, Layer):
            for index, synapses in enumerate(node.synapses):
                source = synapses.source
                conv = regrouped(as_conv(synapses, graph.shapes[source]))
                weight, bias = conv.weight * scales.get(source, 1.0), node.bias * (index == 0)
                if name in flat:
                    parts = _dense(name, weight, bias, shapes[source])
                else:
                    conv = Conv(name, source, weight, bias, *conv.window[1:])
                    parts = _conv(f"{name}_conv", conv, graph.shapes[source])
                sources[index] = follow([source], parts)
            neuron = neuron_of(node)
            assert isinstance(neuron, IntegerLif | IntegerReadout)
            parts = neuron_parts(name, neuron, graph.shapes[name], name in flat, dt)
        elif isinstance(node, Delay):
            seconds = np.full(shapes[name], node.steps * dt)
            parts = {} if name in bare else {name: nir.Delay(seconds)}
        elif isinstance(node, Pool | Flatten):
            parts = _routing(node, shapes[node.source], shapes[name])
        else:
            raise ExportError(f"Node {name} {unknown_node(node, 'NIR')}.")
        follow(sources, parts, own=name)

    shape, parts = shapes[graph.output], {}
    if isinstance(graph.head, IntegerHead):
        if graph.output not in flat:
            area = np.array(shape[1:])
            parts["pool"] = nir.SumPool2d(kernel_size=area, stride=area, padding=np.zeros(2, int))
            parts["flatten"] = _flatten((shape[0], 1, 1))
        scale = graph.head.scale * scales.get(graph.output, 1.0)
        parts["head"] = nir.Linear((graph.head.weight * scale).astype(np.float32))
        shape = graph.head.weight.shape[:1]
    follow([graph.output], parts | {"output": nir.Output(np.array(shape))})
    keys = _keys(list(nodes))
    nodes = {keys[name]: node for name, node in nodes.items()}
    edges = [(keys[source], keys[target]) for source, target in edges]
    metadata = _metadata(graph, dt, description)
    nir.write(folder / NIR_MODEL, nir.NIRGraph(nodes, edges, metadata=metadata))


def _keys(names: list[str]) -> dict[str, str]:
    """Map names to unique HDF5 keys, which can't contain a slash or be empty."""
    keys: dict[str, str] = {}
    for name in names:
        key = re.sub(r"[/\0]|^\.?$", "_", name)
        while key != name and (key in names or key in keys.values()):
            key += "_"
        keys[name] = key
    return keys


def _metadata(graph: IntegerGraph, dt: float, description: Description | None) -> dict[str, Any]:
    """Numbers and text only, which every version of `nir` reads."""
    metadata = {
        "producer": PRODUCER,
        "dt": dt,
        "steps": graph.steps,
        "reset": "hard",
        "input_scale": 1.0,  # what a pixel's value or a count is multiplied by
        "input_limit": graph.input_limit,
        "input_shift": graph.input_shift,
    }
    if description:
        metadata |= {key: json.dumps(getattr(description, key)) for key in ("classes", "input")}
        mean, std = (description.network.get(key) for key in ("mean", "std"))
        if mean and std:
            metadata["input_rms"] = float(np.sqrt(np.mean(np.square(mean) + np.square(std))))
    return metadata


def _is_recurrence(delay: Delay, graph: IntegerGraph) -> bool:
    """Whether the delay only returns a layer's spikes to the same layer, one step later."""
    readers = graph.readers(delay.name)
    goes_back = all(isinstance(each, Layer) and each.name == delay.source for each in readers)
    return delay.steps == 1 and goes_back and delay.name != graph.output


def _flatten(source: tuple[int, ...]) -> Any:
    import nir

    return nir.Flatten({"input": np.array(source)}, start_dim=0)


def _routing(node: Pool | Flatten, source: Any, shape: tuple[int, ...]) -> Parts:
    import nir

    if isinstance(node, Pool):
        pool = nir.SumPool2d(*map(np.array, node.window))
        if node.kind != "max":
            return {node.name: pool}
        return {f"{node.name}_sum": pool, node.name: nir.Threshold(np.full(shape, 0.5, np.float32))}
    if len(shape) == 1:
        return {node.name: _flatten(source)}
    # This Flatten's reader needs a map, so it is written as a convolution that copies.
    copy = Conv(node.name, node.source, copies(source[0], source[1:]), groups=source[0])
    *before, (_, last) = _conv(f"{node.name}_conv", regrouped(copy), source).items()
    return dict(before) | {node.name: last}


def _dense(name: str, weight: np.ndarray, bias: np.ndarray, source: tuple[int, ...]) -> Parts:
    import nir

    affine = nir.Affine(weight.reshape(len(weight), -1).astype(np.float32), bias.astype(np.float32))
    flatten = {f"{name}_flat": _flatten(source)} if len(source) > 1 else {}
    return flatten | {f"{name}_dense": affine}


def _conv(name: str, conv: Conv, source: Shape) -> Parts:
    """`nir.read` refuses groups and kernels that are not square, so kernels are zero-padded."""
    import nir

    def part(sides: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any) -> Any:
        geometry = (tuple(map(int, pair)) for pair in (stride, padding, dilation))
        bias = np.zeros(len(weight)) if bias is None else bias
        return nir.Conv2d(sides, weight.astype(np.float32), *geometry, 1, bias.astype(np.float32))

    size, stride, padding = conv.window
    side = max(size)
    zeros = (side - np.array(size) + 1) // 2
    weight = placed(conv.weight, tuple(zeros), (side, side))
    square = part(source[1:], weight, conv.bias, stride, padding + zeros, (1, 1))
    if tuple(square.output_type["output"]) == conv.output_shape(source):
        return {name: square}
    # Padding is the same on both sides, so an odd number of zeros can add a row or a column. Then
    # zeros go before the kernel only, and a second Conv2d cuts off what they add, and strides.
    zeros = side + 1 - np.array(size)
    weight = placed(conv.weight, tuple(zeros), (side + 1, side + 1))
    square = part(source[1:], weight, conv.bias, (1, 1), padding + zeros, (1, 1))
    same = placed(np.eye(len(weight))[..., None, None], (0, 0), (2, 2))
    sides = tuple(square.output_type["output"][1:])
    return {name: square, f"{name}_crop": part(sides, same, None, stride, (0, 0), zeros)}


def neuron_parts(
    name: str, neuron: IntegerLif | IntegerReadout, shape: Shape, flat: bool, dt: float
) -> dict[str, Any]:
    """Integer neurons as a sequence of NIR nodes, by their preferred names.

    An Euler step multiplies the input by the leak too, which the thresholds, `r` and `w_in` undo.
    """
    import nir

    def each(values: Any) -> np.ndarray:
        return np.broadcast_to(values, shape).astype(np.float32).reshape(-1 if flat else shape)

    leak = np.maximum(neuron.leak / FULL_LEAK, _NO_LEAK)
    current_leak = neuron.current_leak / FULL_LEAK
    tau, tau_syn, w_in, zeros = map(each, (dt / leak, dt / current_leak, 1 / current_leak, 0))
    leaks = np.any(neuron.leak)
    current = {f"{name}_current": nir.LI(tau_syn, w_in, zeros)} if neuron.keeps_current else {}

    if isinstance(neuron, IntegerReadout):
        gain = 2**FRACTION_BITS  # so that the output equals the integer runtime's
        if not leaks:
            return current | {name: nir.I(each(gain / dt))}
        if neuron.keeps_current:
            return {name: nir.CubaLI(tau_syn, tau, each(gain / leak), zeros, w_in)}
        return {name: nir.LI(tau, each(gain / leak), zeros)}
    levels = each(neuron.threshold + _MARGIN), each(neuron.reset_to)
    if not leaks:
        return current | {name: nir.IF(each(1 / dt), *levels)}
    if neuron.keeps_current:
        return {name: nir.CubaLIF(tau_syn, tau, each(1 / leak), zeros, *levels, w_in)}
    threshold = neuron.threshold + _MARGIN * np.equal(neuron.leak, 0)
    levels = each(threshold * leak), each(neuron.reset_to * leak)
    return {name: nir.LIF(tau, each(1), zeros, *levels)}


def refused_by_nir(node: Node, graph: Topology) -> str | None:
    neuron = node.neuron if isinstance(node, Layer) else None
    reason = needs_soft_reset(node, "nir") or refused_by_integer(node, graph)
    if isinstance(neuron, Lif | IntegerLif):
        reason = reason or needs_bursts_or_floor(neuron, "NIR")
    return reason or needs_more_than_synapses(node, graph, "NIR")
