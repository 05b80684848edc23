"""The settings that NIR leaves open. Each comes from the user, or else the file, or a guess."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple, get_args

import numpy as np

from ...errors import ExportError
from ...graph.neurons import MAX_SPIKES, Reset
from .file import AGAIN, NEURONS, SPIKING, NirFile, Part
from .libraries import LIBRARIES, PLAIN, SHORT_DT, USUAL_DT, Library, writer_of

_STEP_LENGTHS = (SHORT_DT, USUAL_DT, 1e-2)  # seconds: the candidates when a file states none


class Settings(NamedTuple):
    dt: float
    reset: Reset
    max_spikes: int
    floor: float | None


class Guess(NamedTuple):
    """What the user is told about a setting that neither the user nor the file gave."""

    sentence: str
    others: tuple[Any, ...] = ()  # the other plausible values


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)  # type: ignore[arg-type]


def _is_positive(value: Any, kind: type = Real) -> bool:
    return _is_number(value, kind) and value > 0


# For each setting: its type, a test of a value, and the valid values in words.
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


def library_of(file: NirFile, given: Any) -> tuple[str, dict[str, Guess]]:
    if given is not None:
        if (name := str(given).lower()) not in LIBRARIES:
            raise ExportError(
                f"can't be read as from {given!s:.40}. Give --from one of {', '.join(LIBRARIES)}."
            )
        return name, {}
    if file.is_ours or not file.of_kind(*NEURONS):
        return PLAIN, {}
    if (name := writer_of(file)) == PLAIN:  # the guess about the reset tells the user of this
        return name, {"library": Guess("", tuple(each for each in LIBRARIES if each != PLAIN))}
    library = LIBRARIES[name]
    said = f"{library.title} wrote it, since {library.sign}. {library.differs}"
    return name, {"library": Guess(f"{said} --from names another library.")}


def resolve(file: NirFile, name: str, *given: Any) -> tuple[NirFile, Settings, dict[str, Guess]]:
    """Rewrite the file into plain NIR, and resolve the settings `given` in `_RULES`'s order."""
    known: dict[str, Any] = (
        {"reset": "hard", "max_spikes": 1, "floor": None} if file.is_ours else {}
    )
    if file.is_for_speck:
        file, known["max_spikes"] = _with_cores(file), MAX_SPIKES
    for (key, (kind, is_valid, wanted)), mine in zip(_RULES.items(), given, strict=True):
        if (value := file.metadata.get(key) if mine is None else mine) is None:
            continue
        if not is_valid(value):
            where = "its metadata's " * (mine is None)
            raise ExportError(f"{where}`{key}` can't be {value!s:.40}. Give {wanted}.")
        known[key] = kind(value)

    library = LIBRARIES[name]
    choices = _choices(file, library, known.get("reset", "hard"))
    values = {key: known.get(key, options[0]) for key, options in choices.items()}
    guesses = {
        key: Guess(_in_words(key, options, library), options[1:])
        for key, options in choices.items()
        if key not in known and (key == "dt" or (options[1:] and file.of_kind(*SPIKING)))
    }
    for part in file.of_kind("Delay"):
        steps = part.numbers("delay") / values["dt"]
        if not np.allclose(steps, np.rint(steps), atol=1e-3):
            said = f"Node {part.name} delays by the nearest whole steps. --dt sets them."
            guesses[f"node {part.name}"] = Guess(said)

    file = library.as_it_ran(file, values["dt"])
    parts = file.of_kind(*SPIKING)
    asked = dict(zip(_RULES, given, strict=True))
    for key in ("reset", "floor"):  # a node may have its own value of these
        if asked[key] is not None:
            parts = [replace(part, **{key: None}) for part in parts]  # type: ignore[arg-type]
        elif parts and getattr(parts[0], key) is not None:
            values[key] = getattr(parts[0], key)
    if library.fires_at_threshold and values["max_spikes"] == 1:  # ⌊u/threshold⌋ does so already
        parts = list(map(_firing_at_threshold, parts))
    file = replace(file, parts=file.parts | {part.name: part for part in parts})
    return file, Settings(**values), guesses


def _choices(file: NirFile, library: Library, reset: Reset) -> dict[str, tuple[Any, ...]]:
    """For each setting, the likeliest value first."""
    step = library.step_in(file)
    dt = step if step and step < 0.5 else library.dt  # a longer step means that time is in steps
    others = () if step and library.keeps_time else (each for each in _STEP_LENGTHS if each != dt)
    max_spikes = library.max_spikes
    if library is LIBRARIES[PLAIN] and reset != "hard" and not file.of_kind("LIF", "CubaLIF"):
        max_spikes = max_spikes[::-1]  # IF neurons that subtract are Sinabs's, as a rule
    return {
        "dt": (dt, *others),
        "reset": library.resets,
        "max_spikes": max_spikes,
        "floor": library.floors,
    }


def _in_words(key: str, options: tuple[Any, ...], library: Library) -> str:
    value, is_plain = options[0], library is LIBRARIES[PLAIN]
    if key == "dt":
        return f"A step of {1000 * value:g} ms, since the file states none. --dt sets it."
    if key == "reset":
        others = " or ".join(f"--reset {each}" for each in options[1:])
        if is_plain:
            return (
                "NIR's own equations with a hard reset, since nothing shows who wrote the file. "
                f"--from names the library, and {others} takes the threshold away."
            )
        return f"The `{value}` reset, which is {library.title}'s default. Otherwise, give {others}."
    if key == "floor":
        return "No lowest potential. For one at minus the threshold, --set floor=-1."
    if value == 1:
        return "One spike a step at most. For more, --set max_spikes=N."
    title = "Sinabs" if is_plain else library.title
    return f"Several spikes a step, as in {title}. For one, --set max_spikes=1."


def _firing_at_threshold(part: Part) -> Part:
    """Lower the threshold by one float32 step, so that NIR's `>` acts as the library's `>=`."""
    rest = part.numbers("v_leak", 0.0)
    height = (part.numbers("v_threshold") - rest).astype(np.float32)
    return part.changed(v_threshold=rest + np.nextafter(height, np.float32(0)))


def _with_cores(file: NirFile) -> NirFile:
    """Each core of a `model.speck.nir` states its own reset and lower bound."""
    parts = dict(file.parts)
    for part in file.of_kind("IF"):
        stated = part.fields.get("metadata")
        core = replace(part, fields=stated if isinstance(stated, dict) else {})
        floor = core.numbers("min_v_mem").min() / part.numbers("v_threshold").max()
        reset: Reset = "hard" if core.numbers("return_to_zero").any() else "subtract"
        parts[part.name] = replace(part, reset=reset, floor=float(floor))
    return replace(file, parts=parts)


def stated_in(file: NirFile) -> dict[str, Any]:
    """The metadata besides the settings. This package's files also state classes and input."""
    rules: dict[str, tuple[Callable[[Any], Any], Callable[[Any], bool]]] = {
        "steps": (int, _is_positive),
        "classes": (json.loads, lambda v: isinstance(v, list) and {*map(type, v)} <= {str}),
        "input": (json.loads, lambda value: isinstance(value, dict)),
        "input_scale": (float, _is_positive),
        "input_rms": (float, _is_positive),
        "input_limit": (int, lambda value: value in range(1, 256)),
        "input_shift": (int, lambda value: value in range(8)),
    }
    stated: dict[str, Any] = {"input_scale": 1.0} if file.is_ours else {}
    for key, (parsed, is_valid) in rules.items():
        if key in file.metadata and (file.is_ours or key == "steps"):
            try:
                stated[key] = parsed(file.metadata[key])
            except (TypeError, ValueError, OverflowError, RecursionError):
                stated[key] = None
            if not is_valid(stated[key]):
                raise ExportError(f"its metadata's `{key}` is damaged. {AGAIN}")
    return stated
