"""`model.net`, loaded by stock lava-dl."""

from pathlib import Path

import numpy as np

from staer_export import Bundle
from staer_export.support import check_nodes, refused_by_netx
from staer_export.writers.netx import NETX_MODEL, PASSES, write_netx

from .lava import LavaRuntime, model_file


class NetxRuntime(LavaRuntime):
    name = "netx"
    model_name = NETX_MODEL
    passes = PASSES
    refusal = refused_by_netx

    def _write_model(self, folder: Path) -> None:
        write_netx(self._lowered, folder)

    def _sums(self, readout: np.ndarray) -> np.ndarray:
        """netx's readout is a running total."""
        return np.diff(readout, axis=0, prepend=np.zeros_like(readout[:1]))


def from_bundle(bundle: Bundle, threads: int | None) -> NetxRuntime:
    check_nodes(bundle.graph, refused_by_netx)  # the cause may lie before rounding
    return NetxRuntime(bundle.integer_graph, model_file(bundle, NETX_MODEL))
