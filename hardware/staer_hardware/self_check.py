"""A bundle holds a few synthetic samples with their logits, so a device can check itself."""

import math
from collections.abc import Mapping

import numpy as np

from staer_export import Bundle, BundleError, formats
from staer_export.bundle import PROBES
from staer_export.formats import read_tensors

from .runtime import Runtime
from .target import Lowered
from .targets import TORCH, target_named

_PROBE_COUNT = 6
_MAX_PROBE_BYTES = 1 << 20
# A value's mean, in typical values, and the share of the input that has one.
_STRENGTHS = ((2, 0.25), (4, 0.5), (16, 0.5), (64, 0.75), (1024, 0.75))
# Rounding can flip a spike, which moves that probe's logits; a wrong network moves them all.
_TOLERANCE = 1e-3
# From a probe's first output on. Over hundreds of steps, most probes would have a flipped spike.
_COMPARED_STEPS = 32


def probes_for(
    reference: Runtime, sample_shape: tuple[int, ...], typical_value: float, until_firing: bool
) -> dict[str, np.ndarray]:
    """Sparse noise of about the size of real input, and its logits.

    A silent network would pass for any other, so `until_firing` goes on to stronger noise.
    """
    shape = (_PROBE_COUNT, *sample_shape)
    if math.prod(shape) > _MAX_PROBE_BYTES:
        shape = (_PROBE_COUNT, 1, *sample_shape[1:])  # one frame stands for every step
    best: tuple[int, dict[str, np.ndarray]] = -1, {}
    for gain, density in _STRENGTHS if until_firing else _STRENGTHS[:1]:
        rng = np.random.default_rng(0)
        values = rng.poisson(gain * typical_value, shape) * (rng.random(shape) < density)
        samples = values.clip(0, 255).astype(np.uint8)
        logits = reference.run(samples).logits
        answers = len({each.tobytes() for each in logits})  # alike where no input gets through
        if answers > best[0]:
            best = answers, {"samples": samples, "logits": logits}
        if answers > _PROBE_COUNT // 2:
            break
    return best[1]


def stored_probes(bundle: Bundle) -> dict[str, np.ndarray]:
    """As `probes_for` gave them."""
    return {key: value for key, value in _probes(bundle).items() if key in ("samples", "logits")}


def own_logits(graphs: Mapping[str, Lowered], samples: np.ndarray) -> dict[str, np.ndarray]:
    """What a bundle stores for each target that has an arithmetic of its own."""
    return {
        _key(name): logits_of(graph, samples)
        for name, graph in graphs.items()
        if (logits_of := target_named(name).own_logits)
    }


def has_self_check(name: str, bundle: Bundle) -> bool:
    return _key(name) in _probes(bundle)


def passes_self_check(runtime: Runtime, bundle: Bundle) -> bool:
    probes, key = _probes(bundle), _key(runtime.name)
    if key not in probes:
        raise BundleError(
            f"{bundle.path}: has nothing to check {runtime.name} by. "
            f"Export it again with `--to {runtime.name}`."
        )
    logits, trained = runtime.run(probes["samples"]).logits, probes["logits"]
    if not np.isfinite([logits, trained]).all():
        return False
    if key != _key(TORCH):
        # Sums of integers are exact, and an aligned head's floats nearly so.
        return bool(np.allclose(logits, probes[key], rtol=1e-5, atol=1e-4))
    silent = (trained != 0).any(axis=2).argmax(axis=1)
    is_early = np.arange(trained.shape[1]) < silent[:, None] + _COMPARED_STEPS
    errors = (np.abs(logits - trained).max(axis=2) * is_early).max(axis=1)
    return bool(np.median(errors) <= _TOLERANCE * max(1.0, np.abs(trained).max()))


def _probes(bundle: Bundle) -> dict[str, np.ndarray]:
    return read_tensors(bundle.file(PROBES), formats.PROBES)[0]


def _key(name: str) -> str:
    """Of the stored logits that a runtime must give: its own, or else its reference's."""
    if name == TORCH:
        return "logits"
    target = target_named(name)
    return f"{name}_logits" if target.own_logits else _key(target.reference)
