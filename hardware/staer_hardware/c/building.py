"""A model's files and the probe, compiled. Either form turns samples into the probe's reports."""

import ctypes
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from staer_export.writers.c import CModel

from ..errors import RuntimeFailure
from .machines import Machine

_TIMEOUT_A_SAMPLE = 600  # seconds


class Loaded:
    """In this process."""

    def __init__(self, model: CModel, machine: Machine) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="staer-c-", ignore_cleanup_errors=True)
        library = ctypes.CDLL(str(_built(model, machine, Path(self._folder.name), "probe.c")))
        pointer, word = ctypes.c_void_p, ctypes.c_int32
        library.probe_bytes.restype = ctypes.c_int64
        library.probe_start.argtypes = (pointer,)
        library.probe_sample.argtypes = pointer, pointer, word, pointer, word
        self._library, self._lock = library, threading.Lock()
        self._probe = np.zeros(-(-library.probe_bytes() // 8), np.int64)
        self._address = self._probe.ctypes.data
        _check(library.probe_start(self._address))

    def reports(self, samples: np.ndarray, size: int, spikes: bool) -> np.ndarray:
        reports = np.zeros((len(samples), size), np.uint8)
        at, frames = reports.ctypes.data, samples.shape[1]
        with self._lock:
            for n in range(len(samples)):
                sample, report = samples[n].tobytes(), at + n * size
                _check(self._library.probe_sample(self._address, sample, frames, report, spikes))
        return reports


class Program:
    """In a process of its own, which may be an emulator."""

    def __init__(self, model: CModel, machine: Machine) -> None:
        assert machine.runner is not None
        self._folder = tempfile.TemporaryDirectory(prefix="staer-c-")
        program = _built(model, machine, Path(self._folder.name), "program.c")
        self._command, self._name = [*machine.runner, str(program)], machine.name

    def reports(
        self, samples: np.ndarray, size: int, spikes: bool, counted: bool = False
    ) -> np.ndarray:
        job = np.array([samples.shape[1], spikes, counted, size], "<i4")
        with tempfile.TemporaryDirectory(prefix="staer-c-") as folder:
            Path(folder, "samples").write_bytes(job.tobytes() + samples.tobytes())
            what = f"The C library stopped on {self._name}"
            _call(self._command, folder, what, _TIMEOUT_A_SAMPLE * len(samples))
            written = Path(folder, "reports").read_bytes()
        return np.frombuffer(written, np.uint8).reshape(len(samples), size)


def _built(model: CModel, machine: Machine, folder: Path, main: str) -> Path:
    machine.check_tools()
    model.write(folder / "c")
    for name in ("probe.c", "program.c"):
        text = Path(__file__).with_name(name).read_text(encoding="utf-8")
        (folder / name).write_text(model.prefixed(text), encoding="utf-8")
    command = [*machine.compiler, "-std=c99", main, model.prefixed("c/staer_weights.c")]
    _call([*command, "-o", "built"], folder, f"The C library can't be built for {machine.name}")
    return folder / "built"


def _call(command: list[str], folder: Path | str, failure: str, timeout: int | None = None) -> None:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise RuntimeFailure(f"{failure}: no answer in {timeout} s. Run it on the host.") from None
    if done.returncode:
        said = done.stderr.strip()[-2000:] or f"exit status {done.returncode}"
        if "region `" in said:
            said = "it passes the emulated board's 4 MB of flash or of RAM. Run it on the host."
        raise RuntimeFailure(f"{failure}: {said}")


def _check(status: int) -> None:
    if status:
        raise RuntimeFailure(
            f"The C library gave status {status}, which its header explains. Export it again."
        )
