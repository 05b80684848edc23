"""Compiling the C library and running it, on this machine or on an emulated microcontroller."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from staer_export.backends.c import CLibrary

from ...runtime import RuntimeFailure
from ...toolchain import GET_COMPILER, host_compiler
from .replay import Replay

SETTING = "STAER_C_TARGET"  # the environment variable that chooses the machine
HOST = "host"
_TIMEOUT_PER_SAMPLE = 600  # seconds
_TIMEOUT_PER_STREAM = 24 * 3600
_HERE = Path(__file__).parent
_Report = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
_ARM = "arm-none-eabi-gcc", "-mthumb", "--specs=rdimon.specs", "-T", str(_HERE / "board.ld")
_RISC_V = (
    *("riscv64-unknown-elf-gcc", "-march=rv32imac", "-mabi=ilp32"),
    *("--specs=picolibc.specs", "--oslib=semihost", "--crt0=hosted"),
    "-Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=0x400000",
    "-Wl,--defsym=__ram=0x80400000,--defsym=__ram_size=0x400000,--defsym=__stack_size=0x10000",
)
# The micro:bit is given the memory of the other boards.
_MICROBIT = "microbit -global nrf51-soc.flash-size=4194304 -global nrf51-soc.sram-size=4194304"
# By name, the compiler and the emulator.
EMULATED = {
    "cortex-m0": ((*_ARM, "-mcpu=cortex-m0"), f"qemu-system-arm -machine {_MICROBIT}"),
    "cortex-m4": ((*_ARM, "-mcpu=cortex-m4"), "qemu-system-arm -machine mps2-an386"),
    "cortex-m7": ((*_ARM, "-mcpu=cortex-m7"), "qemu-system-arm -machine mps2-an500"),
    "rv32imac": (_RISC_V, "qemu-system-riscv32 -machine virt -bios none"),
}
GET_ARM_TOOLS = (
    "To run it on an emulated Cortex-M, install the Arm compiler and QEMU (on Debian: apt install "
    f"gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm), and set {SETTING}=cortex-m4."
)
_GET_RISC_V_TOOLS = (
    "Install the RISC-V compiler, picolibc and QEMU (on Debian: apt install "
    "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc)."
)


@dataclass(frozen=True)
class Machine:
    name: str
    compiler: tuple[str, ...]  # with its flags
    # The command that runs a program, given its path. If None, the library runs in this process.
    runner: tuple[str, ...] | None = None
    remedy: str = GET_COMPILER  # if a tool is missing

    def load(self, model: CLibrary, files: Mapping[str, bytes]) -> "LoadedLibrary | Program":
        return (LoadedLibrary if self.runner is None else Program)(model, files, self)

    def check_tools(self) -> None:
        for command in (self.compiler, self.runner):
            if command and not shutil.which(command[0]):
                raise RuntimeFailure(
                    f"The `c` runtime on {self.name} needs {shlex.quote(command[0])}, which is not "
                    f"on PATH. {self.remedy}"
                )


def machine_named(name: str) -> Machine:
    if name == HOST:
        return Machine(name, (*host_compiler(), "-fPIC", "-shared"))
    if name not in EMULATED:
        choices = ", ".join([HOST, *EMULATED])
        raise RuntimeFailure(f"{SETTING} can't be {name!r}. Choose from {choices}.")
    compiler, emulator = EMULATED[name]
    bare = "-icount shift=0 -semihosting -display none -monitor none -serial none -kernel"
    remedy = GET_ARM_TOOLS if name.startswith("cortex") else _GET_RISC_V_TOOLS
    return Machine(name, (*compiler, "-O2"), (*emulator.split(), *bare.split()), remedy)


def chosen_machine() -> Machine:
    return machine_named(os.environ.get(SETTING) or HOST)


def has_arm_tools() -> bool:
    return all(map(shutil.which, (_ARM[0], "qemu-system-arm")))


class LoadedLibrary:
    """Runs the library in this process, through `probe.c`, which also defines the reports."""

    def __init__(self, model: CLibrary, files: Mapping[str, bytes], machine: Machine) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="staer-c-", ignore_cleanup_errors=True)
        library = ctypes.CDLL(str(_compile(model, files, machine, self._folder.name, "probe.c")))
        pointer, word, time = ctypes.c_void_p, ctypes.c_int32, ctypes.c_uint32
        library.probe_bytes.restype = ctypes.c_int64
        library.probe_start.argtypes = (pointer,)
        library.probe_open.argtypes = library.probe_sample.argtypes = pointer, pointer, word
        if model.camera:
            library.probe_first.argtypes = pointer, time, time
            library.probe_events.argtypes = pointer, pointer, word
            library.probe_last.argtypes = pointer, time
        if model.signal:
            library.probe_clip.argtypes = pointer, pointer
        if model.detector:
            library.probe_listener_bytes.restype = ctypes.c_int64
            library.probe_listen.argtypes = pointer, pointer, _Report
            library.probe_block.argtypes = pointer, pointer
            library.probe_finish.argtypes = (pointer,)
        if model.learning:
            library.probe_student_bytes.restype = ctypes.c_int64
            library.probe_learn.argtypes = pointer, _Report
            library.probe_teach.argtypes = pointer, pointer
            library.probe_state.argtypes = (pointer,)
        self._library, self._lock = library, threading.Lock()
        self._probe = np.zeros(-(-library.probe_bytes() // 8), np.int64)
        self._address = self._probe.ctypes.data
        _check(library.probe_start(self._address))

    def reports(self, samples: np.ndarray, size: int, spikes: bool) -> np.ndarray:
        reports = np.zeros((len(samples), size), np.uint8)
        at, frames = reports.ctypes.data, samples.shape[1]
        with self._lock:
            for n in range(len(samples)):
                self._library.probe_open(self._address, at + n * size, spikes)
                _check(self._library.probe_sample(self._address, samples[n].tobytes(), frames))
        return reports

    def replayed(self, replays: Iterable[Replay], count: int, size: int) -> np.ndarray:
        reports, library = np.zeros((count, size), np.uint8), self._library
        with self._lock:
            for report, (first, last, events, _) in zip(reports, replays, strict=True):
                library.probe_open(self._address, report.ctypes.data, True)
                library.probe_first(self._address, first, last)
                library.probe_events(self._address, events.tobytes(), len(events))
                library.probe_last(self._address, last)
        return reports

    def played(self, clips: list[bytes], size: int, spikes: bool) -> np.ndarray:
        reports = np.zeros((len(clips), size), np.uint8)
        with self._lock:
            for report, clip in zip(reports, clips, strict=True):
                self._library.probe_open(self._address, report.ctypes.data, spikes)
                self._library.probe_clip(self._address, clip)
        return reports

    def listened(self, job: bytes, blocks: Iterable[bytes], counted: bool) -> np.ndarray:
        """The words that `probe_detector.c` reports. Each stream has a net of its own."""
        library, (report, words) = self._library, _collector()
        listener = np.zeros(-(-library.probe_listener_bytes() // 8), np.int64)
        _check(library.probe_listen(listener.ctypes.data, job, report))
        for block in blocks:
            _check(library.probe_block(listener.ctypes.data, block))
        _check(library.probe_finish(listener.ctypes.data))
        return np.frombuffer(words, "<i8")

    def taught(self, examples: Iterable[bytes]) -> np.ndarray:
        """The words that `probe_learner.c` reports."""
        library, (report, words) = self._library, _collector()
        student = np.zeros(-(-library.probe_student_bytes() // 8), np.int64)
        _check(library.probe_learn(student.ctypes.data, report))
        for example in examples:
            _check(library.probe_teach(student.ctypes.data, example))
        library.probe_state(student.ctypes.data)
        return np.frombuffer(words, "<i8")


def _collector() -> tuple[object, bytearray]:
    """A function for C to report words to, and the bytes that it has been given."""
    held = bytearray()
    return _Report(lambda words, count: held.extend(ctypes.string_at(words, 8 * count))), held


class Program:
    """Runs the library through `program.c`, in a process of its own, which may be an emulator."""

    def __init__(self, model: CLibrary, files: Mapping[str, bytes], machine: Machine) -> None:
        assert machine.runner is not None
        self._folder = tempfile.TemporaryDirectory(prefix="staer-c-")
        program = _compile(model, files, machine, self._folder.name, "program.c")
        self._command, self._name = [*machine.runner, str(program)], machine.name

    def reports(
        self, samples: np.ndarray, size: int, spikes: bool, counted: bool = False
    ) -> np.ndarray:
        job = samples.shape[1], spikes, counted
        return self._run(job, [samples.tobytes()], len(samples), size)

    def replayed(self, replays: Iterable[Replay], count: int, size: int) -> np.ndarray:
        parts = (
            np.array([first, last, len(events)], "<u4").tobytes() + events.tobytes()
            for first, last, events, _ in replays
        )
        return self._run((0, True, False), parts, count, size)

    def played(
        self, clips: list[bytes], size: int, spikes: bool, counted: bool = False
    ) -> np.ndarray:
        return self._run((0, spikes, counted), map(_sized, clips), len(clips), size)

    def listened(self, job: bytes, blocks: Iterable[bytes], counted: bool) -> np.ndarray:
        parts = chain([job], map(_sized, blocks))
        written = self._written((-1, False, counted, 0), parts, _TIMEOUT_PER_STREAM)
        return np.frombuffer(written, "<i8")

    def taught(self, examples: Iterable[bytes]) -> np.ndarray:
        written = self._written((-2, False, False, 0), map(_sized, examples), _TIMEOUT_PER_STREAM)
        return np.frombuffer(written, "<i8")

    def _run(
        self, job: tuple[int, bool, bool], parts: Iterable[bytes], count: int, size: int
    ) -> np.ndarray:
        written = self._written((*job, size), parts, _TIMEOUT_PER_SAMPLE * count)
        # If a step never ended, the last report is short. Padded, it shows up as a mismatch.
        return np.frombuffer(written.ljust(count * size, b"\0"), np.uint8).reshape(count, size)

    def _written(self, job: tuple[int, ...], parts: Iterable[bytes], timeout: int) -> bytes:
        with tempfile.TemporaryDirectory(prefix="staer-c-") as folder:
            with Path(folder, "samples").open("wb") as file:
                file.write(np.array(job, "<i4").tobytes())
                file.writelines(parts)
            _call(self._command, folder, f"The C library stopped on {self._name}", timeout)
            return Path(folder, "reports").read_bytes()


def _sized(block: bytes) -> bytes:
    return len(block).to_bytes(4, "little") + block


def _compile(
    model: CLibrary, files: Mapping[str, bytes], machine: Machine, place: str, main: str
) -> Path:
    """Compile the `files` that were checked, not a folder that may have changed afterwards."""
    machine.check_tools()
    folder = Path(place)
    for name, content in files.items():
        (folder / "c" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "c" / name).write_bytes(content)
    for name in ("probe.c", "probe_detector.c", "probe_learner.c", "program.c", "emulated.h"):
        text = (_HERE / name).read_text(encoding="utf-8")
        (folder / name).write_text(model.prefixed(text), encoding="utf-8")
    data = ["c/staer_weights.c", *["c/staer_rule.c"] * bool(model.learning)]
    command = [*machine.compiler, "-std=c99", main, *map(model.prefixed, data)]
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
        message = done.stderr.strip()[-2000:] or f"exit status {done.returncode}"
        if "region `" in message:
            message = "it passes the emulated board's 4 MB of flash or of RAM. Run it on the host."
        raise RuntimeFailure(f"{failure}: {message}")


def _check(status: int) -> None:
    if status:
        raise RuntimeFailure(
            f"The C library gave status {status}, which its header explains. Export it again."
        )
