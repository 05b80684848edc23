"""Adaptive neurons: the module that holds their learnt constants, and its fused kernels."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from staer_export.graph import AdaptiveLif

from .fused import CLayer, identity_norm
from .maps import addresses, dense, library, new_map
from .neuron import Neuron, NeuronState, input_current

# Takes the drive, batch norm, the shortcut, the steps, the constants and the neuron. These neurons
# integrate for tens of steps, for which bf16 is too coarse, so every kernel computes in fp32.
AdaptiveKernel = Callable[
    [Tensor, nn.BatchNorm2d | None, Tensor | None, int, Tensor, Neuron], Tensor
]

_MAX_DECAY = 0.99  # quantization divides the threshold by 1 − decay, so that must stay above 0


class AdaptiveNeurons(nn.Module):
    """A `Kernel` with parameters. The decays are learnt as logits, which keeps them in range."""

    def __init__(
        self, node: AdaptiveLif, channels: int, neuron: Neuron, kernel: AdaptiveKernel
    ) -> None:
        """`neuron` gives the threshold and the surrogate gradient."""
        super().__init__()
        self.node, self.neuron, self.kernel = node, neuron, kernel
        values = node.decay, node.adaptation_decay, node.coupling, node.jump
        rows = np.array([np.broadcast_to(each, (channels, 1, 1)) for each in values], np.float32)
        decays, adaptation = torch.from_numpy(rows).chunk(2)
        self.decay_logits = nn.Parameter(torch.logit(decays / _MAX_DECAY, 1e-6))
        self.adaptation = nn.Parameter(adaptation.clone())

    def constants(self) -> Tensor:
        """The decay, the adaptation's decay, the coupling and the jump, as `[4, C, 1, 1]`."""
        decays, adaptation = _MAX_DECAY * self.decay_logits.sigmoid(), self.adaptation.abs()
        # The adaptation feeds the potential back to itself. If that feedback were positive, or its
        # gain above 1, gradients could grow with every step, and training would collapse.
        gain = adaptation.sum(dim=0) * (1 - decays[0]) * (1 - decays[1])
        return torch.cat([decays, adaptation / gain.clamp(min=1)])

    def trained(self) -> AdaptiveLif:
        decay, slow, coupling, jump = self.constants().numpy(force=True)
        return replace(self.node, decay=decay, adaptation_decay=slow, coupling=coupling, jump=jump)

    def forward(
        self,
        drive: Tensor,
        norm: nn.BatchNorm2d | None,
        shortcut: Tensor | None,
        steps: int,
        static: bool,
        carried: NeuronState | None = None,
    ) -> Tensor:
        drive = torch.cat([drive] * steps) if static else drive
        inputs = drive, norm, shortcut, steps, self.constants(), self.neuron
        spikes = adaptive_on_norse(*inputs, carried) if carried else self.kernel(*inputs)
        return spikes.to(drive.dtype)


def adaptive_on_norse(
    drive: Tensor,
    norm: nn.BatchNorm2d | None,
    shortcut: Tensor | None,
    steps: int,
    constants: Tensor,
    neuron: Neuron,
    carried: NeuronState | None = None,
) -> Tensor:
    from .plain import adaptive_spikes  # importing Norse takes seconds

    currents = input_current(drive.float(), norm, shortcut).chunk(steps)
    return adaptive_spikes(currents, constants, neuron, carried or NeuronState())


def adaptive_in_torch(
    drive: Tensor,
    norm: nn.BatchNorm2d | None,
    shortcut: Tensor | None,
    steps: int,
    constants: Tensor,
    neuron: Neuron,
) -> Tensor:
    current = input_current(drive.float(), norm, shortcut).unflatten(0, (steps, -1))
    return _Adaptive.apply(current, constants, neuron).flatten(0, 1)


def adaptive_in_c(
    drive: Tensor,
    norm: nn.BatchNorm2d | None,
    shortcut: Tensor | None,
    steps: int,
    constants: Tensor,
    neuron: Neuron,
) -> Tensor:
    if shortcut is not None:
        return adaptive_in_torch(drive, norm, shortcut, steps, constants, neuron)
    drive, norm = dense(drive.float()), norm or identity_norm(drive.shape[1], drive.device)
    layer = CLayer.of(neuron, drive, steps, static=False)
    return _NormAdaptive.apply(drive, constants, norm.weight, norm.bias, norm, layer)


class _Adaptive(torch.autograd.Function):
    """All steps of `[T, B, C, H, W]` as one autograd node. Only the recurrence is in the loops."""

    @staticmethod
    def forward(ctx: Any, current: Tensor, constants: Tensor, neuron: Neuron) -> Tensor:
        alpha, beta, coupling, jump = constants
        gain, couples, jumps = 1 - alpha, (1 - beta) * coupling, (1 - beta) * jump
        potentials = gain * current
        adaptation = current.new_zeros(len(current) + 1, *current.shape[1:])  # before each step
        kept, rows = torch.zeros_like(current[0]), adaptation.unbind()
        for u, before, after in zip(potentials.unbind(), rows, rows[1:], strict=False):
            u.addcmul_(alpha, kept).addcmul_(gain, before, value=-1)
            fired = u > neuron.threshold
            kept = u.masked_fill(fired, 0)
            torch.addcmul(torch.where(fired, jumps, couples * u), beta, before, out=after)
        ctx.save_for_backward(current, constants, potentials, adaptation[:-1])
        ctx.neuron = neuron
        return (potentials > neuron.threshold).float()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (current, constants, u, w_before), neuron = ctx.saved_tensors, ctx.neuron
        alpha, beta, coupling, jump = constants
        spikes = (u > neuron.threshold).float()
        slopes, silent = neuron.surrogate_gradient(u - neuron.threshold), 1 - spikes
        # How a step's u affects the next u directly, and its own w.
        to_u, to_w = alpha * silent, (1 - beta) * (jump * slopes + coupling * silent)
        d_u, d_w, loss = gradient * slopes, torch.zeros_like(u), alpha - 1
        for t in reversed(range(len(u) - 1)):
            torch.addcmul(beta * d_w[t + 1], loss, d_u[t + 1], out=d_w[t])
            d_u[t].addcmul_(to_u[t], d_u[t + 1]).addcmul_(to_w[t], d_w[t])
        v = u * silent
        v_before, gained = torch.cat([torch.zeros_like(v[:1]), v[:-1]]), (1 - beta) * d_w
        by_constant = (
            d_u * (v_before + w_before - current),
            d_w * (w_before - coupling * v - jump * spikes),
            gained * v,
            gained * spikes,
        )
        d_constants = torch.stack([each.sum(dim=(0, 1, 3, 4)) for each in by_constant])
        return (1 - alpha) * d_u, d_constants[..., None, None], None


class _NormAdaptive(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        drive: Tensor,
        constants: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm2d,
        layer: CLayer,
    ) -> Tensor:
        # The C code does not check its arguments.
        assert constants.dtype == weight.dtype == torch.float32 and constants.is_contiguous()
        spikes, folded = new_map(drive.shape, drive.dtype), drive.new_empty(4, layer.channels)
        ctx.layer, ctx.training = layer, norm.training and drive.numel() > layer.channels
        tensors = (
            drive,
            constants,
            weight,
            bias,
            norm.running_mean,
            norm.running_var,
            folded,
            spikes,
        )
        rest = ctx.training, ctypes.c_float(norm.momentum or 0.0), ctypes.c_float(norm.eps)
        library("adaptive").adaptive_forward(ctypes.byref(layer), *addresses(*tensors), *rest)
        ctx.save_for_backward(drive, constants, folded)
        return spikes

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (drive, constants, folded), layer = ctx.saved_tensors, ctx.layer
        gradient, d_drive = dense(gradient), new_map(drive.shape, drive.dtype)
        parts = torch.zeros(layer.threads, *constants.shape, dtype=torch.float64)
        d_weight, d_bias = torch.empty_like(folded[0]), torch.empty_like(folded[0])
        tensors = addresses(drive, folded, constants, gradient, d_drive, parts, d_weight, d_bias)
        if library("adaptive").adaptive_backward(ctypes.byref(layer), *tensors, ctx.training):
            raise MemoryError
        return d_drive, parts.sum(dim=0).float(), d_weight, d_bias, None, None
