"""A penalty on synaptic operations. It rides on the network's output, so every method gets it."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from staer_export.graph import Graph
from staer_export.passes import lower
from staer_export.passes.weights import as_conv
from staer_hardware.activity import connections


def spike_costs(graph: Graph, per_million: float) -> dict[str, float]:
    """What a spike of each layer adds to a sample's loss: by the neurons that it reaches."""
    lowered, costs = lower(graph), defaultdict[str, float](float)
    for synapses in (each for layer in lowered.layers for each in layer.synapses):
        source = lowered.types[synapses.source]
        for sender in sorted(source.origins.intersection(lowered.firing)):
            shape = source.shape
            reached = connections(as_conv(synapses, shape), shape) / math.prod(shape)
            costs[sender] += per_million * reached / 1e6
    return dict(costs)


class Penalised(torch.autograd.Function):
    """Values as they are. A loss that is made of them gets the penalty's gradient too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, penalty: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient.new_ones(())
