"""`model.lava.npz` and the standalone `load_lava.py`, which makes Lava processes of it.

Format 1 is a ResNet's layers. What format 2 adds is written only where a network needs it.
"""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from staer_files import write_file

from .. import formats
from ..graph import INPUT, Conv, Flatten, IntegerLif, Skip
from ..integer import FULL_LEAK, IntegerGraph, IntegerHead
from ..passes import fold_pooling, narrow_convs, round_graph
from ..passes.synapses import as_conv
from ..support import check_nodes, refused_by_lava

LAVA_MODEL = "model.lava.npz"
PASSES = (round_graph, fold_pooling, narrow_convs)
LOADER = Path(__file__).parent.parent / "load_lava.py"


def write_lava(graph: IntegerGraph, folder: Path) -> None:
    check_nodes(graph, refused_by_lava)
    arrays: dict[str, np.ndarray] = {}
    needs_format_2 = len(graph.readers(INPUT)) > 1

    def added(entries: dict[str, Any], where: bool) -> dict[str, Any]:
        nonlocal needs_format_2
        needs_format_2 |= where
        return entries if where else {}

    def describe(synapses: Conv | Skip, key: str) -> dict[str, Any]:
        conv = as_conv(synapses, graph.shapes[synapses.source])
        # Lava takes (out, x, y, in), and convolves where torch correlates.
        arrays[key] = conv.weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1)
        size, stride, padding = conv.window
        square = conv.window == ((size[0],) * 2, (stride[0],) * 2, (size[0] // 2,) * 2)
        plain = isinstance(synapses, Skip) or (square and conv.groups == 1)
        described = {
            "source": conv.source,
            "weight": key,
            "stride": stride[0],
            "groups": conv.groups,
        }
        return described | added({"stride": stride[::-1], "padding": padding[::-1]}, not plain)

    layers = []
    for number, layer in enumerate(graph.layers, 1):
        neuron, depth = layer.neuron, graph.depths[layer.name]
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
                **added({"current_leak": neuron.current_leak}, neuron.current_leak != FULL_LEAK),
                **added({"depth": depth}, depth != number),
            }
        )
    if isinstance(graph.head, IntegerHead):
        arrays["head"] = graph.head.weight
        if isinstance(last := graph.nodes[-1], Flatten):
            by_position = graph.head.weight.reshape(-1, *graph.shapes[last.source])
            arrays |= added({"head": by_position.transpose(0, 3, 2, 1)}, True)
    structure = {
        "format": formats.LAVA_MODEL.number if needs_format_2 else 1,
        "input_shape": graph.input_shape[::-1],
        "layers": layers,
        **graph.loader_settings(),
    }
    arrays["structure"] = np.array(json.dumps(structure))
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_file(folder / LAVA_MODEL, buffer.getvalue())
    write_file(folder / LOADER.name, LOADER.read_bytes())
