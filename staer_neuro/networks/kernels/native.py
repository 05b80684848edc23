"""BN, the shortcut and the neuron as one C kernel, `lif.c`, for CPUs with a compiler at hand."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from staer_hardware.compiler import load_library

from .fused import FusedKernel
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
def _library() -> Any:
    # With OpenMP, the kernel runs on the threads that torch has already started.
    library = load_library(Path(__file__).with_name("lif.c"), "-fopenmp")
    if library is not None:
        pointers: list[Any] = [ctypes.POINTER(_Layer), *[ctypes.c_void_p] * 8]
        library.lif_forward.argtypes = [*pointers, ctypes.c_int, ctypes.c_float, ctypes.c_float]
        library.lif_backward.argtypes = [*pointers, ctypes.c_int]
    return library


def is_available() -> bool:
    return _library() is not None


@cache
def _unchanging(channels: int) -> nn.BatchNorm2d:
    """What stands in where a layer has no BN."""
    return nn.BatchNorm2d(channels, eps=0).eval().requires_grad_(False)


def _addresses(*tensors: Tensor | None) -> list[int | None]:
    return [None if tensor is None else tensor.data_ptr() for tensor in tensors]


def _dense(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


class _NormLif(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        drive: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm2d,
        layer: _Layer,
    ) -> Tensor:
        rows = len(drive) * layer.steps if layer.is_static else len(drive)
        spikes = torch.empty(
            (rows, *drive.shape[1:]), dtype=drive.dtype, memory_format=torch.channels_last
        )
        folded = torch.empty(4, layer.channels, dtype=torch.float32)
        ctx.layer, ctx.training = layer, norm.training and drive.numel() > layer.channels
        tensors = drive, shortcut, weight, bias, norm.running_mean, norm.running_var, folded, spikes
        _library().lif_forward(layer, *_addresses(*tensors), ctx.training, norm.momentum, norm.eps)
        ctx.save_for_backward(drive, shortcut, folded)
        return spikes

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        drive, shortcut, folded = ctx.saved_tensors
        gradient = _dense(gradient)
        d_drive = torch.empty_like(drive)
        d_current = d_drive if shortcut is None else torch.empty_like(drive)
        d_weight, d_bias = torch.empty_like(folded[0]), torch.empty_like(folded[0])
        tensors = drive, shortcut, folded, gradient, d_current, d_drive, d_weight, d_bias
        if _library().lif_backward(ctx.layer, *_addresses(*tensors), ctx.training):
            raise MemoryError
        return d_drive, None if shortcut is None else d_current, d_weight, d_bias, None, None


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
        if shortcut is not None:
            assert not static and (shortcut.shape, shortcut.dtype) == (drive.shape, drive.dtype)
            shortcut = _dense(shortcut)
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
        return _NormLif.apply(_dense(drive), shortcut, norm.weight, norm.bias, norm, layer)
