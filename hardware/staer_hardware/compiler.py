"""Our small C kernels are built on first use, where there is a compiler. None is required."""

import ctypes
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np

from staer_datasets.locations import cache_folder
from staer_datasets.progress import log
from staer_files import new_file

_FLAGS = ("-fno-math-errno", "-fno-trapping-math", "-fPIC")
_CACHE_LINE = 64


def host_compiler() -> list[str]:
    return [*shlex.split(os.environ.get("CC") or "cc"), "-O3", "-march=native"]


def load_library(source: Path, *flags: str, header: Path | None = None) -> ctypes.CDLL | None:
    """`source` built for this processor, or None where that can't be done."""
    command = [*host_compiler(), *_FLAGS, *flags, *([f"-I{header.parent}"] if header else [])]
    try:
        # The macros name the compiler and the instruction set: a cache may be shared by machines.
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


def aligned_bytes(count: int) -> np.ndarray:
    """Unfilled, and starting on a cache line, so that no vector of a kernel lies across two."""
    block = np.empty(count + _CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % _CACHE_LINE :][:count]


def _run(command: list[str]) -> bytes:
    return subprocess.run(command, check=True, capture_output=True).stdout
