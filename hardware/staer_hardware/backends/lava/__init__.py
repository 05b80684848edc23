"""The `lava` and `netx` targets, which run on Intel's Lava, and the Loihi chips."""

from functools import partial

from staer_datasets import Split
from staer_export import Bundle
from staer_export.backends.lava.support import LOIHI_FORMAT, refused_by_lava, refused_by_netx
from staer_export.backends.lava.writer import (
    LAVA_PASSES,
    NETX_PASSES,
    manifest_entries,
    write_lava,
    write_netx,
)

from ...target import SAME_SPIKES, Fit, Readiness, Target, installed
from ..integer import INTEGER, runs_like_integer
from .environment import LavaSettings, find_python, lava_python, ready_python
from .fit import CHIPS, fit_on_loihi
from .runtime import LavaRuntime, NetxRuntime


def _make_environment() -> None:
    lava_python(LavaSettings.from_environment())


def _readiness(runtime: type[LavaRuntime]) -> Readiness:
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
    return fit_on_loihi(bundle.integer_graph, chip, split)


LAVA = Target(
    name="lava",
    refusal=refused_by_lava,
    number_format=LOIHI_FORMAT,
    passes=LAVA_PASSES,
    manifest_entries=manifest_entries,
    write=lambda graph, to: write_lava(graph, to.folder),
    runtime=LavaRuntime.from_bundle,
    reference=INTEGER.name,
    criterion=SAME_SPIKES,
    slow=True,
    readiness=partial(_readiness, LavaRuntime),
    set_up=_make_environment,
    chips={chip: partial(_fit, chip) for chip in CHIPS},
)
NETX = Target(
    name="netx",
    refusal=refused_by_netx,
    number_format=LOIHI_FORMAT,
    passes=NETX_PASSES,
    write=lambda graph, to: write_netx(graph, to.folder),
    runtime=NetxRuntime.from_bundle,
    reference=INTEGER.name,
    criterion=SAME_SPIKES,
    slow=True,
    readiness=partial(_readiness, NetxRuntime),
    set_up=_make_environment,
)
