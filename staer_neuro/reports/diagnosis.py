"""Which runtimes work on this machine. Lava and netx are tried for real, on a tiny network."""

from importlib.metadata import PackageNotFoundError, version

import numpy as np

from staer_export.graph import INPUT, Conv, IntegerLif, Layer
from staer_export.integer import IntegerGraph, IntegerHead
from staer_hardware import RuntimeFailure
from staer_hardware.kernels import native
from staer_hardware.lava.environment import find_python, lava_python, ready_python
from staer_hardware.lava.settings import LavaSettings
from staer_hardware.runtimes.integer import IntegerRuntime
from staer_hardware.runtimes.lava import LavaRuntime
from staer_hardware.runtimes.netx import NetxRuntime

_INSTALL_ALL = 'In the staer-neuro source folder, run: pip install ".[all]"'

Finding = tuple[str, str, str]  # state, detail, remedy


def doctor(setup: bool = False) -> list[dict[str, str]]:
    """Each runtime's `state`: "ready", "on first use" or "unavailable".

    With `setup`, Lava's environment is made if it is missing.
    """
    findings = {
        "torch": _installed("torch", "norse", remedy=_INSTALL_ALL),
        "onnx": _installed("onnxruntime", remedy="Run: pip install onnxruntime"),
        "integer": ("ready", "compiled kernel", "")
        if native.is_available()
        else ("ready", "numpy", "A C compiler on PATH would make it several times as fast."),
        "lava": _lava(LavaRuntime, setup),
        "netx": _lava(NetxRuntime, setup),
    }
    return [
        dict(zip(("runtime", "state", "detail", "remedy"), (name, *finding), strict=True))
        for name, finding in findings.items()
    ]


def _installed(*packages: str, remedy: str) -> Finding:
    try:
        return "ready", ", ".join(f"{name} {version(name)}" for name in packages), ""
    except PackageNotFoundError as error:
        return "unavailable", f"{error.name} is not installed", remedy


def _lava(runtime: type[LavaRuntime], setup: bool) -> Finding:
    try:
        settings = LavaSettings.from_environment()
        if not ready_python(settings):
            if (uv := _installed("uv", remedy=_INSTALL_ALL))[0] != "ready":
                return uv
            if not setup:
                base = settings.python or find_python() or "a Python 3.10 that uv fetches"
                detail = f"its environment will be made from {base}"
                return "on first use", detail, "To make it now, run: staer doctor --setup"
        weight = np.array([2, -2], np.int16).reshape(2, 1, 1, 1)
        layer = Layer("stem", Conv(INPUT, weight), None, np.zeros(2), IntegerLif(2048, 5, "hard"))
        graph = IntegerGraph((1, 2, 2), 2, (layer,), IntegerHead(weight.reshape(1, 2), 1.0))
        samples = np.arange(4).reshape(1, 1, 1, 2, 2)
        logits, expected = (kind(graph).run(samples).logits for kind in (runtime, IntegerRuntime))
    except RuntimeFailure as error:
        return "unavailable", "it can't be run", str(error)
    if not np.array_equal(logits, expected):
        return "unavailable", "it gives wrong spikes", "Use lava-nc 0.10.0 with lava-dl 0.6.0."
    return "ready", f"{settings.target}, in {lava_python(settings).parent.parent}", ""
