"""The quantized network, whose arithmetic is Loihi's. Most targets run exactly these numbers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from .graph import (
    INPUT,
    AlignedHead,
    Conv,
    Delay,
    IntegerAdaptiveLif,
    IntegerLif,
    IntegerReadout,
    Layer,
    Lif,
    Node,
    Pool,
    Product,
    Residual,
    Skip,
    Topology,
)
from .graph.base import require
from .graph.graph import infer_types
from .graph.neurons import FACTOR_BITS, FULL_LEAK, MAX_SPIKES, Adaptive, IntegerNeuron, Neuron
from .graph.types import ValueType
from .support import INTEGER_ROUTING

# The ranges that Lava declares for Loihi. Lava's simulator checks none of them.
MAX_WEIGHT = 254  # 8 bits with a sign, which Loihi reads as even numbers
MAX_ACTIVATION = 255  # an input, or a count of spikes
MAX_NARROW_SUM = 2**15 - 1  # the sum of a neuron's synapses in one step
MAX_BIAS = 2**12 - 1
MAX_THRESHOLD = {"hard": 2**16 - 1, "soft": 2**11 - 1, "subtract": 2**16 - 1}
MAX_STATE = 2**23 - 1  # a current or a potential
FRACTION_BITS = 6  # currents and potentials are kept in 64ths of a weight
MAX_LEVEL = MAX_STATE >> FRACTION_BITS  # a floor or a reset potential, in units of a weight
# A wider sum than Lava's. It is exact in float32, and fits 32 bits in 64ths with a state added.
MAX_WIDE_SUM = 2**24 - 1
# Neurons that fire several spikes a step may have a bias of many thresholds. With a narrow sum
# added, this one still fits a state.
MAX_COUNTING_BIAS = 2**16 - 1
# Adaptive neurons run on no Loihi, so their ranges are as wide as 32-bit arithmetic allows.
MAX_ADAPTIVE_STATE = 2**28 - 1
MAX_ADAPTIVE_BIAS = 2**22 - 1
MAX_ADAPTIVE_THRESHOLD = 2**18 - 1  # a sixteenth of the state's range
MAX_COUPLING = 2**31 - 1  # just under 4, beyond which no neuron is stable
CHUNK_STEPS = 32  # the number of steps whose activations a runtime holds at once
_MAX_STEPS = 4096
_MAX_BYTES = 8 << 30  # the memory that running one sample may take
_MAX_STRIDE = 2**30
_VECTOR = 32  # the C kernel pads its rows by up to this many values

MaxValues = dict[str, int]  # by node, the largest integer that it outputs


@dataclass(frozen=True)
class IntegerHead:
    """Every spike of the last node adds its channel's weight to a class's sum."""

    weight: np.ndarray  # [classes, channels]
    scale: float  # converts sums to logits, and includes the 1/(H·W) of average pooling

    def logits(self, sums: np.ndarray) -> np.ndarray:
        return (sums * self.scale).astype(np.float32)


@dataclass(frozen=True)
class IntegerGraph(Topology):
    """A graph of integer layers and of the routing nodes in `INTEGER_ROUTING`.

    Only the last node may be a readout. A sum pool's counts must fit a byte, except after neurons
    that fire several spikes a step, where the counts saturate at 255. A residual node's sum
    saturates at ±`MAX_LEVEL`, and can only be read by a `Skip` with a gain of 1.
    """

    head: IntegerHead | AlignedHead  # an aligned head runs on the host
    input_limit: int = 255  # input values are clipped to this
    input_shift: int = 0  # and then shifted right by this many bits, with rounding
    output_unit: float = 1.0  # for an aligned head, the real value of an output of 1

    def __post_init__(self) -> None:
        # The C kernels check nothing, so every range that they rely on is checked here.
        shape = self.input_shape
        require(len(shape) == 3 and all(_whole(n, 1, math.inf) for n in shape), f"input {shape}")
        require(_whole(self.steps, 1, _MAX_STEPS), f"{self.steps} steps")
        fits = _whole(self.input_limit, 1, MAX_ACTIVATION) and _whole(self.input_shift, 0, 7)
        require(fits, f"an input limit of {self.input_limit} and shift of {self.input_shift}")
        super().__post_init__()
        for delay in self.delays:
            holds = all(_whole(n, 1, math.inf) for n in delay.shape)
            require(holds, f"node {delay.name} has a shape of {delay.shape}")
        require(self._bytes() <= _MAX_BYTES, f"one sample needs over {_MAX_BYTES >> 30} GiB")
        # The neurons are checked first, because the other value ranges are derived from them.
        cells = (layer for layer in self.layers if layer.name not in self.residuals)
        checks = [(layer, _neuron_ranges(neuron_of(layer))) for layer in cells]
        for node, ranges in checks + [(node, self._ranges(node)) for node in self.nodes]:
            for name, holds in ranges:
                require(holds, f"layer {node.name} is outside the integer range for {name}")

    def _bytes(self) -> int:
        """Estimate the memory that one sample needs. Within `_MAX_BYTES`, offsets fit 31 bits."""
        weights = busiest = kept = 0
        for node in self.nodes:
            touched = math.prod(self.shapes[node.name])
            if isinstance(node, Layer):  # its state and its constants
                kept += 9 * 4 * touched
            elif isinstance(node, Delay):
                kept += 2 * node.steps * touched
            for part, source in zip(_parts(node), node.inputs, strict=True):
                channels, height, width = self.shapes[source]
                rows, columns = part.window.padding if isinstance(part, Conv | Pool) else (0, 0)
                touched += channels * (height + 2 * rows) * (width + 2 * columns) + _VECTOR
                if isinstance(part, Conv):
                    weights += part.weight[0].size * (len(part.weight) + _VECTOR)
            busiest = max(busiest, touched)
        activations = sum(map(math.prod, self.shapes.values()))
        sample = 2 * self.steps * math.prod(self.input_shape)
        chunk = min(self.steps, CHUNK_STEPS) * (activations + 8 * busiest)
        return sample + chunk + kept + 4 * weights

    def _ranges(self, node: Node) -> Iterator[tuple[str, bool]]:
        """Yield each check's name and result lazily, because a check assumes those before it."""
        windows = [part.window for part in _parts(node) if isinstance(part, Conv | Pool)]
        yield "strides", all(max(window.stride) <= _MAX_STRIDE for window in windows)
        if not isinstance(node, Layer):
            value = self.types[node.name]
            averages = isinstance(node, Pool) and node.kind == "average"
            yield "its kind", isinstance(node, INTEGER_ROUTING) and not averages
            if isinstance(node, Product):
                yield "spikes", value.is_whole and value.peak <= 1
            yield "counts", value.is_whole and self.max_values[node.name] <= MAX_ACTIVATION
            return
        for part in node.synapses:
            if part.source in self.residuals:
                yield "a residual's gain", isinstance(part, Skip) and _whole(part.gain, 1, 1)
                continue
            if isinstance(part, Conv):
                yield "its kind", part.bias is None and isinstance(part.groups, Integral)
            else:
                yield "its kind", isinstance(part, Skip) and np.ndim(part.gain) == 0
            weight = np.asarray(part.weight if isinstance(part, Conv) else part.gain)
            yield "weights", _within(weight, MAX_WEIGHT)
            yield "even weights", np.array_equal(weight, weight.astype(np.int16) & -2)
        yield "summed input", largest_input(node, self.max_values) <= MAX_WIDE_SUM
        yield "bias", _within(node.bias, max_bias_of(node.neuron)) and not np.any(node.bias % 1)
        if isinstance(node.neuron, IntegerReadout):
            yield "a readout's place", node.name == self.output and not self.readers(node.name)
        yield "a residual's place", node.name != self.output or node.name not in self.residuals

    @cached_property
    def types(self) -> dict[str, ValueType]:
        return infer_types(self, int(self.quantize_input(np.array(MAX_ACTIVATION))))

    @cached_property
    def max_values(self) -> MaxValues:
        return max_values_of(self, self.types)

    def is_wide(self, layer: Layer) -> bool:
        """Whether the layer's summed input may need more than the 16 bits that Lava has for it."""
        return largest_input(layer, self.max_values) > MAX_NARROW_SUM

    def quantize_input(self, frames: np.ndarray) -> np.ndarray:
        """Clip and shift pixel values or counts, 0 to 255, to what the first layer reads."""
        limited = np.clip(frames, 0, self.input_limit).astype(np.uint8, copy=False)
        if not self.input_shift:
            return limited
        halves = limited >> (self.input_shift - 1)
        return halves - (halves >> 1)  # a half rounds up, and nothing overflows a byte

    def logits(self, counts: np.ndarray) -> np.ndarray:
        """Compute logits from the last node's sum over positions, `[..., channels]`."""
        if isinstance(self.head, IntegerHead):
            return self.head.logits(counts @ self.head.weight.T.astype(np.float64))
        _, height, width = self.shapes[self.output]
        return self.head.logits(counts.astype(np.float32) / (height * width / self.output_unit))


def neuron_of(layer: Layer) -> IntegerNeuron:
    """The layer's neurons as a kernel runs them: a residual node is a readout with no memory."""
    if isinstance(layer.neuron, Residual):
        return IntegerReadout(FULL_LEAK)
    if not isinstance(layer.neuron, IntegerNeuron):
        raise ValueError(f"layer {layer.name} has no integer neurons")
    return layer.neuron


def max_bias_of(neuron: Neuron) -> int:
    if isinstance(neuron, Adaptive):
        return MAX_ADAPTIVE_BIAS
    counts = isinstance(neuron, Lif | IntegerLif) and neuron.max_spikes > 1
    return MAX_COUNTING_BIAS if counts else MAX_BIAS


def max_state_of(neuron: Neuron) -> int:
    return MAX_ADAPTIVE_STATE if isinstance(neuron, Adaptive) else MAX_STATE


def max_values_of(graph: Topology, types: dict[str, ValueType]) -> MaxValues:
    """The value ranges that the graph's `types` imply, once it is computed in integers."""

    def largest(name: str, value: ValueType) -> int:
        if not value.is_whole:  # a readout counts as 1, because no synapse reads it
            return MAX_LEVEL if name in graph.residuals else 1
        # Pools of bursts saturate. Every other count has to fit a byte as it is.
        has_bursts = any(types[origin].peak > 1 for origin in value.origins - {INPUT})
        return max(1, int(min(value.peak, MAX_ACTIVATION) if has_bursts else value.peak))

    return {name: largest(name, value) for name, value in types.items()}


def largest_input(layer: Layer, max_values: MaxValues) -> float:
    """The most that the layer's synapses can add to a neuron, or take from it, in one step."""
    rows = [
        np.float64(max_values[s.source])
        * (s.weight if isinstance(s, Conv) else np.full(len(layer.bias), s.gain))
        for s in layer.synapses
    ]
    return largest_sum(np.concatenate([row.reshape(len(row), -1) for row in rows], axis=1))


def largest_sum(rows: np.ndarray) -> float:
    rows = rows.astype(np.float64)
    return float(max(rows.clip(min=0).sum(axis=1).max(), -rows.clip(max=0).sum(axis=1).min()))


def _neuron_ranges(neuron: IntegerNeuron) -> Iterator[tuple[str, bool]]:
    if isinstance(neuron, IntegerAdaptiveLif):
        decays = neuron.decay, neuron.adaptation_decay
        yield "decay", all(_all_whole(each, 0, 2**FACTOR_BITS) for each in decays)
        yield "coupling", _all_whole(neuron.coupling, -MAX_COUPLING, MAX_COUPLING)
        yield "jump", _all_whole(neuron.jump, -MAX_ADAPTIVE_STATE, MAX_ADAPTIVE_STATE)
        yield "threshold", _all_whole(neuron.threshold, 1, MAX_ADAPTIVE_THRESHOLD)
        return
    yield "leak", _all_whole(neuron.leak, 0, FULL_LEAK - 1)
    yield "a current's leak", _all_whole(neuron.current_leak, 1, FULL_LEAK)
    if isinstance(neuron, IntegerLif):
        yield "threshold", _all_whole(neuron.threshold, 1, MAX_THRESHOLD.get(neuron.reset, 0))
        yield "spikes in a step", _whole(neuron.max_spikes, 1, MAX_SPIKES)
        yield "floor", neuron.floor is None or _all_whole(neuron.floor, -MAX_LEVEL, MAX_LEVEL)
        yield "what a reset leaves", _all_whole(neuron.reset_to, -MAX_LEVEL, MAX_LEVEL)


def _parts(node: Node) -> tuple[Node | Skip, ...]:
    """For each of the node's inputs, the synapses or the node that reads it."""
    return node.synapses if isinstance(node, Layer) else (node,) * len(node.inputs)


def _whole(value: Any, lowest: int, highest: float) -> bool:
    return isinstance(value, Integral) and lowest <= int(value) <= highest


def _all_whole(value: Any, lowest: int, highest: int) -> bool:
    ends = (value.min(), value.max()) if isinstance(value, np.ndarray) else (value,)
    return all(_whole(end, lowest, highest) for end in ends)


def _within(values: np.ndarray, limit: int) -> bool:
    return values.dtype.kind in "iuf" and bool(np.abs(values, dtype=np.float64).max() <= limit)
