"""The 8-bit network, which defines the arithmetic of the targets that are held to it."""

from staer_export.bundle import INTEGER_GRAPH
from staer_export.passes import round_graph
from staer_export.storage import save_graph
from staer_export.support import refused_by_integer

from ..kernels import native
from ..runtimes.integer import IntegerRuntime, from_bundle
from .criteria import SAME_ACCURACY
from .readiness import Readiness
from .record import Target


def _readiness() -> Readiness:
    if native.is_available():
        return Readiness("ready", "compiled kernel")
    return Readiness("ready", "numpy", "A C compiler on PATH would make it several times as fast.")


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
