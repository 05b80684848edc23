"""Classifier heads that are fitted after a task, as one weight matrix."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from staer_datasets import Split
from staer_hardware.teach.discriminant import constant_feature, solve_lda

from ..networks.build import latents_of
from ..networks.executor import Network
from ..recipe import ResolvedAugmentation
from .augment import augment
from .drift import ClassStatistics, class_means, ridge
from .memory import Fields, Memory

_AUGMENTED_SAMPLES = 800  # few samples are augmented until they give about this many
_MEASURED_OF_CLASS = 1000  # the most samples of a class that its statistics are taken from


def balanced_head(
    network: Network,
    memory: Memory,
    settings: ResolvedAugmentation,
    rng: np.random.Generator,
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray | None:
    """Fit a linear discriminant on the memory, since the trained head favours new classes.

    `transform` is applied to each step's latent before the head. The result is None if the memory
    has too few samples of some class.
    """
    if len(memory) <= network.classes or len(scarce_classes(memory, network.classes)):
        return None
    stored = Split.of(memory["samples"], memory["targets"])
    (latents,), targets = _measured([network], stored, memory["targets"], settings, rng, transform)
    return discriminant(ClassStatistics.of(latents, targets, network.classes))


def discriminant(statistics: ClassStatistics, shrinkage: float = 1.0) -> np.ndarray:
    """Return the weights of a linear discriminant with equal priors, with its bias folded in.

    `shrinkage` times the mean variance is added to each variance. The default is large, for
    statistics that come from few samples or from an estimate of drift.
    """
    means, covariance = statistics.means.astype(float), statistics.covariance.astype(float)
    shares, identity = statistics.counts / statistics.counts.sum(), ridge(covariance)
    weight, bias = solve_lda(means, covariance + shrinkage * identity)
    moments = covariance + (means.T * shares) @ means
    constant = constant_feature(moments + identity / 100, shares @ means)
    return (weight + np.outer(bias, constant)).astype(np.float32)


def statistics_after_task(
    network: Network,
    train: Split,
    targets: np.ndarray,
    settings: ResolvedAugmentation,
    rng: np.random.Generator,
    earlier: tuple[Network, ClassStatistics | None, Fields] | None,
) -> ClassStatistics:
    """Measure a task's classes, and bring the statistics of the earlier ones up to date.

    `earlier` holds the network and the statistics from before the task, and the memory's entries
    from then. Without those statistics, the entries alone stand for the earlier classes.
    """
    order, counts = rng.permutation(len(targets)), np.bincount(targets, minlength=network.classes)
    by_class = (order[targets[order] == each] for each in np.flatnonzero(counts))
    chosen = np.concatenate([positions[:_MEASURED_OF_CLASS] for positions in by_class])
    networks = [earlier[0], network] if earlier else [network]
    latents, repeated = _measured(networks, train.select(chosen), targets[chosen], settings, rng)
    fresh = replace(ClassStatistics.of(latents[-1], repeated, network.classes), counts=counts)
    if not earlier:
        return fresh.compact()
    previous, known, entries = earlier
    stored = Split.of(entries["samples"], entries["targets"])
    replayed, their_targets = _measured(networks, stored, entries["targets"], settings, rng)
    if known is None:
        known = ClassStatistics.of(replayed[0], their_targets, previous.classes)
    before, after = np.concatenate([latents, replayed], axis=1)
    return known.drifted(before, after, their_targets).joined(fresh).compact()


def _measured(
    networks: list[Network],
    samples: Split,
    targets: np.ndarray,
    settings: ResolvedAugmentation,
    rng: np.random.Generator,
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the time-mean latents `[networks, N, latents]`, and their targets.

    Few samples are followed by augmented copies of them. Every network gets the same copies.
    """
    copies = max(1, _AUGMENTED_SAMPLES // max(1, len(samples)))
    parts = [np.zeros((len(networks), 0, networks[0].head.shape[1]))]
    for copy in range(copies):
        for batch in samples.batches(_AUGMENTED_SAMPLES // 2):
            # A head that has seen only clean sounds loses about ten points in loud noise.
            shown = augment(batch, settings, rng) if copy or settings.snr is not None else batch
            parts.append(np.array([transform(latents_of(n, shown)).mean(1) for n in networks]))
    return np.concatenate(parts, axis=1), np.tile(targets, copies)


def scarce_classes(memory: Memory, classes: int) -> np.ndarray:
    """Return the classes with under two samples in the memory. A class that had one needs one."""
    counts = np.bincount(memory["targets"], minlength=classes)
    is_whole = np.isin(np.arange(classes), np.flatnonzero(memory.offered == 1))
    return np.flatnonzero(counts < 2 - is_whole)


def nearest_mean_head(network: Network, memory: Memory) -> np.ndarray:
    """Classify by the nearest class mean: at unit length, that has the largest inner product."""
    latents = unit(latents_of(network, memory["samples"]).mean(axis=1))
    means = unit(class_means(latents, memory["targets"], network.classes))
    # The part common to all classes changes no prediction, and would waste the head's 8 bits.
    return (means - means.mean(axis=0) * (len(means) > 1)).astype(np.float32)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
