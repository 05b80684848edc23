"""A leaky integrator's potentials, in fp32."""

import torch
from torch import Tensor, nn

from staer_export.graph import Readout

from .neuron import Carried, as_value, input_current, on_device


class ReadoutKernel:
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
        carried: Carried | None = None,
    ) -> Tensor:
        inputs, carried = input_current(drive, norm, shortcut).float(), carried or Carried()
        decay, current_decay = (
            on_device(each, drive.device) for each in (self._decay, self._current_decay)
        )
        potentials = []
        for current in [inputs] * steps if static else inputs.chunk(steps):
            if self._keeps_current:
                current = carried.current = current_decay * carried.current + current
            carried.potential = decay * carried.potential + current
            potentials.append(carried.potential)
        return torch.cat(potentials)
