"""The `integer` target: the 8-bit network, which `c`, `lava` and `netx` must match exactly."""

from collections.abc import Callable

import numpy as np

from staer_export.bundle import INTEGER_GRAPH
from staer_export.graph import INPUT, Conv, IntegerLif, Layer
from staer_export.integer import IntegerGraph, IntegerHead
from staer_export.passes import round_graph
from staer_export.storage import save_graph
from staer_export.support import refused_by_integer

from ...runtime import Runtime
from ...target import SAME_ACCURACY, Readiness, Target
from ...toolchain import GET_COMPILER
from . import c_kernels
from .runtime import IntegerRuntime, from_bundle


def runs_like_integer(start: Callable[[IntegerGraph], Runtime]) -> bool:
    """Test for `doctor` that a runtime gives the `integer` runtime's logits on a tiny network."""
    weight = np.array([2, -2], np.int16).reshape(2, 1, 1, 1)
    layer = Layer("stem", (Conv("conv", INPUT, weight),), np.zeros(2), IntegerLif(2048, 5, "hard"))
    graph = IntegerGraph((1, 2, 2), 2, (layer,), IntegerHead(weight.reshape(1, 2), 1.0))
    samples = np.arange(4).reshape(1, 1, 1, 2, 2)
    logits, expected = (kind(graph).run(samples).logits for kind in (start, IntegerRuntime))
    return np.array_equal(logits, expected)


def _readiness() -> Readiness:
    if c_kernels.is_available():
        return Readiness("ready", "compiled kernel")
    return Readiness("ready", "numpy", f"Its C kernel is many times as fast. {GET_COMPILER}")


INTEGER = Target(
    name="integer",
    refusal=refused_by_integer,
    passes=(round_graph,),
    write=lambda graph, to: save_graph(graph, to.folder / INTEGER_GRAPH),
    runtime=from_bundle,
    criterion=SAME_ACCURACY,
    own_logits=lambda graph, samples: IntegerRuntime(graph, compiled=False).run(samples).logits,
    readiness=_readiness,
)
