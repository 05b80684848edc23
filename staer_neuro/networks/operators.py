"""The torch module for each stateless node. Values are `[T·B, C, H, W]`."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from staer_export.graph import (
    Add,
    Conv,
    Dense,
    Flatten,
    LevelNorm,
    Node,
    Norm,
    Pad,
    Pool,
    Product,
    Scale,
    Standardise,
)
from staer_export.graph.base import pair
from staer_export.graph.routing import Concat

from .kernels import convolution, dense
from .kernels.neuron import normalise

VECTOR_CHANNELS = 16  # channels in the widest SIMD vector, that of AVX-512


def module_for(node: Node, dtype: torch.dtype, compiled: bool = False) -> nn.Module:
    """Return the node's module, whose parameters and buffers are named like the node's arrays."""
    match node:
        case Conv():
            return _Conv(node, dtype, compiled)
        case Dense():
            return _Dense(node, dtype, compiled)
        case Norm():
            return _Norm(node)
        case LevelNorm():
            return _LevelNorm(node)
        case Standardise():
            return _Standardise(node)
        case Scale():
            return _Scale(node)
        case Pool(kind="max"):
            return nn.MaxPool2d(*node.window)
        case Pool():
            return nn.AvgPool2d(*node.window, divisor_override=1 if node.kind == "sum" else None)
        case Pad():
            rows, columns = pair(node.padding)
            return nn.ZeroPad2d((columns, columns, rows, rows))
        case Flatten():
            return nn.Sequential(nn.Flatten(), nn.Unflatten(1, (-1, 1, 1)))
        case Add():
            return _Combined(torch.add)
        case Concat():
            return _Combined(lambda first, second: torch.cat([first, second], dim=1))
        case Product():
            return _Combined(torch.mul)
    raise ValueError(f"node {node.name} is in a lowered form, which can't be trained")


def hold_statistics(modules: Iterable[nn.Module | None]) -> None:
    """Make each batch norm among the modules use its stored statistics, even in training."""
    for module in modules:
        if isinstance(module, _Norm):
            module.is_held, module.training = True, False


class _Weighted(nn.Module):
    """A layer whose weights are stored in fp32, and cast to `dtype` for the computation."""

    def __init__(self, weight: Tensor, bias: np.ndarray | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.dtype = nn.Parameter(weight), dtype
        self.bias = None if bias is None else nn.Parameter(_tensor(bias))

    def operands(self, substitute: Tensor | None) -> tuple[Tensor, Tensor | None]:
        weight = self.weight if substitute is None else substitute
        return weight.to(self.dtype), None if self.bias is None else self.bias.to(self.dtype)


class _Conv(_Weighted):
    def __init__(self, node: Conv, dtype: torch.dtype, compiled: bool) -> None:
        weight = _tensor(node.weight).to(memory_format=torch.channels_last)
        super().__init__(weight, node.bias, dtype)
        self.window, self.groups = node.window, node.groups
        self.is_compiled = compiled and convolution.can_take(weight, node.groups, dtype)

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        size, stride, padding = self.window
        if x.dtype != self.dtype or x.stride(1) != 1:
            x = x.to(self.dtype, memory_format=torch.channels_last)
        if self.is_compiled and len(x):
            sums = convolution.convolve(x, self.weight if weight is None else weight, self.window)
            return sums if self.bias is None else sums + self.bias.to(self.dtype)[:, None, None]
        if size == (1, 1) and padding == (0, 0) and self.weight.shape[1] < VECTOR_CHANNELS:
            # oneDNN's weight gradient overruns its workspace for a strided 1×1 convolution of fewer
            # channels than a vector holds. Skipping the pixels first is the same sum.
            x, stride = x[:, :, :: stride[0], :: stride[1]], (1, 1)
        return functional.conv2d(x, *self.operands(weight), stride, padding, groups=self.groups)


class _Dense(_Weighted):
    def __init__(self, node: Dense, dtype: torch.dtype, compiled: bool) -> None:
        super().__init__(_tensor(node.weight), node.bias, dtype)
        self.is_compiled = compiled

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        rows = x.flatten(1).to(self.dtype)
        matrix, bias = self.operands(weight)
        if self.is_compiled and bias is None:
            return dense.multiply(rows, matrix)[..., None, None]
        return functional.linear(rows, matrix, bias)[..., None, None]


class _Norm(nn.BatchNorm2d):
    is_held = False

    def __init__(self, node: Norm | LevelNorm) -> None:
        super().__init__(len(node.weight), node.eps)
        for name in ("weight", "bias", "running_mean", "running_var"):
            getattr(self, name).data = _tensor(getattr(node, name))

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.is_held)

    def forward(self, x: Tensor) -> Tensor:
        return normalise(x, self)


class _LevelNorm(_Norm):
    def __init__(self, node: LevelNorm) -> None:
        super().__init__(node)
        self.mean_under_kernel = nn.AvgPool2d(node.size, node.stride, node.padding)

    def forward(self, x: Tensor, conv_input: Tensor) -> Tensor:  # type: ignore[override]
        assert self.running_mean is not None and self.running_var is not None
        level = self.mean_under_kernel(conv_input.mean(dim=1, keepdim=True, dtype=torch.float32))
        # The mean is copied, since another pass may update it before this pass's backward.
        slope, power, axes = self.running_mean.clone(), self.running_var, (0, 2, 3)
        # No statistics can be measured from a single value, or from an input of all zeros.
        # The latter is handled with `where`, since an `if` would wait for a GPU.
        measures, is_lit = self.training and level.numel() > 1, level.any()
        if measures:
            fitted = (x * level).sum(axes) / (level.square().sum() + ~is_lit)
            slope = fitted.where(is_lit, slope)
        rest = x - slope[:, None, None] * level
        if measures:
            power = rest.square().mean(axes).where(is_lit, power)
            self.running_mean.lerp_(slope.detach(), self.momentum or 0.0)
            self.running_var.lerp_(power.detach(), self.momentum or 0.0)
        gain = self.weight * (power + self.eps).rsqrt()
        return (rest * gain[:, None, None] + self.bias[:, None, None] * level).to(x.dtype)


class _Standardise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, node: Standardise) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, _tensor(getattr(node, name)[:, None, None]), False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


class _Scale(nn.Module):
    gain: Tensor
    shift: Tensor

    def __init__(self, node: Scale) -> None:
        super().__init__()
        self.shifts = bool(np.any(node.shift))
        for name in ("gain", "shift"):
            self.register_buffer(name, _tensor(getattr(node, name)), False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gain + self.shift if self.shifts else x * self.gain


class _Combined(nn.Module):
    def __init__(self, combine: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.combine = combine

    def forward(self, *values: Tensor) -> Tensor:
        return reduce(self.combine, values)


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(array, dtype=torch.float32)
