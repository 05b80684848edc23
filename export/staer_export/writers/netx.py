"""`model.net`, lava-dl's netx format, which is strictly a chain."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ..files import write_file
from ..graph import Layer, Shape
from ..integer import FULL_LEAK, IntegerGraph, IntegerHead, neuron_of
from ..passes import as_chain, round_graph
from ..support import check_nodes, refused_by_netx

NETX_MODEL = "model.net"
PASSES = (round_graph, as_chain)


def write_netx(graph: IntegerGraph, folder: Path) -> None:
    import h5py

    check_nodes(graph, refused_by_netx)
    layers: list[dict[str, Any]] = [{"type": "input", "shape": graph.input_shape}]
    layers += [_conv(layer, graph.shapes[layer.name]) for layer in graph.layers]
    if isinstance(graph.head, IntegerHead):
        _, height, width = graph.shapes[graph.layers[-1].name]
        readout = {
            "type": "dense",
            "shape": [len(graph.head.weight)],
            "weight": np.repeat(graph.head.weight, height * width, axis=1),
            "neuron/type": "SDNN",
            "neuron/sigma_output": True,
        }
        layers += [{"type": "flatten"}, readout]

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        for number, entries in enumerate(layers):
            for key, value in entries.items():
                stored = np.array([value], "S10") if isinstance(value, str) else value
                file.create_dataset(f"layer/{number}/{key}", data=stored, track_times=False)
    write_file(folder / NETX_MODEL, buffer.getvalue())


def _conv(layer: Layer, shape: Shape) -> dict[str, Any]:
    neuron, conv = neuron_of(layer), layer.conv
    return {
        "type": "conv",
        "shape": shape,
        "weight": conv.weight.astype(np.int32),
        "bias": layer.bias.astype(np.int32),
        "stride": (conv.stride,) * 2,
        "padding": (conv.padding,) * 2,
        "dilation": (1, 1),
        "groups": 1,
        "neuron/type": "CUBA",
        "neuron/vThMant": neuron.threshold,
        "neuron/iDecay": FULL_LEAK,
        "neuron/vDecay": neuron.leak,
    }
