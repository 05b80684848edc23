"""All steps of the neuron as one autograd node, in torch's own operators: for any device."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from .neuron import Carried, Kernel, Neuron, input_current

# Above this decay a potential sums so many steps that bf16's 8 bits would lose small inputs.
_LONG_MEMORY = 0.75


class _Lif(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, current: Tensor, neuron: Neuron, steps: int, static: bool) -> Tensor:
        # Nothing else reads the current, so the potentials take its place.
        current = torch.cat([current] * steps) if static else current.detach()
        spikes = torch.empty_like(current)
        potentials, trains = current.chunk(steps), spikes.chunk(steps)
        for t in range(1, steps) if neuron.keeps_current else ():
            potentials[t].add_(potentials[t - 1], alpha=neuron.current_decay)
        for t, potential in enumerate(potentials):
            if t > 0:
                before, fired = potentials[t - 1], trains[t - 1]
                if neuron.reset == "hard":
                    kept = torch.addcmul(before, before, fired, value=-1)
                else:
                    kept = torch.sub(before, fired, alpha=neuron.drop)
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
        for t in reversed(range(steps - 1)) if neuron.keeps_current else ():
            by_step[t].add_(by_step[t + 1], alpha=neuron.current_decay)
        return sum(by_step[1:], by_step[0]) if static else result, None, None, None


class FusedKernel:
    """It leaves neurons that are not plain, and those with a carried state, to Norse's cell."""

    def __init__(self, neuron: Neuron) -> None:
        self.neuron = neuron

    @cached_property
    def _plain(self) -> Kernel:
        from .plain import PlainKernel  # importing Norse takes seconds

        return PlainKernel(self.neuron)

    def __call__(
        self,
        drive: Tensor,
        norm: nn.BatchNorm2d | None,
        shortcut: Tensor | None,
        steps: int,
        static: bool,
        carried: Carried | None = None,
    ) -> Tensor:
        neuron = self.neuron
        if carried or not neuron.is_plain:
            return self._plain(drive, norm, shortcut, steps, static, carried)
        current = input_current(drive, norm, shortcut)
        lasts = neuron.keeps_current or neuron.decay > _LONG_MEMORY
        own = current.to(torch.float32 if lasts else current.dtype, copy=current is drive)
        return _Lif.apply(own, neuron, steps, static).to(current.dtype)
