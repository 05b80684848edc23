"""Writes `model.lava.npz` with its standalone `load_lava.py`, and lava-dl's `model.net`."""

import io
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from staer_files import write_file

from ...errors import ExportError
from ...graph import INPUT, Conv, Flatten, IntegerLif, Layer, Skip
from ...integer import IntegerGraph, IntegerHead
from ...passes import round_graph
from ...passes.weights import as_conv, regrouped, vectors
from ...support import check_nodes
from .passes import as_chain, depths, fold_pooling, loader_settings, narrow_convs, within_groups
from .support import refused_by_lava, refused_by_netx

LAVA_MODEL = "model.lava.npz"
_FORMAT = 2  # the standalone load_lava.py repeats this number
LAVA_PASSES = (round_graph, fold_pooling, narrow_convs)
NETX_MODEL = "model.net"
NETX_PASSES = (round_graph, fold_pooling, as_chain, narrow_convs)
LOADER = Path(__file__).with_name("load_lava.py")


def write_lava(graph: IntegerGraph, folder: Path) -> None:
    check_nodes(graph, refused_by_lava)
    arrays: dict[str, np.ndarray] = {}

    def describe(synapses: Conv | Skip, key: str) -> dict[str, Any]:
        conv = as_conv(synapses, graph.shapes[synapses.source])
        # Lava takes (out, x, y, in), and convolves where torch correlates.
        arrays[key] = conv.weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1)
        return {
            "source": conv.source,
            "weight": key,
            "stride": conv.window.stride[::-1],
            "padding": conv.window.padding[::-1],
            "groups": conv.groups,
        }

    layers, depth_of = [], depths(graph)
    for layer in graph.layers:
        neuron = layer.neuron
        assert isinstance(neuron, IntegerLif)
        arrays[f"{layer.name}.bias"] = layer.bias
        layers.append(
            {
                "name": layer.name,
                "shape": graph.shapes[layer.name][::-1],
                "synapses": [
                    describe(s, f"{layer.name}.weight{i}") for i, s in enumerate(layer.synapses)
                ],
                "leak": neuron.leak,
                "threshold": neuron.threshold,
                "reset": neuron.reset,
                "current_leak": neuron.current_leak,
                "depth": depth_of[layer.name],
            }
        )
    if isinstance(graph.head, IntegerHead):
        arrays["head"] = graph.head.weight
        if isinstance(last := graph.nodes[-1], Flatten):
            by_position = graph.head.weight.reshape(-1, *graph.shapes[last.source])
            arrays["head"] = by_position.transpose(0, 3, 2, 1)
    structure = {
        "format": _FORMAT,
        "input_shape": graph.input_shape[::-1],
        "layers": layers,
        **loader_settings(graph),
    }
    arrays["structure"] = np.array(json.dumps(structure))
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_file(folder / LAVA_MODEL, buffer.getvalue())
    write_file(folder / LOADER.name, LOADER.read_bytes())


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
    """The layers to write as `dense`. They end the chain, since no `conv` can follow one."""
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


def manifest_entries(graph: IntegerGraph | None) -> dict[str, Any]:
    """The loader's settings for both files. The depth counts the layers that replace pools."""
    with suppress(ExportError):  # then the bundle has neither file
        graph = graph and fold_pooling(graph)
    return {"loihi": graph and loader_settings(graph)}
