"""`model.nir`: the integer network in the Neuromorphic Intermediate Representation.

It keeps to what importers share: pooling is a sum, a LIF's `r` is 1, and shortcuts are relayed
where they can be, since Norse and snnTorch run one branch of a residual block a step late. One
Euler step of `dt` seconds is one step of ours.
"""

from pathlib import Path
from typing import Any

import numpy as np

from ..graph import INPUT, Conv, Flatten, IntegerLif, IntegerReadout, Layer, Pool, Shape
from ..integer import FRACTION_BITS, FULL_LEAK, IntegerGraph, IntegerHead, neuron_of
from ..passes import relay_shortcuts, round_graph
from ..passes.synapses import as_conv, copies, placed, regrouped, vectors
from ..support import check_nodes, refused_by_nir

NIR_MODEL = "model.nir"
PRODUCER = "staer-neuro"
PASSES = (round_graph, relay_shortcuts)

# Half of a potential's last bit, so that the rounding of `r` in floats doesn't decide a tie.
_MARGIN = 0.5 / 2**FRACTION_BITS

Parts = dict[str, Any]  # NIR nodes that follow each other, by the names that they would like


def write_nir(graph: IntegerGraph, folder: Path, dt: float) -> None:
    import nir

    check_nodes(graph, refused_by_nir)
    nodes: dict[str, Any] = {INPUT: nir.Input(np.array(graph.input_shape))}
    edges: list[tuple[str, str]] = []
    flat = vectors(graph)
    shapes = {name: shape[:1] if name in flat else shape for name, shape in graph.shapes.items()}
    # So that the file takes plain pixel values or counts, as the ONNX models do.
    scales = {INPUT: 2.0**-graph.input_shift}

    def follow(sources: list[str], parts: Parts, own: str = "") -> str:
        """The last part's name. Only a node's `own` parts may take its name."""
        for name, part in parts.items():
            while name in nodes or (name in shapes and name != own):
                name += "_"
            nodes[name] = part
            edges.extend((source, name) for source in sources)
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
            parts = _neurons(name, neuron_of(node), shapes[name], dt)
        else:
            assert isinstance(node, Pool | Flatten)
            scales[name] = scales.get(node.source, 1.0)
            parts = _routing(node, shapes[node.source], shapes[name])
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
    metadata = {"dt": dt, "steps": graph.steps}
    nir.write(folder / NIR_MODEL, nir.NIRGraph(nodes, edges, metadata=metadata))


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
    # What reads it needs a map.
    copy = Conv(node.name, node.source, copies(source[0], source[1:]), groups=source[0])
    *before, (_, last) = _conv(f"{node.name}_conv", regrouped(copy), source).items()
    return dict(before) | {node.name: last}


def _dense(name: str, weight: np.ndarray, bias: np.ndarray, source: tuple[int, ...]) -> Parts:
    import nir

    affine = nir.Affine(weight.reshape(len(weight), -1).astype(np.float32), bias.astype(np.float32))
    flatten = {f"{name}_flat": _flatten(source)} if len(source) > 1 else {}
    return flatten | {f"{name}_dense": affine}


def _conv(name: str, conv: Conv, source: Shape) -> Parts:
    """`nir.read` refuses a file with groups, or a kernel that is not square: zeros fill them up."""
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


def _neurons(
    name: str, neuron: IntegerLif | IntegerReadout, shape: tuple[int, ...], dt: float
) -> Parts:
    """An Euler step multiplies the input by the leak too. Thresholds, `r` and `w_in` undo that."""
    import nir

    ones = np.ones(shape, np.float32)
    leak, current_leak = neuron.leak / FULL_LEAK, neuron.current_leak / FULL_LEAK
    tau_syn, w_in, zeros = ones * (dt / current_leak), ones / current_leak, 0 * ones
    # A readout gives its potential as `integer` does.
    gain = ones * (1 if isinstance(neuron, IntegerLif) else 2**FRACTION_BITS)
    if not leak:
        parts = {f"{name}_current": nir.LI(tau_syn, w_in, zeros)} if current_leak < 1 else {}
        if isinstance(neuron, IntegerReadout):
            return parts | {name: nir.I(gain / dt)}
        return parts | {name: nir.IF(gain / dt, ones * (neuron.threshold + _MARGIN), zeros)}
    tau, r = ones * (dt / leak), gain / leak
    if isinstance(neuron, IntegerReadout):
        if current_leak < 1:
            return {name: nir.CubaLI(tau_syn, tau, r, zeros, w_in)}
        return {name: nir.LI(tau, r, zeros)}
    if current_leak < 1:
        threshold = ones * (neuron.threshold + _MARGIN)
        return {name: nir.CubaLIF(tau_syn, tau, r, zeros, threshold, zeros, w_in)}
    return {name: nir.LIF(tau, ones, zeros, ones * (neuron.threshold * leak), zeros)}
