"""What turns a graph's last node into logits. It is no node, since it grows with the classes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class LinearHead:
    """The last node's mean over positions, times a matrix, at every step."""

    weight: np.ndarray  # [classes, channels]

    def logits(self, latents: np.ndarray) -> np.ndarray:
        return latents @ self.weight.T


@dataclass(frozen=True)
class AlignedHead:
    """A linear head that first moves latents down an energy, as far as a gate thinks them old.

    The energy is a network of two hidden layers. The gate is logistic, and sees no label.
    """

    weight: np.ndarray  # [classes, channels]
    hidden: tuple[np.ndarray, np.ndarray]  # [units, channels] and [units, units]
    hidden_bias: tuple[np.ndarray, np.ndarray]
    energy: np.ndarray  # [units]
    gate: np.ndarray  # [channels]
    gate_bias: float
    descent_steps: int
    step_size: float
    leak: float

    def align(self, latents: np.ndarray) -> np.ndarray:
        (first, second), leak = self.hidden, np.float32(self.leak)
        for _ in range(self.descent_steps):
            inner = latents @ first.T + self.hidden_bias[0]
            slopes = np.where(inner > 0, 1, leak)
            outer = (inner * slopes) @ second.T + self.hidden_bias[1]
            gradient = ((np.where(outer > 0, 1, leak) * self.energy) @ second * slopes) @ first
            latents = latents - np.float32(self.step_size) * gradient
        return latents

    def logits(self, latents: np.ndarray) -> np.ndarray:
        old = (1 + np.tanh((latents @ self.gate + self.gate_bias) / 2))[..., None] / 2
        return (latents + old * (self.align(latents) - latents)) @ self.weight.T


Head = LinearHead | AlignedHead
