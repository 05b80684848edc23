"""Convert a trained ReLU network to spiking neurons, calibrated on real samples.

An IF neuron fires in proportion to the ReLU of a steady input. The pass runs the ANN and the
spiking network side by side, and fits each layer to the ANN's values there. So each layer also
makes up for the errors of those before it (Li et al., 2021).
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from staer_export.bundle.manifest import LayerConversion
from staer_export.graph import (
    INPUT,
    ClippedRelu,
    Concat,
    Conv,
    Flatten,
    Graph,
    Lif,
    LinearHead,
    Neurons,
    Node,
    Pad,
    Pool,
    Scale,
    ValueType,
)
from staer_export.graph.builder import GraphBuilder
from staer_export.integer import MAX_ACTIVATION
from staer_export.passes.ann import folded
from staer_export.passes.lowering import dense_as_conv

from .kernels.neuron import Neuron
from .kernels.plain import PlainKernel
from .operators import module_for

_SAMPLES = 8, 512  # the fewest and the most that are calibrated on
_MAX_VALUES = 1 << 26  # in the largest layer, over all samples and steps
_FITTED_VALUES = 2048  # of each channel, from which its threshold is chosen
# The ranges to try, as shares of a channel's largest value. A hard reset discards what exceeds the
# threshold, which is less at lower rates.
_RANGES, _RANGES_IF_HARD = np.geomspace(1.25, 0.1, 16), np.geomspace(2.5, 0.1, 20)
# Later classes may drive a channel harder than the calibration samples do. So this share of its
# values is assumed to be as large as the largest, and that at least the layer's mean.
_UNSEEN = 1e-3
_HEAD_RIDGE = 0.1  # keeps the head near the ANN's, in units of the features' total variance
_TINY = 1e-12


def calibration_count(ann: Graph, steps: int) -> int:
    largest = max(map(math.prod, ann.shapes.values()))
    return int(np.clip(_MAX_VALUES // (largest * steps), *_SAMPLES))


@torch.no_grad()
def convert(
    ann: Graph, head_bias: np.ndarray, samples: np.ndarray, neuron: Lif, steps: int
) -> tuple[Graph, list[LayerConversion]]:
    """Replace each ReLU by `neuron`, whose threshold is 1, and say what that cost in each layer.

    `ann` and `head_bias` come from `split_classifier`. `samples` are images, `[N, 1, C, H, W]`.
    """
    converter = _Converter(dense_as_conv(ann), neuron, steps)
    last = converter.run(torch.from_numpy(samples[:, 0]).float())
    names = list(converter.builder.nodes)
    order, head = names[: names.index(last.node) + 1], _fitted_head(ann, head_bias, last)
    graph = folded(converter.builder.graph(order, steps, ann.input_rms, head))
    return graph, [row for row in converter.layers if row.layer in graph.by_name]


@dataclass(frozen=True)
class _Value:
    """A value of the ANN, and the node of the spiking network that stands for it.

    The ANN's value is about `gain` times the node's mean over the steps, plus `shift`.
    """

    wanted: Tensor  # the ANN's value, `[N, C, H, W]`
    node: str
    actual: Tensor  # the node's output, `[steps·N, C, H, W]`, or one step if all are alike
    gain: Tensor  # `[C, 1, 1]`, like `shift`
    shift: Tensor

    @classmethod
    def plain(cls, wanted: Tensor, node: str, actual: Tensor) -> Self:
        ones = torch.ones(wanted.shape[1], 1, 1)
        return cls(wanted, node, actual, ones, 0 * ones)

    @property
    def by_step(self) -> Tensor:
        return self.actual.unflatten(0, (-1, len(self.wanted)))


class _Converter:
    def __init__(self, ann: Graph, neuron: Lif, steps: int) -> None:
        self._ann, self._neuron, self._steps = ann, neuron, steps
        self._kernel = PlainKernel(Neuron(1.0, 1.0, neuron.reset, max_spikes=neuron.max_spikes))
        self._values: dict[str, _Value] = {}  # by the ANN's nodes
        self._rng = np.random.default_rng(0)
        # Some chips have no biases, so an ANN without any must not be given some.
        self._has_biases = any(map(_has_bias, ann.nodes))
        self.builder = GraphBuilder(ann.input_shape, ann.shapes)
        self.builder.types[INPUT] = ValueType.of_input(ann.input_shape, MAX_ACTIVATION)
        self.layers: list[LayerConversion] = []

    def run(self, pixels: Tensor) -> _Value:
        """Build the spiking network, and return the value that its head reads."""
        self._values[INPUT] = _Value.plain(pixels, INPUT, pixels)
        unread = Counter(name for node in self._ann.nodes for name in node.inputs)
        for node in self._ann.nodes:
            self._values[node.name] = self._converted(node)
            if unread[node.name] > 1:  # or else each reader would get a copy of its synapses
                self._as_spikes(node.name)
            unread.subtract(node.inputs)
            for name in {name for name in node.inputs if not unread[name]}:
                del self._values[name]
        return self._as_spikes(self._ann.output, of_neurons=True)

    def _converted(self, node: Node) -> _Value:
        source = self._values[node.inputs[0]]
        if isinstance(node, Neurons):
            ceiling = node.neuron.ceiling if isinstance(node.neuron, ClippedRelu) else math.inf
            return self._rectified(node.name, source, ceiling)
        wanted = module_for(node, torch.float32)(*(self._values[n].wanted for n in node.inputs))
        match node:
            case Scale() if node.is_by_channel:
                return _times(replace(source, wanted=wanted), node.gain, node.shift)
            case Conv():
                return self._weighted(node, wanted)
            case Pool():
                return self._pooled(node, wanted)
            case Flatten():
                source, area = self._as_spikes(node.source), math.prod(source.wanted.shape[2:])
                gain, shift = (x.repeat_interleave(area, 0) for x in (source.gain, source.shift))
                return replace(self._added(node, wanted, source), gain=gain, shift=shift)
            case Concat():
                parts = [self._as_spikes(name, of_neurons=True, joined=True) for name in node.parts]
                gains, shifts = zip(*((part.gain, part.shift) for part in parts), strict=True)
                joined = self._added(node, wanted, *parts)
                return replace(joined, gain=torch.cat(gains), shift=torch.cat(shifts))
        return self._added(node, wanted, *(self._scaled(self._values[n]) for n in node.inputs))

    def _added(self, node: Node, wanted: Tensor, *inputs: _Value) -> _Value:
        """Add a node to the spiking network, and run it."""
        name = self.builder.add(node.reading(*(each.node for each in inputs)))
        rows = max(len(each.actual) for each in inputs)
        given = (torch.cat([each.actual] * (rows // len(each.actual))) for each in inputs)
        return _Value.plain(wanted, name, module_for(node, torch.float32)(*given))

    def _scaled(self, value: _Value) -> _Value:
        """Apply the value's gain and shift in a node, which is folded into weights at the end."""
        if (value.gain == 1).all() and not value.shift.any():
            return value
        name = self.builder.unused_name(f"{value.node}.scale")
        scale = Scale(name, value.node, value.gain.numpy(), value.shift.numpy())
        return self._added(scale, value.wanted, value)

    def _as_spikes(self, name: str, of_neurons: bool = False, joined: bool = False) -> _Value:
        """Give a value neurons of its own, unless it is spikes, pooled spikes or the input."""
        kind = self.builder.types[self._values[name].node]
        if not kind.is_whole or (of_neurons and kind.is_input) or (joined and kind.divisor > 1):
            self._values[name] = self._above_least(name)
        return self._values[name]

    def _above_least(self, name: str) -> _Value:
        """Let neurons carry a value of either sign: x = ReLU(x − least) + least."""
        value = self._values[name]
        least = value.wanted.amin((0, 2, 3)).clamp(max=0)[:, None, None]
        raised = replace(value, wanted=value.wanted - least, shift=value.shift - least)
        spikes = self._rectified(self.builder.unused_name(f"{name}.spikes"), raised)
        return replace(spikes, wanted=value.wanted, shift=least)

    def _weighted(self, node: Conv, wanted: Tensor) -> _Value:
        source = self._as_spikes(node.source)
        if not (any(node.window.padding) and source.shift.any()):
            return self._added(node, wanted, self._scaled(source))
        # Integer targets pad with silence, which here doesn't stand for the ANN's zeros.
        if source.node == INPUT and self._neuron.max_spikes == 1:
            # A black border costs less accuracy than turning the pixels into single spikes.
            pad = Pad(self.builder.unused_name("padded"), INPUT, node.window.padding)
            padded = _times(self._added(pad, source.wanted, source), source.gain, source.shift)
            return self._added(replace(node, padding=0), wanted, self._scaled(padded))
        # A neuron for each sign makes silence mean zero: x = ReLU(x) − ReLU(−x).
        signs = np.tile(np.array([1, -1], np.float32), len(source.gain))[:, None, None]
        name = self.builder.unused_name(f"{node.name}.signs")
        split = Conv(name, source.node, signs[:, None], groups=len(source.gain))
        both = module_for(split, torch.float32)(source.wanted)
        signed = self._added(split, both, self._scaled(source))
        halves = self._rectified(self.builder.unused_name(f"{node.name}.on_off"), signed)
        weight = node.weight.repeat(2, axis=1) * signs[: 2 * node.weight.shape[1]]
        return self._added(replace(node, weight=weight), wanted, self._scaled(halves))

    def _pooled(self, pool: Pool, wanted: Tensor) -> _Value:
        source, window = self._values[pool.source], pool.window
        kind, terms = self.builder.types[source.node], window.area if pool.kind == "sum" else 1
        if pool.kind == "max":
            if not kind.is_whole or (source.gain < 0).any():
                source = self._above_least(pool.source)
        else:
            folds = isinstance(self.builder.nodes.get(source.node), Conv)
            fits_a_byte = kind.is_whole and kind.peak * window.area <= MAX_ACTIVATION
            pads_wrongly = any(window.padding) and (folds or source.shift.any())
            if pads_wrongly or not (folds or fits_a_byte):  # then it needs synapses
                weight = np.full((len(source.gain), 1, *window.size), terms / window.area, "f4")
                conv = Conv(pool.name, pool.source, weight, None, *window[1:], len(weight))
                return self._weighted(conv, wanted)
        return _times(self._added(pool, wanted, source), source.gain, source.shift * terms)

    def _rectified(self, name: str, source: _Value, ceiling: float = math.inf) -> _Value:
        """Add neurons that stand for the ReLU of `source`."""
        count, _, height, width = source.wanted.shape
        drawn = self._rng.permutation(count * height * width)[:_FITTED_VALUES]
        n, y, x = np.unravel_index(drawn, (count, height, width))
        # The drawn positions become samples of one position each.
        exact = source.wanted[n, :, y, x][..., None, None]
        inputs = source.by_step.permute(0, 1, 3, 4, 2)[:, n, y, x][..., None, None]
        if self._has_biases:
            source = _times(source, *_matching(inputs.mean(0) * source.gain + source.shift, exact))
        wanted = source.wanted.clamp(0, ceiling)
        threshold, worth = self._thresholds(
            (inputs * source.gain + source.shift).flatten(0, 1),
            exact.clamp(0, ceiling),
            wanted.amax((0, 2, 3))[:, None, None],
            ceiling,
        )
        drive = self._scaled(_times(source, 1 / threshold, self._head_start))
        self.builder.add(Neurons(name, drive.node, self._neuron))
        value = _Value(wanted, name, self._fired(drive.actual, count), worth, 0 * worth)
        rates, active = value.by_step.mean(0), wanted.count_nonzero().clamp(min=1)
        figures = {
            "spikes": rates.mean() * self._steps,
            "values_clipped": (wanted > threshold * self._neuron.max_spikes).sum() / active,
            "error": (rates * worth - wanted).norm() / (wanted.norm() + _TINY),
        }
        rounded = {key: float(f"{figure:.4g}") for key, figure in figures.items()}
        self.layers.append(LayerConversion(layer=name, **rounded))
        return value

    @property
    def _head_start(self) -> float:
        """A bias that adds up to half a threshold, so that a count is rounded to the nearest."""
        return 0.5 / self._steps if self._has_biases else 0.0

    def _thresholds(
        self, currents: Tensor, wanted: Tensor, largest: Tensor, ceiling: float
    ) -> tuple[Tensor, Tensor]:
        """Return each channel's threshold of least squared error, and what its spikes are worth."""
        most, largest = self._neuron.max_spikes, largest.clamp(min=float(largest.mean()) or 1.0)
        shares = _RANGES_IF_HARD if self._neuron.reset == "hard" else _RANGES
        ranges = torch.stack([(largest * share).clamp(max=ceiling) for share in shares])
        errors, worths = torch.empty(2, *ranges.shape)
        for index, reach in enumerate(ranges):
            spikes = self._fired(currents * (most / reach) + self._head_start, len(wanted))
            rates = spikes.unflatten(0, (self._steps, -1)).mean(0)
            # In a channel that hardly fires, a spike is worth a threshold.
            worth = ((rates * wanted).sum(0) + 1e-3 * reach / most) / (rates.square().sum(0) + 1e-3)
            unseen = _UNSEEN * (largest - reach).clamp(min=0).square()
            errors[index], worths[index] = (rates * worth - wanted).square().mean(0) + unseen, worth
        if most == 1:
            # Loihi's channels share one scale, where a low threshold coarsens the others' weights.
            chosen = ranges.gather(0, errors.argmin(0, keepdim=True))[0]
            usual = (chosen[wanted.any(0)] if wanted.any() else chosen).median()
            errors[ranges < ranges[0].clamp(max=usual)] = math.inf
        best = errors.argmin(0, keepdim=True)
        return ranges.gather(0, best)[0] / most, worths.gather(0, best)[0].clamp(min=0)

    def _fired(self, currents: Tensor, samples: int) -> Tensor:
        return self._kernel(currents, None, None, self._steps, len(currents) == samples)


def _times(value: _Value, gain: object, shift: object) -> _Value:
    """Scale and shift what the spiking network's node stands for."""
    factor, more = (torch.as_tensor(each, dtype=torch.float32) for each in (gain, shift))
    return replace(value, gain=value.gain * factor, shift=value.shift * factor + more)


def _matching(actual: Tensor, exact: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gain and shift that give each channel the ANN's mean and deviation."""
    spread = actual.std(0, correction=0)
    varies = spread > 1e-3 * spread.mean()
    gain = torch.where(varies, exact.std(0, correction=0) / spread, 1).clamp(0.5, 2)
    return gain, exact.mean(0) - gain * actual.mean(0)


def _fitted_head(ann: Graph, bias: np.ndarray, last: _Value) -> LinearHead:
    """Move the ANN's head so that it gives the ANN's logits from spikes, and without a bias."""
    features = last.by_step.mean((0, 3, 4)).double().numpy()
    start = ann.head.weight * last.gain.flatten().numpy()
    logits = ann.head.logits(last.wanted.mean((2, 3)).numpy()) + bias
    ridge = (_HEAD_RIDGE * features.var(axis=0).sum() + 1e-6) * np.eye(len(features))
    duals = np.linalg.solve(features @ features.T + ridge, logits - features @ start.T)
    return LinearHead((start + duals.T @ features).astype(np.float32))


def _has_bias(node: Node) -> bool:
    bias = node.shift if isinstance(node, Scale) else getattr(node, "bias", None)
    return bias is not None and bool(np.any(bias))
