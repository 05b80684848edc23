"""BN, the shortcut and the neuron as one C kernel, `lif.c`, for CPUs with a compiler at hand."""

import ctypes
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from .fused import FusedKernel
from .maps import addresses, dense, library, new_map, packed, unpacked
from .neuron import SURROGATES, Carried, Neuron


class _Layer(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_long),
        *((name, ctypes.c_int) for name in ("channels", "steps", "is_static", "is_bf16")),
        *((name, ctypes.c_int) for name in ("hard_reset", "surrogate", "threads")),
        *((name, ctypes.c_float) for name in ("decay", "current_decay", "threshold", "drop")),
        *((name, ctypes.c_float) for name in ("slope", "height")),
    )


@cache
def _unchanging(channels: int) -> nn.BatchNorm2d:
    """What stands in where a layer has no BN."""
    return nn.BatchNorm2d(channels, eps=0).eval().requires_grad_(False)


class _NormLif(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        drive: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        bits: Tensor | None,  # the shortcut, if that is spikes
        norm: nn.BatchNorm2d,
        layer: _Layer,
    ) -> Tensor:
        rows = len(drive) * layer.steps if layer.is_static else len(drive)
        spikes = new_map((rows, *drive.shape[1:]), drive.dtype)
        folded = torch.empty(4, layer.channels, dtype=torch.float32)
        ctx.layer, ctx.training = layer, norm.training and drive.numel() > layer.channels
        tensors = drive, shortcut, weight, bias, norm.running_mean, norm.running_var, folded, spikes
        rest = ctx.training, ctypes.c_float(norm.momentum or 0.0), ctypes.c_float(norm.eps)
        library("lif").lif_forward(ctypes.byref(layer), *addresses(*tensors), *rest)
        ctx.save_for_backward(drive, shortcut if bits is None else None, bits, folded)
        return spikes

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        drive, shortcut, bits, folded = ctx.saved_tensors
        if bits is not None:
            shortcut = unpacked(bits, drive.shape, drive.dtype)
        gradient, d_drive = dense(gradient), new_map(drive.shape, drive.dtype)
        d_current = d_drive if shortcut is None else new_map(drive.shape, drive.dtype)
        d_weight, d_bias = torch.empty_like(folded[0]), torch.empty_like(folded[0])
        tensors = drive, shortcut, folded, gradient, d_current, d_drive, d_weight, d_bias
        if library("lif").lif_backward(ctypes.byref(ctx.layer), *addresses(*tensors), ctx.training):
            raise MemoryError
        d_shortcut = None if shortcut is None else d_current
        return d_drive, d_shortcut, d_weight, d_bias, None, None, None


class NativeKernel:
    def __init__(self, neuron: Neuron) -> None:
        self.neuron, self._fused = neuron, FusedKernel(neuron)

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
            return self._fused(drive, norm, shortcut, steps, static, carried)
        norm = norm or _unchanging(drive.shape[1])
        # The C code trusts what it is given.
        assert drive.dtype in (torch.float32, torch.bfloat16) and norm.weight.dtype == torch.float32
        bits = None
        if shortcut is not None:
            assert not static and (shortcut.shape, shortcut.dtype) == (drive.shape, drive.dtype)
            shortcut = dense(shortcut)
            if torch.is_grad_enabled() and (found := packed(shortcut)):
                bits, _ = found
        layer = _Layer(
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
        return _NormLif.apply(dense(drive), shortcut, norm.weight, norm.bias, bits, norm, layer)
