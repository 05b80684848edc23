"""A bundle's self-check: a few synthetic samples (probes), and the logits that they must give."""

import math
from collections.abc import Mapping

import numpy as np

from staer_export import Bundle, BundleError, formats
from staer_export.bundle import PROBES
from staer_export.formats import read_tensors

from .runtime import Runtime, SignalRuntime
from .signals import expected_frames, synthetic_clips
from .target import Lowered
from .targets import TORCH, target_named

_PROBE_COUNT = 6
_MAX_PROBE_BYTES = 1 << 20
# Noise levels to try: the mean, as a multiple of a typical input, and the share of inputs drawn.
_STRENGTHS = ((2, 0.25), (4, 0.5), (16, 0.5), (64, 0.75), (1024, 0.75))
# The largest median error, relative to the largest logit. Float rounding can flip a spike and so
# move one probe's logits, but a wrong network moves those of every probe.
_TOLERANCE = 1e-3
# Compare this many steps from a probe's first output. In long runs most probes flip a spike.
_COMPARED_STEPS = 32


def probes_for(
    reference: Runtime, sample_shape: tuple[int, ...], typical_value: float, until_firing: bool
) -> dict[str, np.ndarray]:
    """Make probes of sparse noise, about as strong as real input, and compute their logits.

    Silent networks all look alike, so with `until_firing` the noise grows until the logits differ.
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
        answers = len({each.tobytes() for each in logits})  # 1 if no input reaches the logits
        if answers > best[0]:
            best = answers, {"samples": samples, "logits": logits}
        if answers > _PROBE_COUNT // 2:
            break
    return best[1]


def stored_probes(bundle: Bundle) -> dict[str, np.ndarray]:
    """Read a bundle's probes, in the form that `probes_for` returns."""
    return {key: value for key, value in _probes(bundle).items() if key in ("samples", "logits")}


def own_logits(graphs: Mapping[str, Lowered], samples: np.ndarray) -> dict[str, np.ndarray]:
    """Compute the probes' logits for each target that has an arithmetic of its own."""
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
    if isinstance(runtime, SignalRuntime):
        clips = synthetic_clips(how := runtime.signal_input)
        if not np.array_equal(runtime.run_signals(clips)[0], expected_frames(how, clips)):
            return False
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
    """Return the key of the logits that a runtime must give: its own, or else its reference's."""
    if name == TORCH:
        return "logits"
    target = target_named(name)
    return f"{name}_logits" if target.own_logits else _key(target.reference)
