"""The targets for SynSense's Speck: `sinabs`, and `speck`, our simulator, which must match it."""

import tempfile
from pathlib import Path

import numpy as np

from staer_datasets.progress import log
from staer_export.backends.speck import SPECK_MODEL, write_speck
from staer_export.backends.speck.cores import Chain, Core
from staer_export.backends.speck.passes import onto_cores, quantize_cores

from ...target import SAME_ACCURACY, SAME_SPIKES, Destination, Readiness, Target, installed
from . import runtime, sinabs
from .fit import fit_on_speck
from .sinabs import SINABS_ENVIRONMENT

_PASSES = (onto_cores, quantize_cores)


def _write(chain: Chain, to: Destination) -> None:
    write_speck(chain, to.folder, to.description)
    if unusual := [core.name for core in chain.cores if not core.is_usual]:
        log.warning(
            f"`sinabs.from_nir` gives every layer a subtracting reset and a floor of -1, which "
            f"{', '.join(unusual)} don't have. Set theirs after loading, as docs/speck.md shows."
        )


def _sinabs_readiness() -> Readiness:
    if (needed := installed("torch", "matplotlib", "uv")).state != "ready":
        return needed
    if not SINABS_ENVIRONMENT.is_ready:
        remedy = "To install it now, run: staer doctor --setup"
        return Readiness("on first use", "it will be installed in the cache", remedy)
    core = Core("core", 1, (1, 1, 1), np.full((1, 1, 1, 1), 3), (1, 1), (0, 0), 2, -2, False)
    with tempfile.TemporaryDirectory() as folder:
        write_speck(Chain((1, 1, 1), 2, (core,), 1.0), Path(folder))
        output = sinabs.SinabsRuntime(Path(folder, SPECK_MODEL)).run(np.ones((1, 1, 1, 1, 1)))
    if output.logits.ravel().tolist() != [1, 2]:
        return Readiness(
            "unavailable", "it gives wrong spikes", f"Delete {SINABS_ENVIRONMENT.folder}."
        )
    return Readiness("ready", f"in {SINABS_ENVIRONMENT.folder}")


def _speck_readiness() -> Readiness:
    if runtime.is_available():
        return Readiness("ready", "stepped, and one event at a time")
    return Readiness("ready", "stepped", runtime.NO_COMPILER)


SINABS = Target(
    name=sinabs.SinabsRuntime.name,
    passes=_PASSES,
    write=_write,
    runtime=sinabs.from_bundle,
    criterion=SAME_ACCURACY,
    own_logits=lambda chain, samples: runtime.SpeckRuntime(chain).run(samples).logits,
    readiness=_sinabs_readiness,
    set_up=SINABS_ENVIRONMENT.install,
)
# `speck` needs no writer: its reference `sinabs` is always exported too, and writes the file.
SPECK = Target(
    name=runtime.SpeckRuntime.name,
    passes=_PASSES,
    runtime=runtime.from_bundle,
    reference=SINABS.name,
    criterion=SAME_SPIKES,
    readiness=_speck_readiness,
    chips={"speck": fit_on_speck},
)
