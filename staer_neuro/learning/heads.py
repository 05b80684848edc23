"""Classifier heads that are fitted on the replay memory after a task, as one weight matrix."""

from collections.abc import Callable

import numpy as np

from staer_hardware.teach.head import constant_feature, solve_lda

from ..networks.build import latents_of
from ..networks.executor import Network
from ..recipe import ResolvedAugmentation
from .augment import augment
from .memory import Memory

_AUGMENTED_SAMPLES = 800  # the memory is augmented until it gives about this many samples
_SHRINKAGE = 1.0  # the ridge that is added to the scatter matrix, in units of its mean variance


def balanced_head(
    network: Network,
    memory: Memory,
    settings: ResolvedAugmentation,
    rng: np.random.Generator,
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray | None:
    """Fit a linear discriminant with equal priors, since the trained head favours new classes.

    `transform` is applied to each step's latent before the head. The result is None if the memory
    has too few samples of some class.
    """
    if len(memory) <= network.classes or len(scarce_classes(memory, network.classes)):
        return None
    samples = memory["samples"]
    copies = [
        samples,
        *(augment(samples, settings, rng) for _ in range(1, _AUGMENTED_SAMPLES // len(memory))),
    ]
    latents = np.concatenate([transform(latents_of(network, each)).mean(axis=1) for each in copies])
    latents, targets = latents.astype(np.float64), np.tile(memory["targets"], len(copies))

    means = _class_means(latents, targets, network.classes)
    within = latents - means[targets]
    scatter = within.T @ within / len(latents)
    ridge = (np.trace(scatter) / len(scatter) + 1e-8) * np.eye(len(scatter))
    weight, bias = solve_lda(means, scatter + _SHRINKAGE * ridge)
    constant = constant_feature(latents.T @ latents / len(latents) + ridge / 100, latents.mean(0))
    return (weight + np.outer(bias, constant)).astype(np.float32)


def scarce_classes(memory: Memory, classes: int) -> np.ndarray:
    """Return the classes with under two samples in the memory. A class that had one needs one."""
    counts = np.bincount(memory["targets"], minlength=classes)
    is_whole = np.isin(np.arange(classes), np.flatnonzero(memory.offered == 1))
    return np.flatnonzero(counts < 2 - is_whole)


def nearest_mean_head(network: Network, memory: Memory) -> np.ndarray:
    """Classify by the nearest class mean: at unit length, that has the largest inner product."""
    latents = unit(latents_of(network, memory["samples"]).mean(axis=1))
    means = unit(_class_means(latents, memory["targets"], network.classes))
    # The part common to all classes changes no prediction, and would waste the head's 8 bits.
    return (means - means.mean(axis=0) * (len(means) > 1)).astype(np.float32)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _class_means(latents: np.ndarray, targets: np.ndarray, classes: int) -> np.ndarray:
    members = np.eye(classes)[targets].T
    return members @ latents / np.maximum(members.sum(axis=1, keepdims=True), 1)
