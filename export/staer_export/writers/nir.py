"""`model.nir`: the integer network in the Neuromorphic Intermediate Representation.

It keeps to nodes that importers share: a shortcut is a 1×1 convolution, pooling is a sum, and
`r` is 1. One Euler step of `dt` seconds is one step of ours.
"""

from pathlib import Path
from typing import Any

import numpy as np

from ..graph import INPUT, Conv, Skip
from ..integer import FULL_LEAK, IntegerGraph, IntegerHead, neuron_of

NIR_MODEL = "model.nir"


def write_nir(graph: IntegerGraph, folder: Path, dt: float) -> None:
    import nir

    nodes: dict[str, Any] = {INPUT: nir.Input(np.array(graph.input_shape))}
    edges = []
    for layer in graph.layers:
        for role, synapses in zip(("conv", "shortcut"), layer.synapses, strict=False):
            conv = _as_conv(synapses, len(layer.bias))
            # So that the file takes plain pixel values or counts, as the ONNX models do.
            scale = 2.0**-graph.input_shift if conv.source == INPUT else 1.0
            name = f"{layer.name}_{role}"
            nodes[name] = nir.Conv2d(
                input_shape=graph.shapes[conv.source][1:],
                weight=(conv.weight * scale).astype(np.float32),
                stride=conv.stride,
                padding=conv.padding,
                dilation=1,
                groups=1,
                bias=(layer.bias * (role == "conv")).astype(np.float32),
            )
            edges += [(conv.source, name), (name, layer.name)]
        # An Euler step multiplies the input by the leak too, so the threshold is scaled alike.
        neuron, ones = neuron_of(layer), np.ones(graph.shapes[layer.name], np.float32)
        leak = max(neuron.leak, 1) / FULL_LEAK
        nodes[layer.name] = nir.LIF(
            tau=ones * (dt / leak),
            r=ones,
            v_leak=0 * ones,
            v_threshold=ones * (neuron.threshold * leak),
            v_reset=0 * ones,
        )

    chain = [graph.layers[-1].name]
    shape: tuple[int, ...] = graph.shapes[chain[0]]
    if isinstance(graph.head, IntegerHead):
        area = np.array(shape[1:])
        nodes["pool"] = nir.SumPool2d(kernel_size=area, stride=area, padding=np.zeros(2, int))
        nodes["flatten"] = nir.Flatten({"input": np.array([shape[0], 1, 1])}, start_dim=0)
        nodes["head"] = nir.Linear((graph.head.weight * graph.head.scale).astype(np.float32))
        chain, shape = [*chain, "pool", "flatten", "head"], graph.head.weight.shape[:1]
    nodes["output"] = nir.Output(np.array(shape))
    edges += zip(chain, [*chain[1:], "output"], strict=True)
    metadata = {"dt": dt, "steps": graph.steps}
    nir.write(folder / NIR_MODEL, nir.NIRGraph(nodes, edges, metadata=metadata))


def _as_conv(synapses: Conv | Skip, channels: int) -> Conv:
    if isinstance(synapses, Conv):
        return synapses
    return Conv(synapses.source, (np.eye(channels) * synapses.gain)[..., None, None])
