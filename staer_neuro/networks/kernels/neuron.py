"""The LIF neuron's parameters, the kernel interface, and the kernels of non-spiking layers."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from staer_export.graph import Constant, Lif, Readout

# The surrogate gradients with their default slopes, in the order of the enum in neurons.h.
SURROGATES = {"arctan": 2.0, "sigmoid": 4.0, "triangle": 1.0, "straight-through": 1.0}

Value = Any  # a float, or a tensor if the value differs by channel or by neuron


@dataclass(frozen=True)
class Neuron:
    """The parameters of a graph's `Lif`, together with its surrogate gradient."""

    decay: Value = 0.5
    threshold: Value = 1.0
    reset: str = "hard"
    surrogate: str = "arctan"
    slope: float = 2.0
    unit: Value = 1.0  # the surrogate measures potentials in this unit
    current_decay: Value = 0.0
    max_spikes: int = 1
    floor: Value | None = None
    reset_to: Value = 0.0

    @classmethod
    def of(cls, lif: Lif, surrogate: str, slope: float, unit: Constant) -> Self:
        named = ("decay", "threshold", "current_decay", "floor", "reset_to")
        values = {name: as_value(getattr(lif, name)) for name in named}
        values |= {"reset": lif.reset, "max_spikes": lif.max_spikes, "unit": as_value(unit)}
        return cls(surrogate=surrogate, slope=slope, **values)

    def on(self, device: torch.device) -> Self:
        moved: dict[str, Any] = {name: each.to(device) for name, each in self._tensors().items()}
        return replace(self, **moved)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @cached_property
    def is_fusable(self) -> bool:
        """Whether the fused kernels support this neuron."""
        return not self._tensors() and (self.max_spikes, self.floor, self.reset_to) == (1, None, 0)

    @property
    def keeps_current(self) -> bool:
        return not is_zero(self.current_decay)

    @property
    def drop(self) -> Value:
        """What a spike subtracts. With "soft", that comes to one threshold after the next decay."""
        return self.threshold / self.decay if self.reset == "soft" else self.threshold

    def surrogate_gradient(self, excess: Tensor) -> Tensor:
        """Return the spike's surrogate derivative, for a potential `excess` above the threshold."""
        slope = self.slope / self.unit
        match self.surrogate:
            case "arctan":
                scaled = excess * (math.pi * slope / 2)
                return scaled.square_().add_(1).reciprocal_().mul_(slope / 2)
            case "sigmoid":
                sigmoid = torch.sigmoid(slope * excess)
                return slope * sigmoid * (1 - sigmoid)
            case "triangle":
                return (1 - slope * excess.abs()).clamp_(min=0).div_(self.unit)
        return torch.ones_like(excess).div_(self.unit)


@dataclass
class NeuronState:
    """A layer's state between steps: the potential, and a synaptic or an adaptation current."""

    potential: Value = 0.0
    current: Value = 0.0


class Kernel(Protocol):
    def __call__(
        self,
        drive: Tensor,
        norm: nn.BatchNorm2d | None,
        shortcut: Tensor | None,
        steps: int,
        static: bool,
        carried: NeuronState | None = None,
    ) -> Tensor:
        """Return the spikes for the input `norm(drive) + shortcut`, as `[steps·B, C, H, W]`.

        A `static` drive holds one step, which is repeated at every step. The neurons start at rest,
        or from `carried` if that is given, and then update `carried` in place.
        """


def as_value(constant: Constant | None) -> Value:
    if constant is None:
        return None
    return torch.tensor(constant, dtype=torch.float32) if np.ndim(constant) else float(constant)


def on_device(value: Value, device: torch.device) -> Value:
    return value.to(device) if isinstance(value, Tensor) else value


def is_zero(value: Value) -> bool:
    return not isinstance(value, Tensor) and value == 0


def normalise(drive: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """Apply batch norm over time, batch and space. A single value uses the stored statistics."""
    training = norm.training and drive.numel() > drive.shape[1]
    return nn.functional.batch_norm(
        drive,
        norm.running_mean,
        norm.running_var,
        norm.weight,
        norm.bias,
        training,
        norm.momentum or 0.0,
        norm.eps,
    )


def input_current(drive: Tensor, norm: nn.BatchNorm2d | None, shortcut: Tensor | None) -> Tensor:
    """Return `norm(drive) + shortcut`. Without either, the result is `drive` itself, not a copy."""
    current = drive if norm is None else normalise(drive, norm)
    return current if shortcut is None else current + shortcut


class ReadoutKernel:
    """Computes the potentials of a leaky integrator, in fp32."""

    def __init__(self, neuron: Readout) -> None:
        self._decay, self._current_decay = as_value(neuron.decay), as_value(neuron.current_decay)
        self._keeps_current = neuron.keeps_current

    def __call__(
        self,
        drive: Tensor,
        norm: nn.BatchNorm2d | None,
        shortcut: Tensor | None,
        steps: int,
        static: bool,
        carried: NeuronState | None = None,
    ) -> Tensor:
        inputs, carried = input_current(drive, norm, shortcut).float(), carried or NeuronState()
        # They are kept on the device, so that only the first call copies them.
        decay, current_decay = self._decay, self._current_decay = tuple(
            on_device(each, drive.device) for each in (self._decay, self._current_decay)
        )
        potentials = []
        for current in [inputs] * steps if static else inputs.chunk(steps):
            if self._keeps_current:
                current = carried.current = current_decay * carried.current + current
            carried.potential = decay * carried.potential + current
            potentials.append(carried.potential)
        return torch.cat(potentials)


def relu_kernel(
    drive: Tensor,
    norm: nn.BatchNorm2d | None,
    shortcut: Tensor | None,
    steps: int,
    static: bool,
    carried: NeuronState | None = None,
    ceiling: float | None = None,
) -> Tensor:
    """The ReLU that replaces spiking neurons in a non-spiking (ANN) network."""
    current = input_current(drive, norm, shortcut)
    activity = current.relu() if current is drive else current.relu_()
    activity = activity if ceiling is None else activity.clamp(max=ceiling)
    return residual_kernel(activity, None, None, steps, static)


def residual_kernel(
    drive: Tensor,
    norm: nn.BatchNorm2d | None,
    shortcut: Tensor | None,
    steps: int,
    static: bool,
    carried: NeuronState | None = None,
) -> Tensor:
    """A residual potential, which passes its input on unchanged."""
    current = input_current(drive, norm, shortcut)
    return torch.cat([current] * steps) if static and steps > 1 else current
