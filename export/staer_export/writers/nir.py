"""`model.nir`: the integer network in the Neuromorphic Intermediate Representation.

It keeps to what importers share: pooling is a sum, `r` is 1, and there are no branches, since
Norse and snnTorch run one branch of a residual block a step late. One Euler step of `dt` seconds
is one step of ours.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..graph import INPUT
from ..integer import FULL_LEAK, IntegerGraph, IntegerHead, neuron_of
from ..passes import as_chain, round_graph
from ..support import check_nodes, refused_by_nir

NIR_MODEL = "model.nir"
PASSES = (round_graph, as_chain)


def write_nir(graph: IntegerGraph, folder: Path, dt: float) -> None:
    import nir

    check_nodes(graph, refused_by_nir)
    nodes: dict[str, Any] = {INPUT: nir.Input(np.array(graph.input_shape))}
    for layer in graph.layers:
        conv = layer.conv
        # So that the file takes plain pixel values or counts, as the ONNX models do.
        scale = 2.0**-graph.input_shift if conv.source == INPUT else 1.0
        nodes[f"{layer.name}_conv"] = nir.Conv2d(
            input_shape=graph.shapes[conv.source][1:],
            weight=(conv.weight * scale).astype(np.float32),
            stride=conv.stride,
            padding=conv.padding,
            dilation=1,
            groups=1,
            bias=layer.bias.astype(np.float32),
        )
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

    shape: tuple[int, ...] = graph.shapes[graph.layers[-1].name]
    if isinstance(graph.head, IntegerHead):
        area = np.array(shape[1:])
        nodes["pool"] = nir.SumPool2d(kernel_size=area, stride=area, padding=np.zeros(2, int))
        nodes["flatten"] = nir.Flatten({"input": np.array([shape[0], 1, 1])}, start_dim=0)
        nodes["head"] = nir.Linear((graph.head.weight * graph.head.scale).astype(np.float32))
        shape = graph.head.weight.shape[:1]
    nodes["output"] = nir.Output(np.array(shape))
    edges = list(pairwise(nodes))
    metadata = {"dt": dt, "steps": graph.steps}
    nir.write(folder / NIR_MODEL, nir.NIRGraph(nodes, edges, metadata=metadata))
