"""LIF and adaptive neurons on a GPU: two launches for a layer's forward pass, and two back."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from triton import cdiv

from ..fused import FusedKernel, identity_norm
from ..maps import dense
from ..neuron import SURROGATES, Neuron, NeuronState
from . import programs

# A few programs for each processor of a large card. The number is the same on every card, because
# it decides the order of the sums.
_PROGRAMS = 512


class TritonKernel:
    """Runs batch norm, the shortcut and LIF neurons. torch takes over what this doesn't support."""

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
        values = neuron.decay, neuron.current_decay, float(neuron.reset != "hard"), neuron.drop
        constants = _by_channel(values, drive.shape[1], drive.device)
        return _spikes(drive, norm, shortcut, constants, _Layer(neuron, steps, static, False))


def adaptive_in_triton(
    drive: Tensor,
    norm: nn.BatchNorm2d | None,
    shortcut: Tensor | None,
    steps: int,
    constants: Tensor,
    neuron: Neuron,
) -> Tensor:
    return _spikes(drive, norm, shortcut, constants, _Layer(neuron, steps, False, True))


class _Layer(NamedTuple):
    neuron: Neuron
    steps: int
    is_static: bool
    is_adaptive: bool


def _spikes(
    drive: Tensor,
    norm: nn.BatchNorm2d | None,
    shortcut: Tensor | None,
    constants: Tensor,
    layer: _Layer,
) -> Tensor:
    norm = norm or identity_norm(drive.shape[1], drive.device)
    # The programs do not check their arguments.
    assert constants.is_contiguous() and len(norm.weight) == constants.shape[1] == drive.shape[1]
    if shortcut is not None:
        assert not layer.is_static and shortcut.shape == drive.shape
        shortcut = dense(shortcut)
    return _NormNeurons.apply(
        dense(drive), shortcut, constants, norm.weight, norm.bias, norm, layer
    )


class _NormNeurons(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        drive: Tensor,
        shortcut: Tensor | None,
        constants: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: nn.BatchNorm2d,
        layer: _Layer,
    ) -> Tensor:
        channels, steps = drive.shape[1], layer.steps
        rows = drive.numel() // channels
        pixels = rows if layer.is_static else rows // steps
        blocks = cdiv(channels, programs.COLUMNS.value)
        grid = min(cdiv(pixels, programs.ROWS.value), cdiv(_PROGRAMS, blocks)), blocks
        training = int(norm.training and rows > 1)
        sizes = rows, pixels, channels, steps, int(shortcut is not None)
        spikes = _map_like(drive, len(drive) * steps if layer.is_static else len(drive))
        folded, sums = weight.new_empty(4, channels), weight.new_empty(2, grid[0], channels)
        inputs = drive, drive if shortcut is None else shortcut, constants
        with torch.cuda.device_of(drive):  # Triton launches on the current device
            if training:
                programs.moments[grid](drive, sums, rows, channels)
            programs.fire[grid](
                *(*inputs, weight, bias, norm.running_mean, norm.running_var, sums, folded, spikes),
                *(*sizes, float(layer.neuron.threshold)),
                *(training, float(norm.momentum or 0), float(norm.eps), layer.is_adaptive),
            )
        ctx.save_for_backward(*inputs, folded)
        ctx.settings = layer, grid, sizes, training
        return spikes

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        drive, shortcut, constants, folded = ctx.saved_tensors
        (neuron, _, _, is_adaptive), grid, sizes, training = ctx.settings
        rows, pixels, channels, steps, has_shortcut = sizes
        keeps_w = is_adaptive or neuron.keeps_current
        vs = folded.new_empty(max(1, steps - 1), pixels, channels)
        ws = torch.empty_like(vs) if keeps_w else vs
        d_drive = _map_like(drive, len(drive))
        d_current = torch.empty_like(d_drive) if has_shortcut else d_drive
        sums = folded.new_empty(6 if is_adaptive else 2, grid[0], channels)
        d_weight, d_bias = folded.new_empty(channels), folded.new_empty(channels)
        surrogate = list(SURROGATES).index(neuron.surrogate)
        with torch.cuda.device_of(drive):
            programs.through_time[grid](
                *(drive, shortcut, constants, folded, dense(gradient), vs, ws, d_current, sums),
                *(*sizes, float(neuron.threshold), int(keeps_w)),
                *(surrogate, neuron.slope / neuron.unit, 1 / neuron.unit, is_adaptive),
            )
            programs.through_norm[grid](
                drive, folded, sums, d_current, d_drive, d_weight, d_bias, rows, channels, training
            )
        d_constants = sums[2:].sum(dim=1).view_as(constants) if is_adaptive else None
        d_shortcut = d_current if has_shortcut else None
        return d_drive, d_shortcut, d_constants, d_weight, d_bias, None, None


def _map_like(drive: Tensor, length: int) -> Tensor:
    _, channels, height, width = drive.shape
    strides = height * width * channels, 1, width * channels, channels
    return drive.new_empty_strided((length, channels, height, width), strides)


@cache
def _by_channel(values: tuple[float, ...], channels: int, device: torch.device) -> Tensor:
    return torch.stack([torch.full((channels,), float(each), device=device) for each in values])
