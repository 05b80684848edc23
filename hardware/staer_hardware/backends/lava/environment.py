"""Finds Lava's Python environment: the user's own, or one made in the cache on first use."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, PositiveFloat, ValidationError

from staer_export.errors import explain_problem

from ...runtime import RuntimeFailure
from ...toolchain import SideEnvironment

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

LAVA_ENVIRONMENT = SideEnvironment(
    "Lava",
    "lava-0.10.0",
    PACKAGES,
    "Check the network, or set STAER_LAVA_PYTHON to a Python 3.10 or to an environment that has "
    "Lava.",
    has_own_python=True,
)


class LavaSettings(BaseModel):
    """This machine's settings, from the variables `STAER_LAVA_<NAME>`."""

    python: str | None = None  # a Python 3.10, or an environment that already has Lava
    target: Literal["simulator", "loihi1", "loihi2"] = "simulator"
    conv: Literal["stock", "fast"] = "stock"
    timeout: PositiveFloat = 300.0  # seconds without progress

    @classmethod
    def from_environment(cls) -> Self:
        given = {name: os.environ.get(f"STAER_LAVA_{name.upper()}") for name in cls.model_fields}
        try:
            return cls.model_validate({name: value for name, value in given.items() if value})
        except ValidationError as error:
            problem = error.errors()[0]
            variable = f"STAER_LAVA_{str(problem['loc'][0]).upper()}"
            raise RuntimeFailure(explain_problem({**problem, "loc": [variable]})) from None


def ready_python(settings: LavaSettings) -> Path | None:
    """An interpreter with Lava, if there is one already."""
    if (named := _named_python(settings)) and _runs(named, _HAS_LAVA):
        return named
    return LAVA_ENVIRONMENT.python if LAVA_ENVIRONMENT.is_ready else None


def lava_python(settings: LavaSettings) -> Path:
    """Return an interpreter that has Lava, and install one first if there is none."""
    if os.name != "posix":
        raise RuntimeFailure("Lava's worker needs Linux or macOS. On Windows, use WSL.")
    if python := ready_python(settings):
        return python
    LAVA_ENVIRONMENT.install(_named_python(settings) or find_python() or "3.10")
    return LAVA_ENVIRONMENT.python


def find_python() -> Path | None:
    """Find a Python 3.10. Each candidate is run, since a pyenv shim may exist and yet fail."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [Path(folder) / "python3.10" for folder in os.get_exec_path()]
    candidates += sorted(pyenv.glob("versions/3.10*/bin/python"), reverse=True)
    return next((path for path in candidates if path.is_file() and _runs(path, _IS_310)), None)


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
