"""`model.net`, lava-dl's netx format, which is strictly a chain."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from staer_files import write_file

from ..graph import INPUT, IntegerLif, Layer
from ..integer import IntegerGraph, IntegerHead
from ..passes import as_chain, fold_pooling, narrow_convs, round_graph
from ..passes.narrowing import within_groups
from ..passes.synapses import as_conv, regrouped, vectors
from ..support import check_nodes, refused_by_netx

NETX_MODEL = "model.net"
PASSES = (round_graph, fold_pooling, as_chain, narrow_convs)


def write_netx(graph: IntegerGraph, folder: Path) -> None:
    import h5py

    check_nodes(graph, refused_by_netx)
    layers: list[dict[str, Any]] = [{"type": "input", "shape": graph.input_shape}]
    dense = _dense_layers(graph)
    for layer in graph.layers:
        if layer.name in dense and layer.conv.source not in (INPUT, *dense):
            layers.append({"type": "flatten"})
        layers.append(_synapses(layer, graph, layer.name in dense) | _neurons(layer))
    if isinstance(graph.head, IntegerHead):
        _, height, width = graph.shapes[graph.output]
        readout = {
            "type": "dense",
            "shape": [len(graph.head.weight)],
            "weight": np.repeat(graph.head.weight, height * width, axis=1),
            "neuron/type": "SDNN",
            "neuron/sigma_output": True,
        }
        layers += [readout] if dense else [{"type": "flatten"}, readout]

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        for number, entries in enumerate(layers):
            for key, value in entries.items():
                stored = np.array([value], "S10") if isinstance(value, str) else value
                file.create_dataset(f"layer/{number}/{key}", data=stored, track_times=False)
    write_file(folder / NETX_MODEL, buffer.getvalue())


def _dense_layers(graph: IntegerGraph) -> list[str]:
    """They end the chain, since no `conv` can follow one."""
    flat, names = vectors(graph), []
    for layer in reversed(graph.layers):
        # netx rescales a matrix with no positive weight so that Lava may clip it. `conv` is exact.
        conv = as_conv(layer.conv, graph.shapes[layer.conv.source])
        if layer.name not in flat or conv.weight.max() <= 0:
            break
        names.append(layer.name)
    return names


def _synapses(layer: Layer, graph: IntegerGraph, is_dense: bool) -> dict[str, Any]:
    (synapses,), shape = layer.synapses, graph.shapes[layer.name]
    conv, bias = as_conv(synapses, graph.shapes[synapses.source]), layer.bias.astype(np.int32)
    if is_dense:
        weight = regrouped(conv).weight.reshape(shape[0], -1).astype(np.int32)
        return {"type": "dense", "shape": shape[:1], "weight": weight, "bias": bias}
    conv = within_groups(conv)
    return {
        "type": "conv",
        "shape": shape,
        "weight": conv.weight.astype(np.int32),
        "bias": bias,
        "stride": conv.window.stride,
        "padding": conv.window.padding,
        "dilation": (1, 1),
        "groups": conv.groups,
    }


def _neurons(layer: Layer) -> dict[str, Any]:
    neuron = layer.neuron
    assert isinstance(neuron, IntegerLif)
    return {
        "neuron/type": "CUBA",
        "neuron/vThMant": neuron.threshold,
        "neuron/iDecay": neuron.current_leak,
        "neuron/vDecay": neuron.leak,
    }
