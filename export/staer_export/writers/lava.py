"""`model.lava.npz` and the standalone `load_lava.py`, which makes Lava processes of it."""

import io
import json
from pathlib import Path

import numpy as np

from .. import formats
from ..files import write_file
from ..graph import Conv, Skip
from ..integer import IntegerGraph, IntegerHead, neuron_of
from ..passes import round_graph

LAVA_MODEL = "model.lava.npz"
PASSES = (round_graph,)
LOADER = Path(__file__).parent.parent / "load_lava.py"


def write_lava(graph: IntegerGraph, folder: Path) -> None:
    arrays: dict[str, np.ndarray] = {}

    def describe(synapses: Conv | Skip, key: str) -> dict[str, object]:
        if isinstance(synapses, Skip):
            channels = graph.shapes[synapses.source][0]
            arrays[key] = np.full((channels, 1, 1, 1), synapses.gain, np.int16)
            return {"source": synapses.source, "weight": key, "stride": 1, "groups": channels}
        # Lava takes (out, x, y, in), and convolves where torch correlates.
        arrays[key] = synapses.weight[:, :, ::-1, ::-1].transpose(0, 3, 2, 1)
        return {"source": synapses.source, "weight": key, "stride": synapses.stride, "groups": 1}

    layers = []
    for layer in graph.layers:
        neuron = neuron_of(layer)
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
            }
        )
    if isinstance(graph.head, IntegerHead):
        arrays["head"] = graph.head.weight
    structure = {
        "format": formats.LAVA_MODEL.number,
        "input_shape": graph.input_shape[::-1],
        "layers": layers,
        **graph.loader_settings(),
    }
    arrays["structure"] = np.array(json.dumps(structure))
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_file(folder / LAVA_MODEL, buffer.getvalue())
    write_file(folder / LOADER.name, LOADER.read_bytes())
