"""How each library that writes NIR runs its neurons, and how its files are recognised.

No library runs exactly the equations that it writes, and none names itself in its files. So each
entry rewrites a file into plain NIR, of which one Euler step is one step of the library.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ...graph.neurons import MAX_SPIKES, Reset
from .draft import reached
from .file import LEAKY, NEURONS, SPIKING, NirFile, Part

USUAL_DT, SHORT_DT = 1e-3, 1e-4  # seconds
# A soft reset divides by the decay, and a current must leak, so these stand in for 0 and 1.
_LEAST_DECAY, _MOST_CURRENT_DECAY = 2.0**-20, 1 - 2.0**-20

Numbers = np.ndarray | float


@dataclass(frozen=True)
class Library:
    """One library's conventions. In `resets`, `max_spikes` and `floors`, its default is first."""

    title: str
    wrote: Callable[[NirFile], bool]
    sign: str  # for the user, what `wrote` looks for
    differs: str  # for the user, how its neurons differ from NIR's equations
    # The step length that its exporter used for the time constants, if the file reveals it.
    step_in: Callable[[NirFile], float | None]
    # Takes a neuron node, the exporter's step and `dt`, and rewrites the node for a step of `dt`.
    neurons: Callable[[Part, float, float], Part]
    resets: tuple[Reset, ...]
    max_spikes: tuple[int, ...] = (1,)
    floors: tuple[float | None, ...] = (None,)
    dt: float = USUAL_DT
    keeps_time: bool = False  # whether its exporter's step is the one that its data was binned by
    fires_at_threshold: bool = False  # NIR's own neurons fire only above the threshold
    rewired: Callable[[NirFile, float], NirFile] | None = None

    def as_it_ran(self, file: NirFile, dt: float) -> NirFile:
        step = self.step_in(file) or dt
        parts = {part.name: self.neurons(part, step, dt) for part in file.of_kind(*NEURONS)}
        file = replace(file, parts=file.parts | parts)
        return self.rewired(file, dt) if self.rewired else file


def writer_of(file: NirFile) -> str:
    return next(name for name, library in LIBRARIES.items() if library.wrote(file))


def _tau(part: Part) -> np.ndarray:
    return part.numbers("tau_mem" if part.kind.startswith("Cuba") else "tau", allow_inf=True)


def _r(part: Part) -> np.ndarray:
    return part.numbers("r", allow_inf=True)


def _common(steps: Iterable[np.ndarray], tolerance: float = 1e-5) -> float | None:
    """The step length that all neurons agree on, or None. NaNs, from no leak, are ignored."""
    values = np.concatenate([[], *(each.ravel() for each in steps)])
    if not (values := values[~np.isnan(values)]).size:
        return None
    step = float(f"{np.median(values):.6g}")  # six digits remove float32's error
    return step if 0 < step < np.inf and np.allclose(values, step, tolerance, 0) else None


def _stepping(
    part: Part, dt: float, decay: Numbers, gain: Numbers = 1.0, current_decay: Numbers = 0.0
) -> Part:
    """Rewrite the node so that a step is `i = current_decay·i + x` and `v = decay·v + gain·i`."""
    leak, current_leak = np.subtract(1, decay), np.subtract(1, current_decay)
    if not part.kind.startswith("Cuba"):
        return part.changed(tau=dt / leak, r=gain / leak)
    times = {"tau_mem": dt / leak, "tau_syn": dt / current_leak}
    return part.changed(**times, r=1 / leak, w_in=gain / current_leak)


def _once_a_step(part: Part, dt: float) -> Part:
    """Rewrite a node with no leak to add `r` times its input in each step of length `dt`."""
    return part.changed(r=part.numbers("r") / dt)


def _clamped(part: Part, step: float, dt: float) -> Part:
    """Rewrite a node whose library writes `tau` = step/(1 − decay) and clamps decays to run."""
    if part.kind not in LEAKY:
        return _once_a_step(part, dt)
    decay = np.clip(1 - step / _tau(part), _LEAST_DECAY, 1)
    current = 1 - step / part.numbers("tau_syn", step, allow_inf=True)
    return _stepping(part, dt, decay, 1.0, np.clip(current, 0, _MOST_CURRENT_DECAY))


def _has_reset_field(file: NirFile) -> bool:
    """`nir` has written `v_reset` since the release after the one that Sinabs pins."""
    return any("v_reset" in part.fields for part in file.of_kind(*SPIKING))


def _r_is_one(parts: list[Part]) -> bool:
    return bool(parts) and all((_r(part) == 1).all() for part in parts)


def _whole_input_step(file: NirFile) -> float | None:
    """The step at which leaky neurons add their whole input: `r` = `tau`/step."""
    leaky = file.of_kind(*LEAKY)
    if leaky and all(np.isinf(each).all() for part in leaky for each in (_r(part), _tau(part))):
        return SHORT_DT  # snnTorch's, with no leak
    return _common(_tau(part) / _r(part) for part in leaky)


def _plain_step(file: NirFile) -> float | None:
    """Only snnTorch's step is recognised, which the models of the NIR paper use."""
    return SHORT_DT if _whole_input_step(file) == SHORT_DT else None


def _snntorch_wrote(file: NirFile) -> bool:
    return _whole_input_step(file) == SHORT_DT and _has_reset_field(file)


def _spikingjelly_step(file: NirFile) -> float | None:
    """A LIF with `decay_input` always has `r` = 1, so it doesn't reveal the step."""
    leaky = (_tau(part) / _r(part) for part in file.of_kind(*LEAKY) if not _r_is_one([part]))
    return _common([*leaky, *(1 / _r(part) for part in file.of_kind("IF"))])


def _spikingjelly_wrote(file: NirFile) -> bool:
    parts = file.of_kind(*NEURONS)
    if not parts or any(part.kind not in SPIKING or np.ptp(_r(part)) for part in parts):
        return False
    # Its tracer names the input after the argument of `forward`, and numpy fills in the constants.
    in_doubles = all(np.asarray(part.fields["r"]).dtype == np.float64 for part in parts)
    if in_doubles and file.input in ("input_1", "x", "x_seq"):
        return True
    if "dt" in file.metadata:
        return False
    if file.of_kind("IF"):
        return (_spikingjelly_step(file) or 1) <= 0.01
    shortest = min(_tau(part).min() for part in parts)
    return _r_is_one(parts) and not file.of_kind("CubaLIF") and 1.01e-4 <= shortest < USUAL_DT


def _spikingjelly_neurons(part: Part, step: float, dt: float) -> Part:
    if part.kind in LEAKY:
        times = {"tau", "tau_mem", "tau_syn"} & set(part.fields)
        return part.changed(**{key: part.numbers(key, allow_inf=True) * dt / step for key in times})
    part = part.changed(r=part.numbers("r") * step / dt)
    if part.kind != "IF":
        return part
    start = part.numbers("v_reset", 0.0)  # SpikingJelly's potential also starts at this value
    return part.changed(v_threshold=part.numbers("v_threshold") - start, v_reset=0.0)


def _rockpool_step(file: NirFile) -> float | None:
    """Rockpool writes `r` = exp(−x)/x with x = step/`tau`. Newton's method solves that for x."""

    def step(part: Part) -> np.ndarray:
        x = np.log1p(1 / (r := _r(part)))
        for _ in range(20):
            x = x - (x - np.exp(-x) / r) / (1 + x)
        return x * _tau(part)

    return _common(map(step, file.of_kind(*LEAKY)))


def _rockpool_wrote(file: NirFile) -> bool:
    """Any one pair of `r` and `tau` gives a step, so it must be round, or several must agree."""
    leaky = file.of_kind(*LEAKY)
    if not (step := _rockpool_step(file)) or any((p.numbers("w_in", 1) != 1).any() for p in leaky):
        return False
    differ = len({value for part in leaky for value in np.unique(_tau(part))}) > 1
    return differ or step == float(f"{step:.2g}") or leaky[0].name.endswith("Torch")


def _rockpool_neurons(part: Part, step: float, dt: float) -> Part:
    """Decays are exponential. A current decays after taking its input, and a potential before."""
    if part.kind not in LEAKY:
        return _once_a_step(part, dt)
    decay = np.exp(-step / _tau(part))
    if part.kind.startswith("Cuba"):
        current_decay = np.exp(-step / part.numbers("tau_syn"))
        return _stepping(part, dt, decay, current_decay, current_decay)
    return _stepping(part, dt, decay, decay if part.kind == "LI" else 1.0)


def _spyx_step(file: NirFile) -> float | None:
    """Spyx writes the decay as `r`, but 1 for an LI. Its exporter's step is 1 by default."""
    leaky = [part for part in file.of_kind(*LEAKY) if not _r_is_one([part])]
    return _common((_tau(part) * (1 - _r(part)) for part in leaky), 1e-3) if leaky else 1.0


def _spyx_wrote(file: NirFile) -> bool:
    leaky, step = file.of_kind(*LEAKY), _spyx_step(file)
    if step is None:
        return False
    layers = {re.sub(r"\..*|_threshold", "", name) for name in file.parts} - {"input", "output"}
    is_named = "layer_0" in layers and all(re.fullmatch(r"layer_\d+", name) for name in layers)
    if is_named and all(np.abs(_tau(part)).min() > 0.5 * step for part in leaky):
        return True
    # Any one pair of `r` and `tau` gives a step, so it must be the default, or several must agree.
    decays = {value for part in leaky for value in np.unique(_r(part))} - {1.0}
    return len(decays) > 1 or (bool(decays) and abs(step - 1) < 1e-3)


def _spyx_neurons(part: Part, step: float, dt: float) -> Part:
    """In Spyx's neurons with a synaptic current, the threshold is subtracted before the leak."""
    return replace(_clamped(part, step, dt), reset="subtract" if part.kind == "CubaLIF" else "soft")


def _spyx_rewired(file: NirFile, dt: float) -> NirFile:
    parts, edges = dict(file.parts), list(file.edges)
    for part in file.of_kind(*SPIKING):
        # A recurrent cell's input goes to its neurons, though the file leads it to their weights.
        loop = set(file.readers[part.name]) & set(file.sources[part.name])
        edges = [(a, part.name if b in loop and a != part.name else b) for a, b in edges]
        # Its neurons fire on the potential of the step before.
        late = f"{part.name}_late"
        while late in parts:
            late += "_"
        parts[late] = Part(late, "Delay", {"delay": dt})
        edges = [(late if a == part.name else a, b) for a, b in edges] + [(part.name, late)]
    for part in file.of_kind("SumPool2d"):
        if ((both_sides := part.numbers("padding")) % 2).any():
            raise part.refusal(
                'pads one side more than the other, as Spyx\'s "SAME" does. Pool with "VALID", or '
                "a map whose sides the stride divides."
            )
        parts[part.name] = part.changed(padding=both_sides // 2)
    for part in file.of_kind("Flatten"):
        before = {file.parts[name].kind for name in reached(part.name, file.sources)}
        if before & {"Conv2d", "SumPool2d"} and part.numbers("input_type").size == 3:
            channels = part.whole("input_type", 3)[0]
            for name in file.readers[part.name]:
                parts[name] = _channels_first(parts[name], channels)
    return replace(file, parts=parts, edges=edges)


def _channels_first(part: Part, channels: int) -> Part:
    """Spyx flattens maps with their channels last, and writes the next weights in that order."""
    if part.kind not in ("Linear", "Affine"):
        raise part.refusal("reads a map that Spyx has flattened. Put a Linear after the Flatten.")
    weight = part.numbers("weight")
    by_channel = weight.reshape(len(weight), -1, channels).transpose(0, 2, 1)
    return part.changed(weight=by_channel.reshape(weight.shape))


def _sinabs_wrote(file: NirFile) -> bool:
    """Sinabs gives an IF node a value for each neuron, whereas Norse gives one for all."""
    parts = file.of_kind(*NEURONS)
    if not _r_is_one(parts) or _has_reset_field(file) or file.of_kind("I", "CubaLIF", "CubaLI"):
        return False
    return all(_r(part).ndim if part.kind == "IF" else _tau(part).min() >= 0.5 for part in parts)


def _sinabs_neurons(part: Part, step: float, dt: float) -> Part:
    """Decays are exponential. By default a LIF scales its input by its leak, and an LI doesn't."""
    if part.kind not in LEAKY:
        return _once_a_step(part, dt)
    if part.kind.startswith("Cuba"):
        raise part.refusal("is none that Sinabs writes. Give --from the library that did.")
    decay = np.exp(-step / _tau(part))
    return _stepping(part, dt, decay, _r(part) * (1 - decay if part.kind == "LIF" else 1))


def _norse_wrote(file: NirFile) -> bool:
    """Norse multiplies time constants by its 1 ms step, which gives implausible ones of 0.1 ms."""
    parts, taus = file.of_kind(*NEURONS), [_tau(part) for part in file.of_kind(*LEAKY)]
    if not _r_is_one(parts):
        return False
    if taus and 0 < min(map(np.min, taus)) < 1.01e-4 and max(map(np.max, taus)) < USUAL_DT:
        stated = np.asarray(file.metadata.get("dt", np.inf))
        return stated.dtype.kind == "f" and bool(np.all(min(map(np.min, taus)) * 1.001 < stated))
    return "dt" not in file.metadata and not any(_r(part).ndim for part in parts)


def _norse_neurons(part: Part, step: float, dt: float) -> Part:
    return part if part.kind in LEAKY else _once_a_step(part, dt)


def _norse_rewired(file: NirFile, dt: float) -> NirFile:
    """Undo Norse's multiplication of time constants by the step, and add a current's `w_in`."""
    leaky, parts = file.of_kind(*LEAKY), dict(file.parts)
    unit = dt if any(_tau(part).min() * 1.001 < dt for part in leaky) else 1.0
    for part in leaky:
        times = {"tau", "tau_mem", "tau_syn"} & set(part.fields)
        mended = {key: part.numbers(key, allow_inf=True) / unit for key in times}
        if "tau_syn" in mended and (part.numbers("w_in", 1.0) == 1).all():
            mended["w_in"] = mended["tau_syn"] / dt
        parts[part.name] = part.changed(**mended)
    return replace(file, parts=parts)


def _plain_rewired(file: NirFile, dt: float) -> NirFile:
    """A file that states no step is from a library whose IF neurons ignore the step's length."""
    parts = {} if "dt" in file.metadata else {p.name: p for p in file.of_kind("IF", "I")}
    return replace(file, parts=file.parts | {k: _once_a_step(p, dt) for k, p in parts.items()})


PLAIN = "nir"

# A file is tested against the libraries in this order, so the most reliable signs come first.
LIBRARIES = {
    "spikingjelly": Library(
        "SpikingJelly",
        _spikingjelly_wrote,
        "its neurons' constants are those of SpikingJelly's exporter",
        "Neurons fire on reaching their threshold.",
        _spikingjelly_step,
        _spikingjelly_neurons,
        resets=("hard", "subtract"),
        dt=SHORT_DT,
        fires_at_threshold=True,
    ),
    "snntorch": Library(
        "snnTorch",
        _snntorch_wrote,
        "r = tau/0.0001",
        "Decays are clamped to between 0 and 1.",
        lambda file: _whole_input_step(file) or SHORT_DT,
        _clamped,
        resets=("soft", "hard", "subtract"),
    ),
    "spyx": Library(
        "Spyx",
        _spyx_wrote,
        "r is each neuron's decay, or its nodes have Spyx's names",
        "Neurons take their whole input, and fire a step later.",
        _spyx_step,
        _spyx_neurons,
        resets=("soft",),
        rewired=_spyx_rewired,
    ),
    "rockpool": Library(
        "Rockpool",
        _rockpool_wrote,
        "r = tau·exp(−dt/tau)/dt",
        "Decays are exponential, and a current takes nearly its whole input.",
        _rockpool_step,
        _rockpool_neurons,
        resets=("subtract",),
        max_spikes=(MAX_SPIKES, 1),
        keeps_time=True,
        fires_at_threshold=True,
    ),
    "sinabs": Library(
        "Sinabs",
        _sinabs_wrote,
        "r = 1, time is counted in steps and there is no v_reset",
        "Decays are exponential.",
        lambda file: 1.0,
        _sinabs_neurons,
        resets=("subtract", "hard"),
        max_spikes=(MAX_SPIKES, 1),
        floors=(None, -1.0),
        fires_at_threshold=True,
    ),
    "norse": Library(
        "Norse",
        _norse_wrote,
        "r = 1, with time constants multiplied by the step or one value for a layer",
        "Such time constants are divided by the step, and a current takes its whole input.",
        lambda file: None,
        _norse_neurons,
        resets=("hard", "subtract"),
        rewired=_norse_rewired,
    ),
    PLAIN: Library(
        "NIR",
        lambda file: True,
        "",
        "",
        _plain_step,
        lambda part, step, dt: part,
        resets=("hard", "soft", "subtract"),
        max_spikes=(1, MAX_SPIKES),
        floors=(None, -1.0),
        rewired=_plain_rewired,
    ),
}
