"""Selection by first- and second-order influence (InfluenceCL, Sun et al., 2023).

Influence is measured on a proxy: kernel logistic regression over the stored and the new samples,
with the tangent kernel of an infinitely wide ReLU network on the raw samples.
"""

import numpy as np

from ...recipe import InfluenceSettings
from ..memory import Memory
from .proxy import Proxy, tangent_kernel


class InfluenceSelection:
    def __init__(self, settings: InfluenceSettings) -> None:
        self.settings = settings
        # Inner products of the stored samples. Whole numbers are exact in float64, so building
        # this again after a checkpoint gives the same bits.
        self._gram: np.ndarray | None = None
        self._vectors = np.empty((0, 0))

    def __call__(
        self, memory: Memory, samples: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> dict[int, int]:
        if self._gram is None:
            self._vectors = _flat(memory["samples"])
            self._gram = self._vectors @ self._vectors.T
        size, new = len(memory), _flat(samples)
        across = new @ self._vectors.T
        gram = np.block([[self._gram, across.T], [across, new @ new.T]])
        sums = np.concatenate([self._vectors.sum(axis=1), new.sum(axis=1)])
        kernel = tangent_kernel(gram - np.outer(sums, sums) / new.shape[1])

        weights = np.ones(len(gram))
        # Weighted by their share of the stream, new samples barely move the fit, so that a new
        # class only ever looks harmful and never enters the memory. Hence this is not the default.
        if self.settings.new_weight == "share":
            weights[size:] = len(new) / (memory.offered.sum() + len(new))
        every_target = np.concatenate([memory["targets"], targets])
        proxy = Proxy(kernel, every_target, weights, self.settings.ridge)
        dropped = least_useful(proxy, len(new), self.settings)

        freed = sorted(i for i in dropped if i < size)
        kept = [i for i in range(len(new)) if size + i not in dropped]
        rows = np.arange(size)
        rows[freed] = size + np.array(kept, int)
        self._vectors[freed], self._gram = new[kept], gram[np.ix_(rows, rows)]
        return dict(zip(freed, kept, strict=True))


def least_useful(proxy: Proxy, count: int, settings: InfluenceSettings) -> set[int]:
    first_order = proxy.influence()
    kept = np.ones(len(first_order))
    for _ in range(count):
        score = first_order
        if settings.nu:
            score = score + settings.nu * proxy.second_order(kept, settings.mu)[1]
        kept[np.where(kept > 0, score, -np.inf).argmax()] = 0
    return set(np.flatnonzero(kept == 0).tolist())


def _flat(samples: np.ndarray) -> np.ndarray:
    return samples.reshape(len(samples), -1).astype(np.float64)
