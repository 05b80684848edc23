"""`model.speck.nir` back to its cores, so that what is run is the file that goes on the chip."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .. import formats
from ..errors import BundleError
from ..speck import Chain, Core


def read_speck(path: Path) -> Chain:
    import nir

    try:
        graph = nir.read(path)
        formats.SPECK_MODEL.check(path, {"format": int(graph.metadata["format"])})
        count = sum(isinstance(node, nir.IF) for node in graph.nodes.values())
        cores = tuple(_core(graph.nodes, number) for number in range(count))
        shape, stated = _whole(graph.nodes["input"].input_type["input"]), graph.metadata
        return Chain(shape, int(stated["steps"]), cores, float(stated["logit_unit"]))
    except BundleError:
        raise
    except (AssertionError, AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise BundleError(f"{path}: is not valid ({error!r}). Export it again.") from error


def _core(nodes: dict[str, Any], number: int) -> Core:
    pool, conv, neurons = (nodes.get(f"{kind}_{number}") for kind in ("pool", "conv", "neurons"))
    assert conv and neurons
    return Core(
        name=json.loads(neurons.metadata["layer"]),
        pool=int(pool.kernel_size[0]) if pool else 1,
        source=_whole([conv.weight.shape[1], *conv.input_shape]),
        weight=conv.weight.astype(np.int8),
        stride=_whole(conv.stride),
        padding=_whole(conv.padding),
        threshold=int(neurons.v_threshold.flat[0]),
        floor=int(neurons.metadata["min_v_mem"]),
        resets_to_zero=bool(neurons.metadata["return_to_zero"]),
    )


def _whole(values: Any) -> Any:
    return tuple(map(int, values))
