"""Kernel logistic regression, and how much each sample's weight matters to it.

It minimises `(1/n)·Σ wᵢ·CE((KA)ᵢ, yᵢ) + λ·tr(AᵀKA)`. Every gradient and Hessian of that starts
with a factor K, which is left off here: conjugate gradients then run in K's inner product, and
converge in a few steps however badly K is conditioned.
"""

from functools import cached_property

import numpy as np

from staer_hardware.predict import softmax

_DEPTH = 2
_MAX_NEWTON_STEPS = 30


def tangent_kernel(gram: np.ndarray) -> np.ndarray:
    """Of a ReLU network with two hidden layers, on inputs scaled to unit length."""
    lengths = np.sqrt(np.maximum(np.diag(gram), 1e-12))
    covariance = tangent = (gram / np.outer(lengths, lengths)).clip(-1, 1)
    for _ in range(_DEPTH):
        overlap = 1 - np.arccos(covariance) / np.pi
        covariance = (np.sqrt(1 - covariance**2) / np.pi + overlap * covariance).clip(-1, 1)
        tangent = covariance + overlap * tangent
    return tangent / (_DEPTH + 1)


class Proxy:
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
        """Newton's method, halving any step that doesn't lower the objective."""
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
        """Each sample's Hessian in its own logits, times a change of them."""
        weighted = self.probabilities * change
        return weighted - self.probabilities * weighted.sum(axis=1, keepdims=True)

    def solve(self, right: np.ndarray, tolerance: float) -> np.ndarray:
        """The `s` with `H·s = K·right`, by conjugate gradients."""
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
        """How the weighted loss changes as each sample's weight in the fit grows."""
        return -(self.errors * self._response).sum(axis=1) / len(self.weights)

    def second_order(self, kept: np.ndarray, mu: float) -> tuple[float, np.ndarray]:
        """R and ∂R/∂w at `w = kept`. R is a norm, so the sign of `w − w̄` makes no difference."""
        terms = (self.errors - mu * self._curvature(self._response)) / len(kept)
        total = self.kernel @ ((kept - self.weights)[:, None] * terms)
        norm = float(np.linalg.norm(total))
        return norm, ((self.kernel @ total) * terms).sum(axis=1) / max(norm, 1e-30)
