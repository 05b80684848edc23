"""The built-in networks. Each is a function that takes a `NetworkBuilder` and returns a graph."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from staer_export.graph import (
    INPUT,
    Add,
    Conv,
    Dense,
    Flatten,
    Graph,
    LevelNorm,
    Lif,
    Neurons,
    Norm,
    Pad,
    Pair,
    Pool,
    Product,
    Relu,
    Residual,
    Scale,
    Shape,
    Standardise,
)
from staer_export.graph.builder import GraphBuilder
from staer_export.graph.neurons import AdaptiveLif

from ..recipe import NetworkSettings
from ..recipe.defaults import DEPTH, LAYERS

_CONVNET_SIDE, _VGG_SIDE = 8, 4  # the longest side of the feature map that the dense layer reads
_SPECK_SIDE = 4  # the longest side of the feature map that the head reads
# The initial spread of Speck's input currents, in thresholds. A small one makes the order of events
# matter less. The last layer's is larger, since the head needs many spikes.
_SPREAD, _LAST_SPREAD = 0.25, 1.0
_TOKEN_SIDE = 8  # the longest side of the token map, so that a count of tokens fits a byte
_EXPANSION = 4  # the residual's width over the first stage's, and the MLP's over the residual's
_CURRENT_BASED = Lif(0.8, 1.0, "hard", current_decay=0.5)  # in `temporal`, for Lava and NIR
_ADAPTIVE_GAIN, _LIF_GAIN = 3.0, 0.3  # the initial spread of their input currents, in thresholds
_GATE = Lif(0.5, 0.5, "hard")  # fires in a channel if any token spikes in both key and value


class NetworkBuilder(GraphBuilder):
    """Builds an untrained graph. A method that adds nodes returns the last node's name."""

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
        """Add the first 3×3 layer. It pads before it standardises, so the scaling folds exactly."""
        is_padded = self.settings.stem_padding is not False
        x = self.add(Pad("padded", INPUT, 1)) if is_padded else INPUT
        x = self.conv(name, self.standardised(x), channels, 3, self.settings.stem_stride, padding=0)
        return self.neurons(name, self.norm(name, x))

    def standardised(self, source: str) -> str:
        return self.add(Standardise("standardised", source, self._mean, self._std))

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
        decay, max_spikes = asked.decay if leaks else 1.0, asked.max_spikes or 1
        lif = Lif(decay, asked.threshold, asked.reset, max_spikes=max_spikes, floor=floor)
        return self.add(Neurons(name, source, lif))

    def adaptive(self, count: int) -> AdaptiveLif:
        """Draw different constants for each neuron, so that a layer spans many time scales."""

        def drawn(low: float, high: float) -> np.ndarray:
            return self._rng.uniform(low, high, (count, 1, 1)).astype(np.float32)

        decay, slow_decay = (1 / (1 + np.exp(-drawn(*logits))) for logits in ((0, 2.5), (1.5, 3.5)))
        return AdaptiveLif(decay, slow_decay, drawn(0, 10), drawn(0, 7), self.settings.threshold)

    def finish(self) -> Graph:
        return self.graph(self.nodes, self.settings.steps or 1, self.input_rms)


def initial_weights(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Draw from torch's default distribution, without touching torch's global generator."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    return rng.uniform(-bound, bound, shape).astype(np.float32)


def resnet19(build: NetworkBuilder) -> Graph:
    return _resnet(build, stages=(3, 3, 2))


def resnet18(build: NetworkBuilder) -> Graph:
    return _resnet(build, stages=(2, 2, 2, 2))


def _resnet(build: NetworkBuilder, stages: tuple[int, ...]) -> Graph:
    x = build.stem("stem", build.settings.width)
    strides = [2 if stage and not i else 1 for stage, n in enumerate(stages) for i in range(n)]
    for number, stride in enumerate(strides, 1):
        x = _resnet_block(build, f"block{number}", x, stride)
    return build.finish()


def _resnet_block(build: NetworkBuilder, name: str, source: str, stride: int) -> str:
    settings, channels = build.settings, build.shape_of(source)[0] * stride
    first, second, side = f"{name}a", f"{name}b", f"{name}_shortcut"
    x = build.norm(first, build.conv(first, source, channels, 3, stride, padding=1))
    x = build.conv(second, build.neurons(first, x), channels, 3, 1, padding=1)
    if settings.init == "identity" and not settings.ann:
        # With a small gain and this bias, a spike on the shortcut just passes the threshold.
        # Otherwise little of the input reaches the head at first, and short tasks are never learnt.
        x = build.norm(second, x, weight=0.3, bias=settings.threshold - 0.7)
    else:
        x = build.norm(second, x)
    if stride > 1:
        source = build.norm(side, build.conv(side, source, channels, 1, stride, padding=0))
    return build.neurons(second, build.add(Add(f"{name}_sum", (x, source))))


def convnet(build: NetworkBuilder) -> Graph:
    return _convnet(build, _CONVNET_SIDE, depth=1)


def vgg(build: NetworkBuilder) -> Graph:
    """A deeper `convnet`, in the manner of VGG (Simonyan and Zisserman, 2015)."""
    return _convnet(build, _VGG_SIDE, build.settings.depth or DEPTH)


def _convnet(build: NetworkBuilder, side: int, depth: int) -> Graph:
    """Stages of convolutions that end in pooling, until the map fits `side`, and a dense layer."""
    width, stage = build.settings.width, 1
    x = build.halved(build.stem("conv1", width), "average")
    while stage < 2 or max(build.shape_of(x)[1:]) > side:
        stage += 1
        for number in range(1, depth + 1):
            name = f"conv{stage}_{number}" if number > 1 else f"conv{stage}"
            x = _layer(build, name, x, width * min(4, 2 ** (stage - 1)), size=3)
        x = build.halved(x, "average")
    x = build.dense("hidden", build.add(Flatten("flat", x)), 8 * width)
    build.neurons("hidden", build.norm("hidden", x))
    return build.finish()


def speck(build: NetworkBuilder) -> Graph:
    """A network for SynSense's Speck: strided convolutions of IF neurons, until the map is small.

    A stride costs a core a quarter of the operations of pooling, and a 4×4 kernel takes no more
    memory than a 3×3. The chip can't add a bias without a clock, so the norm layers leave none.
    """
    width, stage, is_last = build.settings.width, 0, False
    x = build.add(Scale("scaled", INPUT, 1 / build.input_rms))
    while not is_last:
        stage += 1
        name, (_, rows, columns) = f"conv{stage}", build.shape_of(x)
        padding = 1 + (rows == 1), 1 + (columns == 1)
        x = build.conv(name, x, width * min(2, stage), size=4, stride=2, padding=padding)
        is_last = stage > 1 and max(build.shape_of(x)[1:]) <= _SPECK_SIDE
        x = build.level_norm(name, x, _LAST_SPREAD if is_last else _SPREAD)
        x = build.neurons(name, x, leaks=False)
    build.add(Flatten("flat", x))
    return build.finish()


def transformer(build: NetworkBuilder) -> Graph:
    """The Spike-driven Transformer (Yao et al., 2023): attention by masks and sums, no softmax.

    A token is a position of a feature map, so a 1×1 convolution is a dense layer on each token.
    Every branch reads the residual potential through its own neurons, and adds its output to it.
    """
    residual = _tokens(build)
    for number in range(1, (build.settings.depth or DEPTH) + 1):
        residual = _attention(build, f"block{number}", residual)
        residual = _mlp(build, f"block{number}", residual)
    build.neurons("last", residual)
    return build.finish()


def _tokens(build: NetworkBuilder) -> str:
    width, stage = build.settings.width, 1
    x = build.halved(build.stem("stem", width), "max")
    while max(build.shape_of(x)[1:]) > _TOKEN_SIDE:
        stage += 1
        x = _layer(build, f"stem{stage}", x, width * min(_EXPANSION, 2 ** (stage - 1)), size=3)
        x = build.halved(x, "max")
    x = _conv_norm(build, "tokens", x, _EXPANSION * width, size=3)
    residual = build.add(Neurons("tokens_stream", x, Residual()))
    return _add_branch(build, "position", residual, build.neurons("tokens", residual), size=3)


def _attention(build: NetworkBuilder, name: str, residual: str) -> str:
    spikes, (channels, rows, columns) = (
        build.neurons(f"{name}_in", residual),
        build.shape_of(residual),
    )
    q, k, v = (_layer(build, f"{name}_{each}", spikes, channels) for each in "qkv")
    both, all_tokens = build.add(Product(f"{name}_kv", k, v)), (rows, columns)
    count = build.add(Pool(f"{name}_count", both, "sum", all_tokens, all_tokens))
    gate = count if build.settings.ann else build.add(Neurons(f"{name}_gate", count, _GATE))
    return _add_branch(
        build, f"{name}_attention", residual, build.add(Product(f"{name}_masked", q, gate))
    )


def _mlp(build: NetworkBuilder, name: str, residual: str) -> str:
    spikes = build.neurons(f"{name}_mid", residual)
    hidden = _layer(build, f"{name}_hidden", spikes, _EXPANSION * build.shape_of(residual)[0])
    return _add_branch(build, f"{name}_mlp", residual, hidden)


def _layer(build: NetworkBuilder, name: str, source: str, channels: int, size: int = 1) -> str:
    return build.neurons(name, _conv_norm(build, name, source, channels, size))


def _conv_norm(build: NetworkBuilder, name: str, source: str, channels: int, size: int) -> str:
    return build.norm(name, build.conv(name, source, channels, size, 1, padding=size // 2))


def _add_branch(build: NetworkBuilder, name: str, residual: str, spikes: str, size: int = 1) -> str:
    branch = _conv_norm(build, name, spikes, build.shape_of(residual)[0], size)
    total = build.add(Add(f"{name}_sum", (branch, residual)))
    return build.add(Neurons(f"{name}_stream", total, Residual()))


def temporal(build: NetworkBuilder) -> Graph:
    """Dense layers without recurrence, for signals. All their memory of the past is in neurons."""
    settings, x = build.settings, build.standardised(INPUT)
    if build.shape_of(x)[1:] != (1, 1):
        x = build.add(Flatten("flat", x))
    for number in range(1, (settings.depth or LAYERS) + 1):
        name = f"layer{number}"
        x = build.dense(name, x, settings.width)
        if settings.ann:
            x = build.neurons(name, build.norm(name, x))
            continue
        neuron: Lif | AdaptiveLif
        if settings.neuron == "lif":
            neuron, gain = replace(_CURRENT_BASED, threshold=settings.threshold), _LIF_GAIN
        else:
            neuron, gain = build.adaptive(settings.width), _ADAPTIVE_GAIN
        x = build.add(Neurons(name, build.norm(name, x, gain * settings.threshold), neuron))
    return build.finish()


NETWORKS = {
    each.__name__: each for each in (resnet19, resnet18, convnet, vgg, speck, transformer, temporal)
}


def graph_for(settings: NetworkSettings, input_shape: Shape, seed: int = 0) -> Graph:
    return NETWORKS[settings.network](NetworkBuilder(settings, input_shape, seed))
