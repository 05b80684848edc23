"""Whether a comparison could have failed. Two networks that do nothing are equal too."""

from typing import NamedTuple

import numpy as np

from .runtimes import Output, Runtime

TRAIN_AGAIN = (
    "Look at the samples with `staer inspect DATA --plot FILE.png`; if they are sound, train with "
    "more `epochs` or, in a built-in network, a lower `threshold`. For a NIR file, check `dt`."
)


class Gap(NamedTuple):
    criterion: str  # what would have to hold
    cause: str  # with the remedy


class Evidence:
    """What the reference did with the samples, gathered batch by batch."""

    def __init__(self, reference: Runtime) -> None:
        self._reference = reference
        self._fired: dict[str, bool] = {}  # by layer, in order; an ANN has none
        self._first: tuple[np.ndarray, np.ndarray] | None = None  # a sample, and its logits
        self._count = 0
        self._samples_vary = self._logits_vary = False

    def add(self, samples: np.ndarray, output: Output) -> None:
        self._first = sample, logits = self._first or (samples[0].copy(), output.logits[0].copy())
        self._count += len(samples)
        self._samples_vary |= bool((samples != sample).any())
        self._logits_vary |= _differ(output.logits, logits)
        for layer, spikes in output.spikes.items():
            self._fired[layer] = self._fired.get(layer) or bool(spikes.any())

    def gap(self) -> Gap | None:
        """Why agreeing with the reference on these samples proves nothing, if it doesn't."""
        assert self._first is not None
        sample, logits = self._first
        if self._logits_vary:
            return None
        if not self._samples_vary and (self._count > 1 or not sample.any()):
            what = "the same" if sample.any() else "blank"
            cause = f"Every sample is {what}. Give data whose samples differ."
            return Gap("the samples differ", cause)
        if self._fired and not any(self._fired.values()):
            return Gap("the network fires", f"No layer fires a single spike. {TRAIN_AGAIN}")
        if self._count == 1:
            blank = self._reference.run(np.zeros_like(sample)[None])
            if _differ(blank.logits, logits):
                return None
        silent = [layer for layer, fired in self._fired.items() if not fired]
        where = f": no spike comes from {', '.join(silent)}" if silent else ""
        cause = f"The logits don't depend on the input{where}. {TRAIN_AGAIN}"
        return Gap("the logits depend on the input", cause)


def _differ(logits: np.ndarray, others: np.ndarray) -> bool:
    """By more than a sample's place in its batch can explain."""
    return not np.allclose(logits, others, rtol=1e-5, atol=1e-6)
