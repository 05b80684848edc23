"""Heads fitted on the memory after a task. Each is a matrix, like the trained one."""

from collections.abc import Callable

import numpy as np

from staer_hardware.teach.head import constant_feature, solve_lda

from ..networks.build import latents_of
from ..networks.executor import Network
from ..recipe import ResolvedAugmentation
from .augment import augment
from .memory import Memory

_VIEWS = 800  # the memory is augmented until it gives about this many samples
_SHRINKAGE = 1.0


def balanced_head(
    network: Network,
    memory: Memory,
    settings: ResolvedAugmentation,
    rng: np.random.Generator,
    through: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray | None:
    """A linear discriminant with equal priors: the trained head favours the newest classes.

    `through` is what happens to each step's latent on its way to the head. The result is None
    where the memory has too few samples of some class.
    """
    if len(memory) <= network.classes or len(scarce_classes(memory, network.classes)):
        return None
    samples = memory["samples"]
    views = [samples, *(augment(samples, settings, rng) for _ in range(1, _VIEWS // len(memory)))]
    latents = np.concatenate([through(latents_of(network, view)).mean(axis=1) for view in views])
    latents, targets = latents.astype(np.float64), np.tile(memory["targets"], len(views))

    means = _class_means(latents, targets, network.classes)
    within = latents - means[targets]
    scatter = within.T @ within / len(latents)
    ridge = (np.trace(scatter) / len(scatter) + 1e-8) * np.eye(len(scatter))
    weight, bias = solve_lda(means, scatter + _SHRINKAGE * ridge)
    constant = constant_feature(latents.T @ latents / len(latents) + ridge / 100, latents.mean(0))
    return (weight + np.outer(bias, constant)).astype(np.float32)


def scarce_classes(memory: Memory, classes: int) -> np.ndarray:
    """Those with under two samples in the memory. One will do if the class never had more."""
    counts = np.bincount(memory["targets"], minlength=classes)
    is_whole = np.isin(np.arange(classes), np.flatnonzero(memory.offered == 1))
    return np.flatnonzero(counts < 2 - is_whole)


def nearest_mean_head(network: Network, memory: Memory) -> np.ndarray:
    """Among means of unit length, the nearest is the one with the largest inner product."""
    latents = unit(latents_of(network, memory["samples"]).mean(axis=1))
    means = unit(_class_means(latents, memory["targets"], network.classes))
    # What all classes share decides nothing, and would use up the head's 8 bits.
    return (means - means.mean(axis=0) * (len(means) > 1)).astype(np.float32)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _class_means(latents: np.ndarray, targets: np.ndarray, classes: int) -> np.ndarray:
    members = np.eye(classes)[targets].T
    return members @ latents / np.maximum(members.sum(axis=1, keepdims=True), 1)
