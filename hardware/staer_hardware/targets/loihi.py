"""The targets that run on Lava, and the chips that Lava is for."""

from functools import partial

from staer_datasets import Split
from staer_export import Bundle
from staer_export.support import refused_by_lava, refused_by_netx
from staer_export.writers.lava import PASSES as LAVA_PASSES
from staer_export.writers.lava import write_lava
from staer_export.writers.netx import PASSES as NETX_PASSES
from staer_export.writers.netx import write_netx

from ..chips import CHIPS
from ..fit import Fit, fit_on_chip
from ..lava.environment import find_python, lava_python, ready_python
from ..lava.settings import LavaSettings
from ..runtimes import lava, netx
from .criteria import SAME_SPIKES
from .integer import INTEGER, runs_like_integer
from .readiness import Readiness, installed
from .record import Target


def _make_environment() -> None:
    lava_python(LavaSettings.from_environment())


def _readiness(runtime: type[lava.LavaRuntime]) -> Readiness:
    settings = LavaSettings.from_environment()
    if not (python := ready_python(settings)):
        if (uv := installed("uv")).state != "ready":
            return uv
        base = settings.python or find_python() or "a Python 3.10 that uv fetches"
        detail = f"its environment will be made from {base}"
        return Readiness("on first use", detail, "To make it now, run: staer doctor --setup")
    if not runs_like_integer(runtime):
        remedy = "Use lava-nc 0.10.0 with lava-dl 0.6.0."
        return Readiness("unavailable", "it gives wrong spikes", remedy)
    return Readiness("ready", f"{settings.target}, in {python.parent.parent}")


def _fit(chip: str, bundle: Bundle, split: Split | None) -> Fit:
    return fit_on_chip(bundle.integer_graph, chip, split)


LAVA = Target(
    name="lava",
    refusal=refused_by_lava,
    passes=LAVA_PASSES,
    write=lambda graph, to: write_lava(graph, to.folder),
    runtime=lava.from_bundle,
    reference=INTEGER.name,
    criterion=SAME_SPIKES,
    slow=True,
    readiness=partial(_readiness, lava.LavaRuntime),
    set_up=_make_environment,
    chips={chip: partial(_fit, chip) for chip in CHIPS},
)
NETX = Target(
    name="netx",
    refusal=refused_by_netx,
    passes=NETX_PASSES,
    write=lambda graph, to: write_netx(graph, to.folder),
    runtime=netx.from_bundle,
    reference=INTEGER.name,
    criterion=SAME_SPIKES,
    slow=True,
    readiness=partial(_readiness, netx.NetxRuntime),
    set_up=_make_environment,
)
