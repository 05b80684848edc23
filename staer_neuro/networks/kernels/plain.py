"""The neurons as Norse cells. This is the reference that all other kernels must match."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .neuron import Neuron, NeuronState, input_current, is_zero

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # Norse's use of torch.jit
    from norse.torch.functional.lif import LIFFeedForwardState
    from norse.torch.module.snn import SNNCell


class _Spikes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, potential: Tensor, neuron: Neuron) -> Tensor:
        ctx.save_for_backward(potential)
        ctx.neuron = neuron
        if neuron.max_spikes == 1:
            return torch.gt(potential, neuron.threshold, out=torch.empty_like(potential))
        return (potential / neuron.threshold).floor_().clamp_(0, neuron.max_spikes)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (potential,), neuron = ctx.saved_tensors, ctx.neuron
        nearest = neuron.threshold
        if neuron.max_spikes > 1:  # use the surrogate of the nearest multiple of the threshold
            nearest = (potential / nearest).round_().clamp_(1, neuron.max_spikes).mul_(nearest)
        return gradient * neuron.surrogate_gradient(potential - nearest), None


def lif_step(
    current: Tensor, state: LIFFeedForwardState, neuron: Neuron, dt: float
) -> tuple[Tensor, LIFFeedForwardState]:
    """Advance one time step. Time is counted in steps, so Norse's `dt` is not used."""
    if neuron.keeps_current:
        current = neuron.current_decay * state.i + current
    potential = neuron.decay * state.v + current
    spikes = _Spikes.apply(potential, neuron)
    counts = spikes.detach()  # the reset carries no gradient
    if neuron.reset == "hard":
        fired = counts if neuron.max_spikes == 1 else counts.sign()
        potential = potential * (1 - fired)
        if not is_zero(neuron.reset_to):
            potential = potential + fired * neuron.reset_to
    else:
        potential = potential - counts * neuron.drop
    if neuron.floor is not None:
        potential = potential.clamp(min=neuron.floor)
    return spikes, LIFFeedForwardState(potential, current if neuron.keeps_current else state.i)


class LifCell(SNNCell):
    def __init__(self, neuron: Neuron) -> None:
        super().__init__(lif_step, lambda _: LIFFeedForwardState(0.0, 0.0), neuron)


class PlainKernel:
    """Supports every neuron. Potentials are in fp32, whatever the dtype of the drive."""

    def __init__(self, neuron: Neuron) -> None:
        self._neuron = neuron
        self._cells: dict[torch.device, LifCell] = {}

    def __call__(
        self,
        drive: Tensor,
        norm: nn.BatchNorm2d | None,
        shortcut: Tensor | None,
        steps: int,
        static: bool,
        carried: NeuronState | None = None,
    ) -> Tensor:
        if drive.device not in self._cells:
            self._cells[drive.device] = LifCell(self._neuron.on(drive.device))
        cell, carried = self._cells[drive.device], carried or NeuronState()
        currents = input_current(drive, norm, shortcut).float()
        state, train = LIFFeedForwardState(carried.potential, carried.current), []
        for current in [currents] * steps if static else currents.chunk(steps):
            spikes, state = cell(current, state)
            train.append(spikes)
        carried.potential, carried.current = state
        return torch.cat(train).to(drive.dtype)


def adaptive_step(
    current: Tensor, state: LIFFeedForwardState, parameters: tuple[Tensor, Neuron], dt: float
) -> tuple[Tensor, LIFFeedForwardState]:
    """Advance the graph's `AdaptiveLif` by one step. The state's `i` is the adaptation current."""
    (alpha, beta, coupling, jump), neuron = parameters
    potential = alpha * state.v + (1 - alpha) * (current - state.i)
    spikes = _Spikes.apply(potential, neuron)
    potential = potential * (1 - spikes.detach())
    adaptation = beta * state.i + (1 - beta) * (coupling * potential + jump * spikes)
    return spikes, LIFFeedForwardState(potential, adaptation)


def adaptive_spikes(
    currents: Iterable[Tensor], constants: Tensor, neuron: Neuron, carried: NeuronState
) -> Tensor:
    """Run adaptive neurons from the state `carried`, and update that in place."""
    state, train = LIFFeedForwardState(carried.potential, carried.current), []
    cell = SNNCell(adaptive_step, lambda _: state, (constants.unbind(), neuron))
    for current in currents:
        spikes, state = cell(current, state)
        train.append(spikes)
    carried.potential, carried.current = state
    return torch.cat(train)
