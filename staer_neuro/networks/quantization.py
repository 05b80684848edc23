"""Quantization-aware training: the weights of each pass are quantized as the export will do it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from staer_export.backends import number_formats
from staer_export.graph import Conv, Dense, Graph, LevelNorm, Neurons, Node, Norm, Readout
from staer_export.passes import lower
from staer_export.quantize import QuantizationOptions
from staer_export.quantize.layers import tied_layers
from staer_export.quantize.scales import top_level

from ..recipe import NetworkSettings
from .executor import Network

_TINY = 1e-12


def quantization_options(settings: NetworkSettings) -> QuantizationOptions:
    return QuantizationOptions(settings.weight_bits or 8, settings.round_by)


@dataclass
class _Folding:
    """The factors by which lowering multiplies a node's weights: a constant, and batch norms."""

    node: str
    fixed: Tensor  # broadcasts to the shape of the weights
    norms: tuple[str, ...]

    def factor(self, network: Network) -> Tensor:
        factor = self.fixed = self.fixed.to(network.head.device)  # copied once, not at each step
        for norm in (network.by_name[name] for name in self.norms):
            assert isinstance(norm, nn.BatchNorm2d) and norm.running_var is not None
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            factor = factor * gain.view(-1, *[1] * (factor.ndim - 1))
        return factor.abs().clamp(min=_TINY)


class QuantizedWeights:
    """A `Network.weight_transform` that quantizes, with a straight-through gradient.

    After batch norm is folded, the returned weights lie on an integer grid, which the export keeps.
    The transform has no state, so a run resumes exactly.
    """

    def __init__(self, graph: Graph, options: QuantizationOptions) -> None:
        lowered = lower(graph.rewritten(_neutral))
        self._top = top_level(options.bits)
        self._layers: dict[str, list[_Folding]] = {}
        first = {name: tied[0].name for name, tied in tied_layers(lowered).items()}
        for node in graph.nodes:
            if isinstance(node, Conv | Dense) and (found := _folding(node, graph, lowered)):
                layer, folding = found
                self._layers.setdefault(first.get(layer, layer), []).append(folding)
        by_channel = number_formats(lowered, options)[0].by == "channel"
        neurons = graph.neurons.items() if by_channel else ()
        self._by_channel = {name for name, each in neurons if not isinstance(each, Readout)}

    def __call__(self, network: Network) -> dict[str, Tensor]:
        result = {}
        for layer, foldings in self._layers.items():
            weights = [network.by_name[each.node].get_parameter("weight") for each in foldings]
            with torch.no_grad():
                factors = [each.factor(network) for each in foldings]
                quantized = self._quantized(weights, factors, layer in self._by_channel)
            for each, weight, value in zip(foldings, weights, quantized, strict=True):
                result[each.node] = value + (weight - weight.detach())
        return result

    def _quantized(
        self, weights: list[nn.Parameter], factors: list[Tensor], by_channel: bool
    ) -> list[Tensor]:
        folded = [weight * factor for weight, factor in zip(weights, factors, strict=True)]
        largest = torch.stack([w.abs().amax(tuple(range(1, w.ndim))) for w in folded])
        step = (largest.amax(0) if by_channel else largest.max()) / self._top
        # If all of a channel's weights round to 0, batch norm sees no variance and the channel
        # stops learning. Such a channel takes its largest weight as its step size.
        own = torch.where((largest / step).round() > 0, step, largest).clamp(min=_TINY**2)
        steps = (s.view(-1, *[1] * (w.ndim - 1)) for s, w in zip(own, folded, strict=True))
        return [(w / s).round() * (s / f) for w, s, f in zip(folded, steps, factors, strict=True)]


def _neutral(node: Node, _: object) -> Node:
    """Set weights and batch norm's gain to 1, so that lowering reveals its constant factors."""
    if isinstance(node, Norm):
        ones = np.ones_like(node.weight)
        return replace(node, weight=ones, running_var=ones, eps=0.0)
    if isinstance(node, Conv | Dense):
        return replace(node, weight=np.ones_like(node.weight))
    return node


def _folding(node: Conv | Dense, graph: Graph, lowered: Graph) -> tuple[str, _Folding] | None:
    """Return the node's lowered layer and its factors, or None if its weights merge with others."""
    path: dict[str, Node] = {}
    last: Node = node
    while not isinstance(last, Neurons):
        if last.name in path or not (readers := graph.readers(last.name)):
            return None
        path[last.name], last = last, readers[0]
        if isinstance(last, Conv | Dense | LevelNorm):
            return None
    synapses = next((each.synapses for each in lowered.layers if each.name == last.name), ())
    conv = next((s for s in synapses if isinstance(s, Conv) and s.name in path), None)
    if conv is None or conv.weight.size != node.weight.size:
        return None
    fixed = conv.weight.reshape(node.weight.shape) / lowered.types[conv.source].divisor
    if (fixed == fixed.flat[0]).all():
        fixed = fixed[(slice(1),) * fixed.ndim]
    norms = tuple(name for name, each in path.items() if isinstance(each, Norm))
    return last.name, _Folding(node.name, torch.tensor(fixed, dtype=torch.float32), norms)
