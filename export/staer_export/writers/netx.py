"""`model.net`, lava-dl's netx format.

netx is strictly a chain, so a shortcut rides along it: a block's first layer gets extra channels
that repeat the block's input, and its second reads them through its kernel's centre.
"""

import io
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ExportError
from ..files import write_file
from ..graph import Conv, Layer, Skip
from ..integer import FULL_LEAK, MAX_WEIGHT, IntegerGraph, IntegerHead, neuron_of

NETX_MODEL = "model.net"


def write_netx(graph: IntegerGraph, folder: Path) -> None:
    import h5py

    layers: list[dict[str, Any]] = [{"type": "input", "shape": graph.input_shape}]
    for layer, following in zip(graph.layers, (*graph.layers[1:], None), strict=True):
        layers.append(_conv(graph, layer, following))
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


def _conv(graph: IntegerGraph, layer: Layer, following: Layer | None) -> dict[str, Any]:
    neuron, conv = neuron_of(layer), layer.conv
    weight, bias, size = conv.weight, layer.bias, conv.weight.shape[-1]
    if isinstance(layer.shortcut, Skip):
        identity = np.eye(len(bias)) * layer.shortcut.gain
        weight = np.concatenate([weight, _at_centre(identity, size)], axis=1)
    elif layer.shortcut:
        weight = np.concatenate([weight, _at_centre(layer.shortcut.weight[..., 0, 0], size)], 1)

    if following and (shortcut := following.shortcut):
        lift = (neuron.threshold + 2) // 2 * 2
        pointwise = not isinstance(shortcut, Conv) or shortcut.padding == 0
        is_block = shortcut.source == conv.source and following.conv.stride == 1
        if layer.shortcut or not (pointwise and is_block and lift <= MAX_WEIGHT):
            raise ExportError(f"netx can't relay the shortcut of {following.name}. Use lava.")
        channels = weight.shape[1]
        weight = np.concatenate([weight, _at_centre(np.eye(channels) * lift, size)])
        bias = np.concatenate([bias, np.zeros(channels, bias.dtype)])

    return {
        "type": "conv",
        "shape": (len(bias), *graph.shapes[layer.name][1:]),
        "weight": weight.astype(np.int32),
        "bias": bias.astype(np.int32),
        "stride": (conv.stride,) * 2,
        "padding": (conv.padding,) * 2,
        "dilation": (1, 1),
        "groups": 1,
        "neuron/type": "CUBA",
        "neuron/vThMant": neuron.threshold,
        "neuron/iDecay": FULL_LEAK,
        "neuron/vDecay": neuron.leak,
    }


def _at_centre(matrix: np.ndarray, size: int) -> np.ndarray:
    return np.pad(matrix[..., None, None], [(0, 0)] * 2 + [(size // 2,) * 2] * 2)
