"""Fast LIF kernels that compute all time steps as one autograd node, in torch or in C."""

import ctypes
from functools import cache, cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from .maps import WORD, addresses, attach_bits, dense, library, new_map, packed
from .neuron import SURROGATES, Kernel, Neuron, NeuronState, input_current

# Above this decay a potential sums so many steps that bf16's 8 bits would lose small inputs.
_LONG_MEMORY = 0.75


class FusedKernel:
    """Uses torch's operators, on any device. Norse's cell takes over what this doesn't support."""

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
        carried: NeuronState | None = None,
    ) -> Tensor:
        neuron = self.neuron
        if carried or not neuron.is_fusable:
            return self._plain(drive, norm, shortcut, steps, static, carried)
        current = input_current(drive, norm, shortcut)
        needs_fp32 = neuron.keeps_current or neuron.decay > _LONG_MEMORY
        own = current.to(torch.float32 if needs_fp32 else current.dtype, copy=current is drive)
        return _Lif.apply(own, neuron, steps, static).to(current.dtype)


class _Lif(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, current: Tensor, neuron: Neuron, steps: int, static: bool) -> Tensor:
        # Nothing else reads the current, so the potentials overwrite it.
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


class NativeKernel:
    """Runs batch norm, the shortcut and the neurons as one C kernel, `lif.c`, on the CPU."""

    def __init__(self, neuron: Neuron) -> None:
        self.neuron, self._fused = neuron, FusedKernel(neuron)

    def __call__(
        self,
        drive: Tensor,
        norm: nn.BatchNorm2d | None,
        shortcut: Tensor | None,
        steps: int,
        static: bool,
        carried: NeuronState | None = None,
    ) -> Tensor:
        neuron = self.neuron
        if carried or not neuron.is_fusable:
            return self._fused(drive, norm, shortcut, steps, static, carried)
        norm = norm or identity_norm(drive.shape[1], drive.device)
        # The C code does not check its arguments.
        assert drive.dtype in (torch.float32, torch.bfloat16) and norm.weight.dtype == torch.float32
        shortcut_bits, has_words = None, drive.shape[1] % WORD == 0 and len(drive) > 0
        if shortcut is not None:
            assert not static and (shortcut.shape, shortcut.dtype) == (drive.shape, drive.dtype)
            shortcut = dense(shortcut)
            if has_words and (found := packed(shortcut)):
                shortcut_bits, _ = found
        layer = CLayer.of(neuron, drive, steps, static)
        bits = torch.empty(layer.size * steps // WORD, dtype=torch.int16) if has_words else None
        tensors = dense(drive), shortcut, norm.weight, norm.bias, shortcut_bits, bits
        spikes, count = _NormLif.apply(*tensors, norm, layer)
        if bits is not None:
            attach_bits(spikes, bits, count)
        return spikes


class CLayer(ctypes.Structure):
    """The struct `Layer` of neurons.h."""

    _fields_ = (
        ("size", ctypes.c_long),
        *((name, ctypes.c_int) for name in ("channels", "steps", "is_static", "is_bf16")),
        *((name, ctypes.c_int) for name in ("hard_reset", "surrogate", "threads")),
        *((name, ctypes.c_float) for name in ("decay", "current_decay", "threshold", "drop")),
        *((name, ctypes.c_float) for name in ("slope", "height")),
    )

    @classmethod
    def of(cls, neuron: Neuron, drive: Tensor, steps: int, static: bool) -> Self:
        return cls(
            size=drive.numel() if static else drive.numel() // steps,
            channels=drive.shape[1],
            steps=steps,
            is_static=static,
            is_bf16=drive.dtype == torch.bfloat16,
            hard_reset=neuron.reset == "hard",
            surrogate=list(SURROGATES).index(neuron.surrogate),
            threads=torch.get_num_threads(),
            decay=neuron.decay,
            current_decay=neuron.current_decay,
            threshold=neuron.threshold,
            drop=neuron.drop,
            slope=neuron.slope / neuron.unit,
            height=1 / neuron.unit,
        )


class _NormLif(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        drive: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        shortcut_bits: Tensor | None,  # read in place of the shortcut, if that consists of spikes
        bits: Tensor | None,  # receives the spikes as bits, and then they are counted
        norm: nn.BatchNorm2d,
        layer: CLayer,
    ) -> tuple[Tensor, int]:
        rows = len(drive) * layer.steps if layer.is_static else len(drive)
        spikes = new_map((rows, *drive.shape[1:]), drive.dtype)
        folded = torch.empty(4, layer.channels, dtype=torch.float32)
        ctx.layer, ctx.training = layer, norm.training and drive.numel() > layer.channels
        inputs = drive, shortcut if shortcut_bits is None else None, shortcut_bits
        tensors = *inputs, weight, bias, norm.running_mean, norm.running_var, folded, spikes, bits
        rest = ctx.training, ctypes.c_float(norm.momentum or 0.0), ctypes.c_float(norm.eps)
        forward = library("lif").lif_forward
        forward.restype = ctypes.c_long
        ctx.save_for_backward(*inputs, folded)
        return spikes, forward(ctypes.byref(layer), *addresses(*tensors), *rest)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: None) -> tuple[Tensor | None, ...]:
        drive, *shortcut, folded = ctx.saved_tensors
        has_shortcut = any(each is not None for each in shortcut)
        gradient, d_drive = dense(gradient), new_map(drive.shape, drive.dtype)
        d_current = new_map(drive.shape, drive.dtype) if has_shortcut else d_drive
        d_weight, d_bias = torch.empty_like(folded[0]), torch.empty_like(folded[0])
        tensors = drive, *shortcut, folded, gradient, d_current, d_drive, d_weight, d_bias
        if library("lif").lif_backward(ctypes.byref(ctx.layer), *addresses(*tensors), ctx.training):
            raise MemoryError
        d_shortcut = d_current if has_shortcut else None
        return d_drive, d_shortcut, d_weight, d_bias, None, None, None, None


@cache
def identity_norm(channels: int, device: torch.device) -> nn.BatchNorm2d:
    """Return a batch norm that changes nothing, for layers that have none."""
    return nn.BatchNorm2d(channels, eps=0).eval().requires_grad_(False).to(device)
