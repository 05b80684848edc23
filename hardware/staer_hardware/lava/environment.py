"""Lava's environment: the user's own, or one made in the cache on first use."""

import os
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from staer_datasets.locations import cache_folder
from staer_datasets.progress import log

from ..errors import RuntimeFailure
from ..installing import run_uv
from .settings import LavaSettings

# Installed without their dependencies: lava-dl would bring torch, which netx doesn't need.
PACKAGES = (
    "lava-nc==0.10.0",
    "lava-dl==0.6.0",
    "numpy==1.26.4",
    "scipy==1.15.3",
    "networkx==2.8.7",
    "asteval==0.9.33",
    "h5py==3.16.0",
)
_IS_310 = "import sys; assert sys.version_info[:2] == (3, 10)"
_HAS_LAVA = "import numpy; assert numpy.__version__ < '2'; import lava.proc.atrlif.process"


def cached_environment() -> Path:
    return cache_folder() / "lava-0.10.0"


def ready_python(settings: LavaSettings) -> Path | None:
    """An interpreter with Lava, if there is one already."""
    if (named := _named_python(settings)) and _runs(named, _HAS_LAVA):
        return named
    python = cached_environment() / "bin" / "python"
    # The interpreter is a link, which breaks if the Python that it was made from is removed.
    return python if (cached_environment() / "ready").is_file() and python.exists() else None


def lava_python(settings: LavaSettings) -> Path:
    if os.name != "posix":
        raise RuntimeFailure("Lava's worker needs Linux or macOS. On Windows, use WSL.")
    if python := ready_python(settings):
        return python
    folder = cached_environment()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not ready_python(settings):  # another process may have made it meanwhile
            _create(folder, _named_python(settings) or find_python())
    return folder / "bin" / "python"


def find_python() -> Path | None:
    """A Python 3.10 that works: pyenv's shim for one may exist and fail."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [Path(folder) / "python3.10" for folder in os.get_exec_path()]
    candidates += sorted(pyenv.glob("versions/3.10*/bin/python"), reverse=True)
    return next((path for path in candidates if path.is_file() and _runs(path, _IS_310)), None)


def _create(folder: Path, base: Path | None) -> None:
    log.info(f"Making Lava's environment in {folder}. This is done once.")
    shutil.rmtree(folder, ignore_errors=True)  # what an interrupted attempt left
    python = folder / "bin" / "python"
    for arguments in (
        ["venv", "--no-project", "--python", str(base or "3.10"), str(folder)],
        ["pip", "install", "--no-deps", "--compile-bytecode", "--python", str(python), *PACKAGES],
    ):
        run_uv(
            arguments,
            "Lava's environment can't be made",
            "Check the network, or set STAER_LAVA_PYTHON to a Python 3.10 or to an "
            "environment that has Lava.",
        )
    (folder / "ready").touch()


def _named_python(settings: LavaSettings) -> Path | None:
    if settings.python is None:
        return None
    path = Path(shutil.which(settings.python) or settings.python).expanduser().absolute()
    python = path / "bin" / "python" if path.is_dir() else path
    if not _runs(python, _IS_310):
        raise RuntimeFailure(
            f"STAER_LAVA_PYTHON is {settings.python}, which is not a working Python 3.10. "
            "Name one, or an environment made from one, or unset it."
        )
    return python


def _runs(python: Path, code: str) -> bool:
    try:
        subprocess.run([python, "-I", "-c", code], capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    return True
