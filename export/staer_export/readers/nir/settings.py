"""What NIR's equations leave open. Given beats stated in the metadata, which beats assumed."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple, get_args

import numpy as np

from ...errors import ExportError
from ...graph.neurons import MAX_SPIKES, Reset
from .file import AGAIN, NirFile, Part

LEAKY = ("LIF", "CubaLIF", "LI", "CubaLI")
SPIKING = ("IF", "LIF", "CubaLIF")
_USUAL_DT, _SNNTORCH_DT = 1e-3, 1e-4
_TIMES = ("tau", "tau_mem", "tau_syn")


class Settings(NamedTuple):
    dt: float
    reset: Reset
    max_spikes: int
    floor: float | None


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)  # type: ignore[arg-type]


def _is_positive(value: Any, kind: type = Real) -> bool:
    return _is_number(value, kind) and value > 0


# For each setting: its type, whether a value will do, and what would.
_RULES: dict[str, tuple[type, Callable[[Any], bool], str]] = {
    "dt": (float, _is_positive, "a step's length in seconds, such as 0.001"),
    "reset": (str, lambda value: str(value) in get_args(Reset), "hard, soft or subtract"),
    "max_spikes": (
        int,
        lambda value: _is_positive(value, Integral) and value <= MAX_SPIKES,
        f"a whole number from 1 to {MAX_SPIKES}",
    ),
    "floor": (float, lambda value: _is_number(value) and value <= 0, "0 or less, in thresholds"),
}


def resolve(file: NirFile, *given: Any) -> tuple[Settings, list[str]]:
    """The settings, from those `given` in their order, and a sentence for each that is assumed."""
    known: dict[str, Any] = (
        {"reset": "hard", "max_spikes": 1, "floor": None} if file.is_ours else {}
    )
    for (key, (kind, will_do, wanted)), mine in zip(_RULES.items(), given, strict=True):
        if (value := file.metadata.get(key) if mine is None else mine) is None:
            continue
        if not will_do(value):
            where = "its metadata's " * (mine is None)
            raise ExportError(f"{where}`{key}` can't be {value!s:.40}. Give {wanted}.")
        known[key] = kind(value)

    only_if = not file.of_kind("LIF", "CubaLIF")
    bursts = only_if and known.get("reset", "hard") != "hard"
    guesses = {
        "dt": _guess_dt(file),
        "reset": ("hard", f"A hard reset, as NIR defines it. {_reset_hint(file, only_if)}"),
        "max_spikes": (
            (MAX_SPIKES, "Several spikes a step, as in Sinabs. For one, --set max_spikes=1.")
            if bursts
            else (1, "One spike a step at most. For more, --set max_spikes=N.")
        ),
        "floor": (None, "No lowest potential. For one at minus the threshold, --set floor=-1."),
    }
    settings = Settings(**{key: known.get(key, guess) for key, (guess, _) in guesses.items()})
    matter = list(guesses) if file.of_kind(*SPIKING) else ["dt"]
    assumed = [guesses[key][1] for key in matter if key not in known]
    for part in file.of_kind("Delay"):
        steps = part.numbers("delay") / settings.dt
        if not np.allclose(steps, np.rint(steps), atol=1e-3):
            assumed.append(f"Node {part.name} delays by the nearest whole steps. --dt sets them.")
    return settings, assumed


def _guess_dt(file: NirFile) -> tuple[float, str]:
    if _is_from_snntorch(file):
        return (
            _SNNTORCH_DT,
            "A step of 0.1 ms, since r = tau/dt as snnTorch writes it. --dt sets it.",
        )
    hint = ""
    if leaky := file.of_kind(*LEAKY):
        hint = " The NIR paper's models have --dt 0.0001." * (not _is_from_norse(file))
        if all(_tau(part).min() >= 1 for part in leaky):
            hint = " Sinabs counts time constants in steps: for that, give --dt 1."
    return _USUAL_DT, f"A step of 1 ms, since the file states none. --dt sets it.{hint}"


def in_seconds(file: NirFile, dt: float) -> tuple[NirFile, list[str]]:
    """Norse's exporter multiplies time constants by its step, and leaves out that its cells add
    their whole input to the current. This undoes both, and says so."""
    leaky = file.of_kind(*LEAKY)
    if not _is_from_norse(file) or (least := min(_tau(p).min() for p in leaky)) * 1.001 > dt:
        return file, []
    parts, currents = dict(file.parts), ""
    for part in leaky:
        mended = {key: part.numbers(key) / dt for key in _TIMES if key in part.fields}
        if "tau_syn" in mended and (part.numbers("w_in", 1.0) == 1).all():
            mended["w_in"] = mended["tau_syn"] / dt
            currents = ", and a current takes its whole input, as in Norse's cells"
        parts[part.name] = replace(part, fields=part.fields | mended)
    said = (
        "Time constants are divided by the step, since Norse's exporter multiplies them by it"
        f"{currents}. A --dt of {least:.3g} or less takes the file as it is."
    )
    return replace(file, parts=parts), [said]


def _reset_hint(file: NirFile, only_if: bool) -> str:
    if _is_from_snntorch(file):
        return "snnTorch subtracts unless told otherwise: for that, give --reset soft."
    if only_if:
        return "Sinabs subtracts unless told otherwise: for that, give --reset subtract."
    return "--reset soft or --reset subtract takes the threshold away instead."


def _is_from_snntorch(file: NirFile) -> bool:
    def matches(part: Part) -> bool:
        r, tau = part.numbers("r", endless=True), _tau(part)
        return r.shape == tau.shape and np.allclose(r * _SNNTORCH_DT, tau, rtol=1e-5, atol=0)

    leaky = file.of_kind(*LEAKY)
    return bool(leaky) and all(map(matches, leaky))


def _is_from_norse(file: NirFile) -> bool:
    """No neuron forgets within 0.1 ms: these are times of up to 0.1 s, multiplied by 1 ms."""

    def matches(part: Part) -> bool:
        tau = _tau(part)
        return (part.numbers("r", endless=True) == 1).all() and 0 < tau.min() <= tau.max() < 1.01e-4

    leaky = file.of_kind(*LEAKY)
    return bool(leaky) and "dt" not in file.metadata and all(map(matches, leaky))


def _tau(part: Part) -> np.ndarray:
    return part.numbers("tau_mem" if part.kind.startswith("Cuba") else "tau", endless=True)


def stated_in(file: NirFile) -> dict[str, Any]:
    """What a file of ours says besides the settings. All of them take plain pixels or counts."""
    if not file.is_ours:
        return {}
    rules: dict[str, tuple[Callable[[Any], Any], Callable[[Any], bool]]] = {
        "steps": (int, _is_positive),
        "classes": (json.loads, lambda v: isinstance(v, list) and {*map(type, v)} <= {str}),
        "input": (json.loads, lambda value: isinstance(value, dict)),
        "input_scale": (float, _is_positive),
        "input_rms": (float, _is_positive),
        "input_limit": (int, lambda value: value in range(1, 256)),
        "input_shift": (int, lambda value: value in range(8)),
    }
    stated: dict[str, Any] = {"input_scale": 1.0}
    for key, (parsed, will_do) in rules.items():
        if key in file.metadata:
            try:
                stated[key] = parsed(file.metadata[key])
            except (TypeError, ValueError, OverflowError, RecursionError):
                stated[key] = None
            if not will_do(stated[key]):
                raise ExportError(f"its metadata's `{key}` is damaged. {AGAIN}")
    return stated
