"""Which runtimes work on this machine."""

from staer_hardware import Readiness, Target
from staer_hardware.target import installed
from staer_hardware.targets import TARGETS, TORCH


def doctor(setup: bool = False) -> list[dict[str, str]]:
    """Each runtime's `state`: "ready", "on first use" or "unavailable".

    With `setup`, what would be made on first use, such as Lava's environment, is made now.
    """
    findings = [(TORCH, installed("torch", "norse"))]
    findings += [
        (target.name, _examine(target, setup)) for target in TARGETS.usable() if target.runtime
    ]
    findings += [
        (name, Readiness("unavailable", "another package's target is left out", problem))
        for name, problem in TARGETS.problems().items()
    ]
    return [{"runtime": name, **finding._asdict()} for name, finding in findings]


def _examine(target: Target, setup: bool) -> Readiness:
    try:
        finding = target.readiness()
        if setup and finding.state == "on first use":
            target.set_up()
            finding = target.readiness()
    except Exception as error:  # whatever stops one runtime, the others still get their rows
        return Readiness("unavailable", "it can't be run", str(error) or repr(error))
    return finding
