"""The `c` target: the C library, and the microcontrollers that `fit` compares its size with."""

from functools import partial

from staer_datasets import Split
from staer_datasets.preprocessing import SignalInput, parse_preprocessing
from staer_export import Bundle
from staer_export.backends.c import FOLDER, CLibrary, CSettings, refused_by_c
from staer_export.integer import IntegerGraph
from staer_export.passes import round_graph

from ...target import SAME_SPIKES, Destination, Fit, Readiness, Target
from ..integer import INTEGER, runs_like_integer
from .build import GET_ARM_TOOLS, HOST, SETTING, Machine, chosen_machine, has_arm_tools
from .detecting import CDetectingRuntime, CDetectingSignalRuntime
from .fit import PARTS, fit_on_part
from .learning import learner_for
from .runtime import CRuntime, CSignalRuntime, as_released, model_for, model_in, shipped_in


def _readiness() -> Readiness:
    machine = chosen_machine()
    if not runs_like_integer(lambda graph: CRuntime(CLibrary(graph, ["a"]), machine)):
        return Readiness("unavailable", "it gives wrong spikes", "Name another compiler in CC.")
    if machine.name != HOST:
        return Readiness("ready", f"{machine.name}, in QEMU")
    remedy = f"To run it on an emulated Cortex-M, set {SETTING}=cortex-m4."
    return Readiness("ready", HOST, remedy if has_arm_tools() else GET_ARM_TOOLS)


def from_bundle(bundle: Bundle, machine: Machine | None = None) -> CRuntime:
    model, how = as_released(bundle, model_in(bundle)), parse_preprocessing(bundle.manifest.input)
    shipped = shipped_in(bundle, model)
    runtime: CRuntime
    if isinstance(how, SignalInput):
        for_signals = CDetectingSignalRuntime if model.detector else CSignalRuntime
        runtime = for_signals(model, how, machine, shipped)
    else:
        runtime = (CDetectingRuntime if model.detector else CRuntime)(model, machine, shipped, how)
    if isinstance(runtime, CDetectingRuntime):
        runtime.bundle = bundle
    return runtime


def _write(graph: IntegerGraph, to: Destination) -> None:
    model_for(graph, to.description, to.statistics, to.trained).write(to.folder / FOLDER)


def _fit(chip: str, bundle: Bundle, split: Split | None) -> Fit:
    return fit_on_part(model_in(bundle), chip)


C = Target(
    name=CRuntime.name,
    refusal=refused_by_c,
    passes=(round_graph,),
    write=_write,
    settings=CSettings,
    runtime=lambda bundle, threads: from_bundle(bundle),
    learner=learner_for,
    reference=INTEGER.name,
    criterion=SAME_SPIKES,
    readiness=_readiness,
    set_up=lambda: chosen_machine().check_tools(),
    chips={chip: partial(_fit, chip) for chip in PARTS},
)
