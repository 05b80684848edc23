"""Translates NIR's neurons by one Euler step, and shifts their potential to rest at 0."""

import numpy as np

from ...graph import Lif, Neurons, Readout, Scale
from .draft import Draft, compact, laid_out
from .file import LEAKY, SPIKING, NirFile, Part
from .settings import Settings


def add_neurons(part: Part, source: str, draft: Draft, settings: Settings, file: NirFile) -> None:
    shape = draft.shape_of(source)

    def field(key: str, default: float | None = None, allow_inf: bool = False) -> np.ndarray:
        return laid_out(part, key, shape, part.numbers(key, default, allow_inf))

    def euler(tau_key: str, gain_key: str, default: float | None) -> tuple[np.ndarray, np.ndarray]:
        """The state's decay in one step, and the input's gain."""
        tau, gain = field(tau_key, allow_inf=True), field(gain_key, default, allow_inf=True)
        if tau.min() * (1 + 1e-6) < settings.dt:
            raise part.refusal(_too_short(tau_key, tau.min(), settings.dt))
        if np.any(np.isinf(gain) & np.isfinite(tau)):
            part.numbers(gain_key)  # raises the error for an infinite value
        leak = np.minimum(settings.dt / tau, 1)
        # A neuron with no leak that adds its whole input has an infinite tau and r.
        return 1 - _snapped(leak), np.where(np.isinf(gain), 1, np.nan_to_num(gain) * leak)

    current_decay = rest = np.zeros((1, 1, 1))
    if part.kind not in LEAKY:
        decay, gain = rest + 1, field("r") * settings.dt
    elif part.kind.startswith("Cuba"):
        (decay, gain), rest = euler("tau_mem", "r", None), field("v_leak")
        current_decay, current_gain = euler("tau_syn", "w_in", 1.0)
        gain = _snapped(gain) * _snapped(current_gain)
    else:
        (decay, gain), rest = euler("tau", "r", None), field("v_leak")
    gain, decays = _snapped(gain), (compact(decay, shape), compact(current_decay, shape))

    neuron: Lif | Readout = Readout(*decays)
    if part.kind in SPIKING:
        # Weights that positions share can't hold a gain that differs between them.
        by_position = np.shape(compact(gain, shape))[1:] not in ((), (1, 1))
        unit = gain if (by_position or file.is_ours) and gain.min() > 0 else np.ones((1, 1, 1))
        gain, threshold = gain / unit, (field("v_threshold") - rest) / unit
        reset = part.reset or settings.reset
        reset_to = (field("v_reset", 0.0) - rest) / unit * (reset == "hard")
        lowest = settings.floor if part.floor is None else part.floor
        floor = None if lowest is None else compact(lowest * threshold, shape)
        neuron = Lif(
            decays[0],
            compact(threshold, shape),
            reset,
            decays[1],
            settings.max_spikes,
            floor,
            compact(reset_to + 0.0, shape),
        )
    if (gain != 1).any():
        name = draft.unused_name(f"{part.name}_gain")
        source = draft.add(Scale(name, source, compact(gain, shape)))
    if isinstance(neuron, Readout) and rest.any():
        source = draft.add(Neurons(draft.unused_name(f"{part.name}_from_rest"), source, neuron))
        draft.add(Scale(part.name, source, 1.0, compact(rest, shape)))
    else:
        draft.add(Neurons(part.name, source, neuron))


def add_threshold(part: Part, source: str, draft: Draft) -> None:
    """Add a Threshold node as neurons with a decay of 0."""
    shape = draft.shape_of(source)
    threshold = laid_out(part, "threshold", shape, part.numbers("threshold"))
    if threshold.min() <= 0:
        lift = 1 - threshold.min().item()
        source = draft.add(Scale(draft.unused_name(f"{part.name}_lift"), source, 1.0, lift))
        threshold = threshold + lift
    draft.add(Neurons(part.name, source, Lif(0.0, compact(threshold, shape), "hard")))


def _snapped(values: np.ndarray) -> np.ndarray:
    """Snap values within float32's error of a 12-bit number, such as 1 or a Loihi leak, to it."""
    mantissa, exponent = np.frexp(values)
    short = np.ldexp(np.rint(mantissa * 4096) / 4096, exponent)
    return np.where(np.isclose(values, short, rtol=2.5e-7, atol=0), short, values)


def _too_short(key: str, tau: float, dt: float) -> str:
    if tau <= 0:
        return (
            f"has `{key}` = {tau:.3g}. Make it positive, or give --from snntorch or --from spyx "
            "if it stands for a decay above 1, which those clamp."
        )
    return (
        f"has `{key}` = {tau:.3g} s, which is shorter than the step of {dt:.3g} s. Give the step "
        f"that it was trained with, by --dt: {tau:.3g} at most. Or name the library that wrote "
        "it, by --from."
    )
