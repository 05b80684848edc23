"""Putting an untrained graph together, node by node. Each method returns its last node's name."""

import math
from typing import Literal

import numpy as np

from staer_export.graph import (
    INPUT,
    Conv,
    Dense,
    Graph,
    LevelNorm,
    Lif,
    Neurons,
    Norm,
    Pad,
    Pair,
    Pool,
    Relu,
    Shape,
    Standardise,
)
from staer_export.graph.builder import GraphBuilder

from ..recipe import NetworkSettings


class NetworkBuilder(GraphBuilder):
    def __init__(self, settings: NetworkSettings, input_shape: Shape, seed: int) -> None:
        super().__init__(input_shape)
        self.settings = settings
        self._rng = np.random.default_rng(seed)
        self._mean, self._std = (
            np.full(input_shape[0], values, np.float32)
            for values in (settings.mean or 0.0, settings.std or 255.0)
        )
        mean, std = self._mean.astype(np.float64), self._std.astype(np.float64)
        self.input_rms = float(np.sqrt(np.mean(mean**2 + std**2)))

    def stem(self, name: str, channels: int) -> str:
        """A 3×3 layer on the input. Padding comes before scaling, which then folds exactly."""
        is_padded = self.settings.stem_padding is not False
        x = self.add(Pad("padded", INPUT, 1)) if is_padded else INPUT
        x = self.add(Standardise("standardised", x, self._mean, self._std))
        x = self.conv(name, x, channels, 3, self.settings.stem_stride, padding=0)
        return self.neurons(name, self.norm(name, x))

    def conv(
        self, name: str, source: str, channels: int, size: int, stride: int, padding: int | Pair
    ) -> str:
        weight = initial_weights((channels, self.shape_of(source)[0], size, size), self._rng)
        return self.add(Conv(f"{name}_conv", source, weight, None, stride, padding))

    def dense(self, name: str, source: str, length: int) -> str:
        weight = initial_weights((length, self.shape_of(source)[0]), self._rng)
        return self.add(Dense(f"{name}_dense", source, weight))

    def norm(self, name: str, source: str, weight: float = 1.0, bias: float = 0.0) -> str:
        arrays = (np.full(self.shape_of(source)[0], v, np.float32) for v in (weight, bias, 0, 1))
        return self.add(Norm(f"{name}_norm", source, *arrays))  # type: ignore[arg-type]

    def level_norm(self, name: str, source: str, weight: float) -> str:
        conv = self.nodes[source]
        assert isinstance(conv, Conv)
        arrays = (np.full(self.shape_of(source)[0], v, np.float32) for v in (weight, 0, 0, 1))
        return self.add(LevelNorm(f"{name}_norm", source, conv.source, *conv.window, *arrays))  # type: ignore[arg-type]

    def halved(self, source: str, kind: Literal["average", "max"]) -> str:
        _, height, width = self.shape_of(source)
        size = min(2, height), min(2, width)
        return self.add(Pool(f"{source}_pool", source, kind, size, size))

    def neurons(self, name: str, source: str, leaks: bool = True) -> str:
        asked = self.settings
        if asked.ann:
            return self.add(Neurons(name, source, Relu()))
        floor = None if asked.floor is None else asked.floor * asked.threshold
        decay, most = asked.decay if leaks else 1.0, asked.max_spikes or 1
        lif = Lif(decay, asked.threshold, asked.reset, max_spikes=most, floor=floor)
        return self.add(Neurons(name, source, lif))

    def finish(self) -> Graph:
        return self.graph(self.nodes, self.settings.steps or 1, self.input_rms)


def initial_weights(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """torch's default distribution, drawn without touching its global generator."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    return rng.uniform(-bound, bound, shape).astype(np.float32)
