"""The energy-based latent aligner (ELI, Joseph et al., 2022), with a gate that needs no label."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from staer_export.graph import AlignedHead

from ..recipe import AlignerSettings
from .architectures import initial_weights
from .build import Arrays

_UNITS = 64  # the width of the energy network's hidden layers
_LEAK = 0.2  # the negative slope of its leaky ReLUs
_GATE_RIDGE = 1e-2
_GATE_STEPS = 25  # steps of Newton's method


class Aligner(nn.Module):
    """The reference aligner. It takes the energy's gradient from autograd; exports spell it out."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self.tensors = nn.ParameterDict({k: torch.tensor(v) for k, v in _learnt(arrays)})
        self.descent_steps = int(arrays["descent_steps"])
        self.step_size = float(arrays["step_size"])

    def energy(self, latents: Tensor) -> Tensor:
        p = self.tensors
        inner = functional.leaky_relu(
            functional.linear(latents, p["first"], p["first_bias"]), _LEAK
        )
        outer = functional.linear(inner, p["second"], p["second_bias"])
        return functional.leaky_relu(outer, _LEAK) @ p["energy"]

    def align(self, latents: Tensor) -> Tensor:
        with torch.enable_grad():
            for _ in range(self.descent_steps):
                latents = latents.detach().requires_grad_()
                (gradient,) = torch.autograd.grad(self.energy(latents).sum(), latents)
                latents = latents - self.step_size * gradient
        return latents.detach()

    def forward(self, latents: Tensor) -> Tensor:
        old = torch.sigmoid(latents @ self.tensors["gate"] + self.tensors["gate_bias"])
        return torch.lerp(latents, self.align(latents), old[..., None])

    @torch.no_grad()
    def move(self, latents: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(latents)).numpy()

    def lowered(self, weight: np.ndarray) -> AlignedHead:
        """Return the aligner as a graph's head, whose arrays share memory with the parameters."""
        p = {name: tensor.detach().numpy() for name, tensor in self.tensors.items()}
        return AlignedHead(
            weight=weight,
            hidden=(p["first"], p["second"]),
            hidden_bias=(p["first_bias"], p["second_bias"]),
            energy=p["energy"],
            gate=p["gate"],
            gate_bias=float(p["gate_bias"]),
            descent_steps=self.descent_steps,
            step_size=self.step_size,
            leak=_LEAK,
        )


def fit_aligner(
    before: np.ndarray,
    now: np.ndarray,
    remembered: np.ndarray,
    settings: AlignerSettings,
    rng: np.random.Generator,
) -> Arrays:
    """Train an aligner that moves the current network's latents back to the previous network's.

    `before` and `now` are the latents of the task's samples in those two networks. `remembered` are
    the current network's latents for the memory's samples of earlier tasks.
    """
    size = now.shape[1]
    arrays = {
        "first": initial_weights((_UNITS, size), rng),
        "second": initial_weights((_UNITS, _UNITS), rng),
        "energy": initial_weights((1, _UNITS), rng)[0],
        "first_bias": np.zeros(_UNITS, np.float32),
        "second_bias": np.zeros(_UNITS, np.float32),
        **_fit_gate(remembered, now),
        "descent_steps": np.array(settings.descent_steps),
        "step_size": np.array(settings.step_size),
    }
    aligner, average = Aligner(arrays), Aligner(arrays).requires_grad_(False)
    descend = aligner.lowered(np.empty((0, size))).align  # numpy takes a third of autograd's time
    optimiser = torch.optim.RMSprop(aligner.parameters(), lr=settings.learning_rate)
    for _ in range(settings.iterations):
        rows = rng.integers(len(now), size=settings.batch_size)
        low, high = torch.from_numpy(before[rows]), torch.from_numpy(descend(now[rows]))
        (aligner.energy(low) - aligner.energy(high)).mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        for mean, value in zip(average.parameters(), aligner.parameters(), strict=True):
            mean.lerp_(value.detach(), 1 - settings.average_decay)
    return arrays | {name: tensor.numpy() for name, tensor in average.tensors.items()}


def _fit_gate(old: np.ndarray, new: np.ndarray) -> Arrays:
    """Fit P(old | latent) by logistic regression, with old and new weighted equally."""
    latents = np.concatenate([old, new]).astype(np.float64)
    centre, spread = latents.mean(axis=0), latents.std(axis=0).mean() + 1e-8
    inputs = np.pad((latents - centre) / spread, [(0, 0), (0, 1)], constant_values=1)
    is_old = np.arange(len(inputs)) < len(old)
    shares = np.where(is_old, 0.5 / len(old), 0.5 / len(new))
    weight = np.zeros(inputs.shape[1])
    for _ in range(_GATE_STEPS):
        p = (1 + np.tanh(inputs @ weight / 2)) / 2
        hessian = (inputs.T * (shares * p * (1 - p))) @ inputs + _GATE_RIDGE * np.eye(len(weight))
        weight -= np.linalg.solve(
            hessian, inputs.T @ (shares * (p - is_old)) + _GATE_RIDGE * weight
        )
    gate = weight[:-1] / spread
    return {
        "gate": gate.astype(np.float32),
        "gate_bias": np.array(weight[-1] - gate @ centre, "f4"),
    }


def _learnt(arrays: Arrays) -> Iterator[tuple[str, np.ndarray]]:
    return ((k, v) for k, v in sorted(arrays.items()) if k not in ("descent_steps", "step_size"))
