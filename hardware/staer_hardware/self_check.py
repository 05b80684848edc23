"""A bundle holds a few synthetic samples with their logits, so a device can check itself."""

import numpy as np

from staer_export import Bundle, formats
from staer_export.bundle import PROBES
from staer_export.files import read_tensors

from .runtimes import Runtime

_PROBE_COUNT = 6
# Rounding can flip a spike, which moves that probe's logits; a wrong network moves them all.
_TOLERANCE = 1e-3


def probe_samples(sample_shape: tuple[int, ...], typical_value: float) -> np.ndarray:
    """Sparse noise of about the size of real input."""
    rng = np.random.default_rng(0)
    shape = (_PROBE_COUNT, *sample_shape)
    values = rng.poisson(2 * typical_value, shape) * (rng.random(shape) < 0.25)
    return values.clip(0, 255).astype(np.uint8)


def passes_self_check(runtime: Runtime, bundle: Bundle) -> bool:
    probes, _ = read_tensors(bundle.file(PROBES), formats.PROBES)
    logits = runtime.run(probes["samples"]).logits
    if not np.isfinite([logits, probes["logits"]]).all():
        return False
    if runtime.name not in ("torch", "onnx"):
        # Sums of integers are exact, and an aligned head's floats nearly so.
        return bool(np.allclose(logits, probes["integer_logits"], rtol=1e-5, atol=1e-4))
    errors = np.abs(logits - probes["logits"]).max(axis=(1, 2))
    return bool(np.median(errors) <= _TOLERANCE * max(1.0, np.abs(probes["logits"]).max()))
