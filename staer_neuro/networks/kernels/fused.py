"""All steps of the neuron as one autograd node, in torch's own operators: for any device."""

from typing import Any

import torch
from torch import Tensor, nn

from .neuron import Neuron, input_current


class _Lif(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, current: Tensor, neuron: Neuron, steps: int, static: bool) -> Tensor:
        # Nothing else reads the current, so the potentials take its place.
        current = torch.cat([current] * steps) if static else current.detach()
        spikes = torch.empty_like(current)
        potentials, trains = current.chunk(steps), spikes.chunk(steps)
        for t, potential in enumerate(potentials):
            if t > 0:
                before, fired = potentials[t - 1], trains[t - 1]
                if neuron.reset == "hard":
                    kept = torch.addcmul(before, before, fired, value=-1)
                else:
                    kept = torch.sub(before, fired, alpha=neuron.threshold / neuron.decay)
                potential.add_(kept, alpha=neuron.decay)
            torch.gt(potential, neuron.threshold, out=trains[t])
        ctx.save_for_backward(current, spikes)
        ctx.settings = neuron, steps, static
        return spikes

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (potentials, spikes), (neuron, steps, static) = ctx.saved_tensors, ctx.settings
        result = neuron.surrogate_gradient(potentials - neuron.threshold).mul_(gradient)
        by_step, trains = result.chunk(steps), spikes.chunk(steps)
        for t in reversed(range(steps - 1)):
            by_step[t].add_(by_step[t + 1], alpha=neuron.decay)
            if neuron.reset == "hard":
                by_step[t].addcmul_(by_step[t + 1], trains[t], value=-neuron.decay)
        return sum(by_step[1:], by_step[0]) if static else result, None, None, None


class FusedKernel:
    def __init__(self, neuron: Neuron) -> None:
        self.neuron = neuron

    def __call__(
        self,
        drive: Tensor,
        norm: nn.BatchNorm2d | None,
        shortcut: Tensor | None,
        steps: int,
        static: bool,
    ) -> Tensor:
        return _Lif.apply(input_current(drive, norm, shortcut), self.neuron, steps, static)
