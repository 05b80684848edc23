"""Whether a runtime works on this machine: one row of `staer doctor`."""

from importlib.metadata import PackageNotFoundError, version
from typing import Literal, NamedTuple

INSTALL_ALL = 'In the staer-neuro source folder, run: pip install ".[all]"'


class Readiness(NamedTuple):
    state: Literal["ready", "on first use", "unavailable"]
    detail: str = ""
    remedy: str = ""


def installed(*packages: str, remedy: str = INSTALL_ALL) -> Readiness:
    try:
        return Readiness("ready", ", ".join(f"{name} {version(name)}" for name in packages))
    except PackageNotFoundError as error:
        return Readiness("unavailable", f"{error.name} is not installed", remedy)
