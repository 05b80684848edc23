"""Gathers the statistics of inputs and activations that the quantizer is calibrated with."""

import math
from collections import defaultdict

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from staer_datasets.frames import steps_between
from staer_export.graph import Conv, Graph, Layer, Residual
from staer_export.integer import MAX_ACTIVATION
from staer_export.quantize import Calibration, Quantization
from staer_export.quantize.layers import integrator_of, sees_background
from staer_export.quantize.options import Moments

from ..backends.integer.runtime import IntegerRuntime
from ..runtime import CHUNK_STEPS, chunks

_BLOCK = 512  # inputs per block of second moments; memory grows with the square of this
_PATCHES = 8192  # the approximate number of input patches that are sampled for a convolution
_EXACT_IN_FLOAT32 = 2**24
_RESTING = 0.25  # a vector is a signal if less than this share of its values equals the background


def histogram_of(samples: np.ndarray, steps: int) -> np.ndarray:
    """Return the share of the input values that equals each number from 0 to 255."""
    counts = np.zeros(MAX_ACTIVATION + 1)
    for sample in samples:
        frames = steps_between(sample[None], steps, 0, steps)
        counts += np.bincount(frames.ravel(), minlength=len(counts))
    return counts / counts.sum()


def input_statistics(samples: np.ndarray, steps: int) -> Calibration:
    """Describe the input. The background is each channel's median, its usual empty value."""
    frames = steps_between(samples, steps, 0, steps)
    background = np.quantile(frames, 0.5, axis=(0, 1, 3, 4), method="lower").astype(np.int64)
    powers = [np.square(each - background[:, None, None]).mean() for each in frames]
    is_vector = frames.shape[3:] == (1, 1)
    is_signal = is_vector and bool(np.mean(frames == background[:, None, None]) < _RESTING)
    histogram = histogram_of(samples, steps)
    return Calibration(histogram, background, math.sqrt(np.mean(powers)), is_signal)


def activation_statistics(
    quantization: Quantization, graph: Graph, samples: np.ndarray, background: np.ndarray
) -> tuple[dict[str, Moments], dict[str, int]]:
    """Measure each layer's second moments of input, and its most spikes per neuron in a step."""
    runtime, rng = IntegerRuntime(quantization.graph, threads=1), np.random.default_rng(0)
    level = quantization.graph.quantize_input(background)
    watched = {
        (layer.name, index): _InputMoments(
            conv, _span(layer), level if sees_background(layer, conv) else 0
        )
        for layer in graph.layers
        for index, conv in enumerate(layer.synapses)
        if isinstance(conv, Conv)
    }
    most: dict[str, int] = defaultdict(int)
    for start in range(0, len(samples), runtime.batch_size):
        batch = samples[start : start + runtime.batch_size]
        patches = math.ceil(_PATCHES * len(batch) / len(samples) / len(chunks(graph.steps)))
        for _, outputs in runtime.activity_in_chunks(batch):
            for inputs in watched.values():
                source = inputs.conv.source
                inputs.add(outputs[source], quantization.units[source], patches, rng)
            for name in graph.firing:
                most[name] = max(most[name], int(outputs[name].max()))
    moments = {
        layer.name: [
            watched[layer.name, index].moments() if isinstance(each, Conv) else []
            for index, each in enumerate(layer.synapses)
        ]
        for layer in graph.layers
    }
    return moments, most


def _span(layer: Layer) -> int:
    """Estimate over how many steps a layer's potentials add up input, and so its errors too."""
    if isinstance(layer.neuron, Residual):
        return 1
    neuron = integrator_of(layer.neuron)
    slowest = max(np.mean(neuron.decay), np.mean(neuron.current_decay))
    return round(1 / max(1 - float(slowest), 1 / CHUNK_STEPS))


class _InputMoments:
    """Accumulates the second moments of a convolution's input, less each channel's `level`."""

    def __init__(self, conv: Conv, span: int, level: np.ndarray | int) -> None:
        self.conv, self._span, self._count = conv, span, 0
        self._level = np.asarray(level, np.int16)
        size, area = conv.weight[0].size, conv.window.area
        blocks = np.array_split(np.arange(size), math.ceil(size / _BLOCK))
        # Patches are quickest to gather with channels last. So the products are summed in that
        # order, over the whole channels that a block touches, and are put in order at the end.
        self._channels = [range(each[0] // area, each[-1] // area + 1) for each in blocks]
        self._places = [
            block % area * len(channels) + block // area - channels.start
            for block, channels in zip(blocks, self._channels, strict=True)
        ]
        self._sums = [np.zeros((conv.groups, *[area * len(each)] * 2)) for each in self._channels]

    def add(self, values: np.ndarray, unit: float, most: int, rng: np.random.Generator) -> None:
        """Add up to `most` random patches of `values`, which has the shape `[N, T, C, H, W]`."""
        span, groups = min(self._span, values.shape[1]), self.conv.groups
        whole = np.moveaxis(values[:, : values.shape[1] // span * span], 2, 4)
        spans = whole.reshape(-1, span, *whole.shape[2:])
        size, (down, across), (rows, columns) = self.conv.window
        padding = (0, 0), (rows, rows), (columns, columns), (0, 0)
        maps = np.pad(spans.sum(axis=1, dtype=np.int16), padding)
        if self._level.any():
            maps -= span * self._level
        windows = sliding_window_view(maps, size, axis=(1, 2))[:, ::down, ::across]
        places = windows.shape[:3]
        drawn = rng.choice(math.prod(places), min(most, math.prod(places)), replace=False)
        patches = np.moveaxis(windows, 3, 5)[np.unravel_index(drawn, places)]
        by_group = np.moveaxis(patches.reshape(len(drawn), math.prod(size), groups, -1), 2, 0)
        # Products of whole numbers are exact, whatever order the threads add them in.
        largest = len(drawn) * max(int(patches.max()), -int(patches.min())) ** 2
        dtype: type[np.floating] = np.float32 if largest <= _EXACT_IN_FLOAT32 else np.float64
        for total, channels in zip(self._sums, self._channels, strict=True):
            part = by_group[..., channels.start : channels.stop].astype(dtype, order="C")
            part = part.reshape(groups, len(drawn), -1)
            total += np.multiply(part.swapaxes(1, 2) @ part, (unit / span) ** 2, dtype=np.float64)
        self._count += len(drawn)

    def moments(self) -> list[np.ndarray]:
        pairs = zip(self._sums, self._places, strict=True)
        return [total.take(places, 1).take(places, 2) / self._count for total, places in pairs]
