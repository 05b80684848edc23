"""Choose the memory's samples by first- and second-order influence (Sun et al., 2023).

Influence is measured on a proxy model: kernel logistic regression over the stored and the new
samples, with the neural tangent kernel of an infinitely wide ReLU network on the raw samples.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from staer_datasets.frames import to_steps
from staer_hardware.predict import softmax

from ..recipe import InfluenceSettings, Resolved
from .memory import Memory

_DEPTH = 2  # hidden layers of the dense network
_MAX_NEWTON_STEPS = 30
_STAGE_STRIDES = (1, 2, 2, 2)  # the stride of each of the ResNet's stages
_BIAS_VARIANCE = 0.05**2  # the variance of the bias in the ResNet's dense layer
_SCALE = 0.1  # multiplies the ResNet's kernel

# The covariance of two samples' activations, and their tangent kernel. Each is `[H, W, pairs]`.
Maps = tuple[Tensor, Tensor]


class Proxy:
    """Kernel logistic regression, and the influence of each sample's weight on its fit.

    The fit minimises `(1/n)·Σ wᵢ·CE((KA)ᵢ, yᵢ) + λ·tr(AᵀKA)`. Its gradients and Hessians all start
    with a factor K, which is left out. Conjugate gradients then run in K's inner product, and
    converge in a few steps however badly K is conditioned.
    """

    def __init__(
        self,
        kernel: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        ridge: float,
        tolerance: float = 1e-4,
    ) -> None:
        self.kernel, self.weights, self.ridge, self.tolerance = kernel, weights, ridge, tolerance
        self.one_hot = np.eye(targets.max() + 1)[targets]
        self._shares = weights[:, None] / len(weights)
        self.coefficients = np.zeros_like(self.one_hot)
        self.probabilities = softmax(self.coefficients)
        self._fit()

    def _fit(self) -> None:
        """Run Newton's method, halving any step that doesn't lower the objective."""
        for _ in range(_MAX_NEWTON_STEPS):
            gradient = self._shares * self.errors + 2 * self.ridge * self.coefficients
            step = self.solve(gradient, tolerance=0.03)
            if np.abs(self.kernel @ step).max() < self.tolerance:
                return
            before = self._objective(self.coefficients)
            while self._objective(self.coefficients - step) > before + 1e-14:
                step /= 2
            self.coefficients = self.coefficients - step
            self.probabilities = softmax(self.kernel @ self.coefficients)

    def _objective(self, coefficients: np.ndarray) -> float:
        logits = self.kernel @ coefficients
        losses = np.logaddexp.reduce(logits, axis=1, keepdims=True) - logits
        return np.vdot(self._shares * self.one_hot, losses) + self.ridge * np.vdot(
            coefficients, logits
        )

    @property
    def errors(self) -> np.ndarray:
        return self.probabilities - self.one_hot

    def _curvature(self, change: np.ndarray) -> np.ndarray:
        """Multiply a change of each sample's logits by the Hessian of that sample's loss."""
        weighted = self.probabilities * change
        return weighted - self.probabilities * weighted.sum(axis=1, keepdims=True)

    def solve(self, right: np.ndarray, tolerance: float) -> np.ndarray:
        """Solve `H·s = K·right` for `s` by conjugate gradients, where H is the Hessian."""
        solution, residual, direction = np.zeros_like(right), right, right
        moved = self.kernel @ right
        size = first = np.vdot(residual, moved)
        for _ in range(right.size):
            if size <= tolerance**2 * first or size <= 0:
                break
            product = self._shares * self._curvature(moved) + 2 * self.ridge * direction
            length = size / np.vdot(moved, product)
            solution, residual = solution + length * direction, residual - length * product
            image = self.kernel @ residual
            size, before = np.vdot(residual, image), size
            direction, moved = residual + size / before * direction, image + size / before * moved
        return solution

    @cached_property
    def _response(self) -> np.ndarray:
        """`K·s`, where `H·s` is the gradient of the weighted loss."""
        return self.kernel @ self.solve(self._shares * self.errors, self.tolerance)

    def influence(self) -> np.ndarray:
        """Return how the weighted loss changes as each sample's weight in the fit grows."""
        return -(self.errors * self._response).sum(axis=1) / len(self.weights)

    def second_order(self, kept: np.ndarray, mu: float) -> tuple[float, np.ndarray]:
        """Return the second-order regulariser R and ∂R/∂w at `w = kept`.

        R is a norm, so the sign of `w − w̄` makes no difference.
        """
        terms = (self.errors - mu * self._curvature(self._response)) / len(kept)
        total = self.kernel @ ((kept - self.weights)[:, None] * terms)
        norm = float(np.linalg.norm(total))
        return norm, ((self.kernel @ total) * terms).sum(axis=1) / max(norm, 1e-30)


class InfluenceSelection:
    def __init__(self, recipe: Resolved) -> None:
        self.recipe, self.settings = recipe, recipe.influence
        # A cache of the memory's samples and their pairwise values. Each value depends only on its
        # pair, so rebuilding the cache after a checkpoint is exact.
        self._stored: np.ndarray | None = None
        self._pairs = np.empty((0, 0))

    def __call__(
        self, memory: Memory, samples: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> dict[int, int]:
        size, candidates = len(memory), np.concatenate([memory["samples"], samples])
        pairs = self._pairs_of(candidates, size)
        kernel = pairs if self.settings.kernel == "resnet" else _dense_kernel(pairs, candidates)
        every_target = np.concatenate([memory["targets"], targets])
        weights = self._weights(size, len(samples), memory.offered.sum())
        proxy = Proxy(kernel, every_target, weights, self.settings.ridge)
        dropped = least_useful(proxy, len(samples), self.settings)

        freed = sorted(i for i in dropped if i < size)
        kept = [i for i in range(len(samples)) if size + i not in dropped]
        rows = np.arange(size)
        rows[freed] = size + np.array(kept, int)
        self._stored, self._pairs = candidates[rows], pairs[np.ix_(rows, rows)]
        return dict(zip(freed, kept, strict=True))

    def _pairs_of(self, candidates: np.ndarray, size: int) -> np.ndarray:
        pairs, is_new = np.empty((len(candidates),) * 2), np.ones(len(candidates), bool)
        if self._stored is not None:
            pairs[:size, :size] = self._pairs
            # A method may have edited stored samples since they were cached.
            is_new[:size] = (self._stored != candidates[:size]).reshape(size, -1).any(axis=1)
        if self.settings.kernel == "resnet":
            mean, std = (np.reshape(v, (-1, 1, 1)) for v in (self.recipe.mean, self.recipe.std))
            planes = (to_steps(candidates, 1)[:, 0] - mean.astype("f4")) / std.astype("f4")
            rows = resnet_kernel(planes[is_new], planes)
        else:  # whole numbers are exact in float64
            vectors = candidates.reshape(len(candidates), -1).astype(np.float64)
            rows = vectors[is_new] @ vectors.T
        pairs[is_new], pairs[:, is_new] = rows, rows.T
        return pairs

    def _weights(self, stored: int, new: int, offered: int) -> np.ndarray:
        weights = np.ones(stored + new)
        # Weighted by their share of all offered samples, new samples barely move the fit. A new
        # class then always looks harmful, and gets only its guaranteed part of the memory.
        if self.settings.new_weight == "share":
            weights[stored:] = new / (offered + new)
        elif self.settings.new_weight == "authors":
            weights[max(0, stored - new) : stored] = new / offered
        return weights


def least_useful(proxy: Proxy, count: int, settings: InfluenceSettings) -> set[int]:
    """Choose `count` samples to drop. Each class keeps half an equal share, so none vanishes."""
    first_order, targets = proxy.influence(), proxy.one_hot.argmax(axis=1)
    kept = np.ones(len(first_order))
    share = (len(kept) - count) // len(np.unique(targets))
    guaranteed = max(share // 2, min(share, 2))  # the balanced head needs two
    for _ in range(count):
        score = first_order
        if settings.nu:
            score = score + settings.nu * proxy.second_order(kept, settings.mu)[1]
        may_go = (kept > 0) & (np.bincount(targets, kept)[targets] > guaranteed)
        kept[np.where(may_go, score, -np.inf).argmax()] = 0
    return set(np.flatnonzero(kept == 0).tolist())


def _dense_kernel(gram: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return the dense network's tangent kernel, with each sample's own mean subtracted."""
    sums = samples.reshape(len(samples), -1).sum(axis=1, dtype=np.float64)
    return tangent_kernel(gram - np.outer(sums, sums) / samples[0].size)


def tangent_kernel(gram: np.ndarray) -> np.ndarray:
    """Return the kernel of a ReLU network with two hidden layers, on inputs of unit length."""
    lengths = np.sqrt(np.maximum(np.diag(gram), 1e-12))
    covariance = tangent = (gram / np.outer(lengths, lengths)).clip(-1, 1)
    for _ in range(_DEPTH):
        overlap = 1 - np.arccos(covariance) / np.pi
        covariance = (np.sqrt(1 - covariance**2) / np.pi + overlap * covariance).clip(-1, 1)
        tangent = covariance + overlap * tangent
    return tangent / (_DEPTH + 1)


def resnet_kernel(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the tangent kernel of an infinitely wide ResNet18, as InfluenceCL's authors use it.

    The samples are standardised, `[N, C, H, W]`. Each entry depends, bit for bit, only on its own
    pair. The network has ReLU before each convolution, no batch norm, and a dense layer on the
    whole last map. Nothing is pooled, so a pair needs only one covariance for each position.
    """
    left, right = (torch.from_numpy(x).permute(1, 2, 3, 0).contiguous() for x in (some, others))
    own, theirs = _deviations(left), _deviations(right)
    rows = []
    for i in range(len(some)):
        scales = [mine[..., i, None] * other for mine, other in zip(own, theirs, strict=True)]
        rows.append(_propagate(left[..., i, None], right, partial(_relu, scales)))
    return _SCALE * torch.stack(rows).numpy()


def _deviations(samples: Tensor) -> list[Tensor]:
    """Return the standard deviation of each sample's activations before each ReLU."""
    deviations = []

    def relu(maps: Maps) -> Maps:
        deviations.append(maps[0].sqrt().clamp(min=1e-10))
        return maps[0] / 2, maps[1] / 2

    _propagate(samples, samples, relu)
    return deviations


def _propagate(left: Tensor, right: Tensor, relu: Callable[[Maps], Maps]) -> Tensor:
    products = sum(map(torch.mul, left[1:], right[1:]), left[0] * right[0]) / len(left)
    x = (_window_mean(products, 1),) * 2
    for stage_stride in _STAGE_STRIDES:
        for stride, is_first in ((stage_stride, True), (1, False)):
            branch = _conv(relu(_conv(relu(x), stride)), 1)
            shortcut = _conv(x, stride) if is_first else x
            x = branch[0] + shortcut[0], branch[1] + shortcut[1]
    return (x[0] + x[1]).double().mean(dim=(0, 1)) + _BIAS_VARIANCE


def _relu(scales: list[Tensor], maps: Maps) -> Maps:
    (covariance, tangent), scale = maps, scales.pop(0)
    cosine = (covariance / scale).clamp_(-1, 1)
    both_on = cosine.acos().mul_(-0.5 / math.pi).add_(0.5)
    sine = cosine.square_().neg_().add_(1).sqrt_()
    return sine.mul_(scale).mul_(0.5 / math.pi).add_(both_on * covariance), both_on * tangent


def _conv(maps: Maps, stride: int) -> Maps:
    covariance = _window_mean(maps[0], stride)
    return covariance, covariance + _window_mean(maps[1], stride)


def _window_mean(x: Tensor, stride: int) -> Tensor:
    """Average over 3×3 windows, with "same" padding whose larger half comes last."""
    top, left = (int(stride == 1 or side % 2) for side in x.shape[:2])
    x = functional.pad(x, (0, 0, left, 1, top, 1))
    x = (x[:-2:stride] + x[1:-1:stride]).add_(x[2::stride])
    return (x[:, :-2:stride] + x[:, 1:-1:stride]).add_(x[:, 2::stride]).mul_(1 / 9)
