"""Writes and reads `model.speck.nir`: the quantized cores, as nodes for `sinabs.from_nir`.

Every core is a Conv2d, as on the chip. NIR has no field for a lower bound or a kind of reset, so
each IF node's metadata has them. Nodes are numbered, since Sinabs makes attributes of their names.
"""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...bundle.manifest import Description
from ...errors import BundleError
from ...formats import Format
from ..nir import PRODUCER
from .cores import Chain, Core

SPECK_MODEL = "model.speck.nir"
_FORMAT = Format(1)


def write_speck(chain: Chain, folder: Path, description: Description | None = None) -> None:
    import h5py
    import nir

    nodes: dict[str, Any] = {"input": nir.Input(np.array(chain.input_shape))}
    for number, core in enumerate(chain.cores):
        nodes |= {f"{kind}_{number}": node for kind, node in _nodes(core).items()}
    nodes["output"] = nir.Output(np.array(chain.cores[-1].shape))
    metadata: dict[str, Any] = {
        "producer": PRODUCER,
        "format": _FORMAT.number,
        "steps": chain.steps,
        "logit_unit": chain.logit_unit,
    }
    if description:
        metadata |= {key: json.dumps(getattr(description, key)) for key in ("classes", "input")}
    nir.write(folder / SPECK_MODEL, nir.NIRGraph(nodes, list(pairwise(nodes)), metadata=metadata))
    with h5py.File(folder / SPECK_MODEL, "r+") as file:
        for node in file["node/nodes"].values():
            node.pop("v_reset", None)  # Sinabs's `nir` refuses it, and later ones take it as 0


def _nodes(core: Core) -> dict[str, Any]:
    import nir

    side, ones = np.full(2, core.pool), np.ones(core.shape, np.float32)
    pool = {"pool": nir.SumPool2d(side, side, 0 * side)} if core.pool > 1 else {}
    weight, bias = core.weight.astype(np.float32), np.zeros(len(core.weight), np.float32)
    stated = {
        "layer": json.dumps(core.name),
        "min_v_mem": core.floor,
        "return_to_zero": int(core.resets_to_zero),
    }
    return pool | {
        "conv": nir.Conv2d(core.source[1:], weight, core.stride, core.padding, (1, 1), 1, bias),
        "neurons": nir.IF(ones, core.threshold * ones, metadata=stated),
    }


def read_speck(path: Path) -> Chain:
    import nir

    try:
        graph = nir.read(path)
        _FORMAT.check(path, {"format": int(graph.metadata["format"])})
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
