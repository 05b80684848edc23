"""The registry of targets: ours, and those that other packages declare as entry points.

Another package's code is loaded only when its target is named or all are listed. This imports
numpy, so the command line asks for the names only when it prints a command's help.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points

from staer_export import Bundle, ExportError

from ..errors import RuntimeFailure
from ..runtimes import Runtime
from .c import C
from .integer import INTEGER
from .loihi import LAVA, NETX
from .nir import NIR
from .onnx import ONNX
from .record import TORCH, FitOnChip, Target
from .speck import SINABS, SPECK

__all__ = ["TORCH", "Target", "target_named", "targets"]

GROUP = "staer_neuro.targets"
BUILT_IN = {target.name: target for target in (ONNX, INTEGER, NIR, LAVA, NETX, C, SPECK, SINABS)}
# Asked for or not, wherever they take the network.
IN_EVERY_BUNDLE = (ONNX, INTEGER)


def targets() -> Iterator[Target]:
    """Every target that can be used, ours first."""
    yield from BUILT_IN.values()
    for entries in _declared().values():
        with suppress(ExportError):
            yield _load(entries)


def unusable_targets() -> dict[str, str]:
    """Those that `targets` leaves out, each with the cause and the remedy."""
    problems = {}
    for name, entries in _declared().items():
        try:
            _load(entries)
        except ExportError as error:
            problems[name] = str(error)
    return problems


def target_named(name: str) -> Target:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if entries := _declared().get(name):
        return _load(entries)
    names = ", ".join(target.name for target in targets())
    raise ExportError(f"No such target: {name}. Choose from {names}.")


def runtime_names() -> list[str]:
    return [target.name for target in targets() if target.runtime]


def runnable_target(name: str) -> Target:
    if name not in BUILT_IN and name not in _declared():
        raise RuntimeFailure(f"No such runtime: {name}. Choose from {', '.join(runtime_names())}.")
    if not (target := target_named(name)).runtime:
        raise RuntimeFailure(
            f"{name} is a format with no runtime. Write it with `--to {name}`, and run one of "
            f"{', '.join(runtime_names())}."
        )
    return target


def is_slow(name: str) -> bool:
    return name != TORCH and target_named(name).slow


def open_runtime(name: str, bundle: Bundle, threads: int | None = None) -> Runtime:
    start = runnable_target(name).runtime
    assert start is not None
    runtime = start(bundle, threads)
    runtime.name = name  # it is judged as this target, even if its class is another's
    return runtime


def chip_names() -> list[str]:
    return [chip for target in targets() for chip in target.chips]


def fit_for(chip: str) -> FitOnChip:
    for target in targets():
        if chip in target.chips:
            return target.chips[chip]
    raise RuntimeFailure(f"No such chip: {chip}. Choose from {', '.join(chip_names())}.")


def _declared() -> dict[str, list[EntryPoint]]:
    by_name = defaultdict(list)
    for entry in entry_points(group=GROUP):
        by_name[entry.name].append(entry)
    return dict(sorted(by_name.items()))


def _load(entries: list[EntryPoint]) -> Target:
    """`entries` share one name."""
    name = entries[0].name

    def unusable(cause: str) -> ExportError:
        owners = " and ".join(sorted(e.dist.name if e.dist else e.value for e in entries))
        return ExportError(
            f"The target `{name}` of {owners} can't be used: {cause}. Mend or uninstall it."
        )

    if name in (*BUILT_IN, TORCH, "none"):
        raise unusable("staer-neuro has that name already")
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise unusable("a name is a small letter, and then small letters, digits, - and _")
    if len(entries) > 1:
        raise unusable("its name is declared more than once")
    try:
        target = entries[0].load()
    except (Exception, SystemExit) as error:  # another package's import can raise anything
        raise unusable(f"loading {entries[0].value} raised {error!r}") from error
    if not isinstance(target, Target) or target.name != name:
        raise unusable(f"{entries[0].value} is not a Target named `{name}`")
    return target
