"""Tools that are set up on first use: compiled C kernels, and side environments."""

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from filelock import FileLock

from staer_datasets.progress import log
from staer_datasets.storage import cache_folder
from staer_files import new_file

from .runtime import RuntimeFailure

_FLAGS = ("-fno-math-errno", "-fno-trapping-math", "-fPIC")
GET_COMPILER = (
    'Install a C compiler, or run `pip install ".[compiler]"` in the staer-neuro source folder.'
)
_CACHE_LINE = 64  # bytes


def host_compiler() -> list[str]:
    """Return the compiler that CC names, else the system's, else that of the extra `compiler`."""
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if command == ["cc"] and not shutil.which("cc") and find_spec("ziglang"):
        command = [sys.executable, "-m", "ziglang", "cc"]
    return [*command, "-O3", "-march=native"]


def load_library(source: Path, *flags: str, header: Path | None = None) -> ctypes.CDLL | None:
    """Compile `source` for this processor and load it. Return None if that is not possible."""
    command = [*host_compiler(), *_FLAGS, *flags, *([f"-I{header.parent}"] if header else [])]
    try:
        # Machines may share a cache, so its key holds the macros that name compiler and processor.
        macros = _run([*command, "-dM", "-E", "-x", "c", os.devnull])
    except (OSError, subprocess.CalledProcessError) as error:
        log.debug(f"No compiler for {source.name}: {error}")
        return None
    try:
        read = source, header, *sorted(source.parent.glob("*.h"))
        text = b"".join(path.read_bytes() for path in read if path)
        key = hashlib.sha256(macros + text + shlex.join(command).encode())
        library = cache_folder() / "kernels" / f"{source.stem}-{key.hexdigest()[:16]}.so"
        if not library.exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            with new_file(library, shared=True) as partial:
                _run([*command, "-shared", str(source), "-o", str(partial), "-lm"])
        return ctypes.CDLL(str(library))
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", b"").decode(errors="replace").strip() or error
        log.warning(f"{source.name} can't be built, so a slower path takes its place: {cause}")
        return None


def address_of(array: np.ndarray) -> int:
    """Return the array's address. `array.ctypes.data` is noticeably slower at batch size 1."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


def aligned_bytes(count: int) -> np.ndarray:
    """Allocate bytes that start on a cache line, so that no SIMD vector straddles two lines."""
    block = np.empty(count + _CACHE_LINE, np.uint8)
    start = -address_of(block) % _CACHE_LINE
    return block[start : start + count]


def _run(command: list[str]) -> bytes:
    return subprocess.run(command, check=True, capture_output=True).stdout


@dataclass(frozen=True)
class SideEnvironment:
    """Packages that conflict with ours, installed once in the cache without their dependencies.

    With `has_own_python` the folder is a virtual environment. Otherwise it goes on the PYTHONPATH
    of a process that runs our own Python.
    """

    title: str
    folder_name: str
    packages: tuple[str, ...]
    remedy: str  # advice that is shown when the installation fails
    has_own_python: bool = False

    @property
    def folder(self) -> Path:
        return cache_folder() / self.folder_name

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python" if self.has_own_python else Path(sys.executable)

    @property
    def is_ready(self) -> bool:
        # A virtual environment's Python is a link, which breaks if its original is removed.
        return (self.folder / "ready").is_file() and self.python.exists()

    def install(self, base_python: Path | str = sys.executable) -> Path:
        """Install the packages unless they are there already, and return the folder."""
        if self.is_ready:
            return self.folder
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.folder}.lock"):
            if not self.is_ready:  # another process may have installed it meanwhile
                log.info(f"Installing {self.title} in {self.folder}. This is done once.")
                shutil.rmtree(self.folder, ignore_errors=True)  # left by an interrupted attempt
                if self.has_own_python:
                    self._uv("venv", "--no-project", "--python", base_python, self.folder)
                option = "--compile-bytecode" if self.has_own_python else f"--target={self.folder}"
                arguments = "--no-deps", "--python", str(self.python), option, *self.packages
                self._uv("pip", "install", *arguments)
                (self.folder / "ready").touch()
        return self.folder

    def _uv(self, *arguments: Path | str) -> None:
        from uv import find_uv_bin

        done = subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True)
        if done.returncode:
            stderr = " ".join(done.stderr.split())[-400:]
            raise RuntimeFailure(f"{self.title} can't be installed: {stderr} {self.remedy}")
