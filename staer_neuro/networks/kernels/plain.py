"""The neuron as a Norse cell. This is the definition that every other path is held to."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from .neuron import Neuron, input_current

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # Norse's use of torch.jit
    from norse.torch.functional.lif_box import LIFBoxFeedForwardState
    from norse.torch.module.snn import SNNCell


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, excess: Tensor, neuron: Neuron) -> Tensor:
        ctx.save_for_backward(excess)
        ctx.neuron = neuron
        return (excess > 0).to(excess.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.neuron.surrogate_gradient(*ctx.saved_tensors), None


def lif_step(
    current: Tensor, state: LIFBoxFeedForwardState, neuron: Neuron, dt: float
) -> tuple[Tensor, LIFBoxFeedForwardState]:
    """One step. Time is counted in steps, so Norse's `dt` is not used."""
    potential = neuron.decay * state.v + current
    spikes = _Spike.apply(potential - neuron.threshold, neuron)
    fired = spikes.detach()  # the reset carries no gradient
    if neuron.reset == "hard":
        return spikes, LIFBoxFeedForwardState(v=potential * (1 - fired))
    # Divided by the decay, so that the next step is lower by exactly one threshold.
    return spikes, LIFBoxFeedForwardState(v=potential - fired * (neuron.threshold / neuron.decay))


class LifCell(SNNCell):
    def __init__(self, neuron: Neuron) -> None:
        super().__init__(lif_step, lambda x: LIFBoxFeedForwardState(v=x.new_zeros(())), neuron)


class PlainKernel:
    def __init__(self, neuron: Neuron) -> None:
        self.cell = LifCell(neuron)

    def __call__(
        self,
        drive: Tensor,
        norm: nn.BatchNorm2d | None,
        shortcut: Tensor | None,
        steps: int,
        static: bool,
    ) -> Tensor:
        currents = input_current(drive, norm, shortcut)
        state, train = None, []
        for current in [currents] * steps if static else currents.chunk(steps):
            spikes, state = self.cell(current, state)
            train.append(spikes)
        return torch.cat(train)
