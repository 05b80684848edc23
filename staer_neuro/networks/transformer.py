"""The Spike-driven Transformer (Yao et al., 2023): attention by masks and sums, with no softmax.

A token is a position of a map, so a 1×1 convolution is a dense layer on each. Every branch reads
the residual stream through neurons of its own, and adds potentials to it.
"""

from staer_export.graph import Add, Graph, Lif, Neurons, Pool, Product, Stream

from ..recipe.defaults import DEPTH
from .builder import Builder

_MAX_SIDE = 8  # of the map of tokens, whose count then fits a byte
_WIDER = 4  # the stream than the first stage, and the MLP than the stream
_QUIET = 0.3
_GATE = Lif(0.5, 0.5, "hard")  # it fires where any token has both spikes


def transformer(build: Builder) -> Graph:
    stream = _tokens(build)
    for number in range(1, (build.settings.depth or DEPTH) + 1):
        stream = _attention(build, f"block{number}", stream)
        stream = _mlp(build, f"block{number}", stream)
    build.neurons("last", stream)
    return build.graph()


def _tokens(build: Builder) -> str:
    width, stage = build.settings.width, 1
    x = build.stem("stem", width)
    while max(build.shapes[x := build.halved(x, "max")][1:]) > _MAX_SIDE:
        stage += 1
        x = _layer(build, f"stem{stage}", x, width * min(_WIDER, 2 ** (stage - 1)), size=3)
    x = build.norm("tokens", build.conv("tokens", x, _WIDER * width, 3, 1, padding=1))
    stream = build.add(Neurons("tokens_stream", x, Stream()))
    return _added(build, "position", stream, build.neurons("tokens", stream), size=3)


def _attention(build: Builder, name: str, stream: str) -> str:
    spikes, (channels, *tokens) = build.neurons(f"{name}_in", stream), build.shapes[stream]
    q, k, v = (_layer(build, f"{name}_{each}", spikes, channels) for each in "qkv")
    both, window = build.add(Product(f"{name}_kv", k, v)), (tokens[0], tokens[1])
    count = build.add(Pool(f"{name}_count", both, "sum", window, window))
    gate = count if build.settings.ann else build.add(Neurons(f"{name}_gate", count, _GATE))
    return _added(build, f"{name}_attention", stream, build.add(Product(f"{name}_masked", q, gate)))


def _mlp(build: Builder, name: str, stream: str) -> str:
    spikes = build.neurons(f"{name}_mid", stream)
    hidden = _layer(build, f"{name}_hidden", spikes, _WIDER * build.shapes[stream][0])
    return _added(build, f"{name}_mlp", stream, hidden)


def _layer(build: Builder, name: str, source: str, channels: int, size: int = 1) -> str:
    x = build.conv(name, source, channels, size, 1, padding=size // 2)
    return build.neurons(name, build.norm(name, x))


def _added(build: Builder, name: str, stream: str, spikes: str, size: int = 1) -> str:
    x = build.conv(name, spikes, build.shapes[stream][0], size, 1, padding=size // 2)
    x = build.norm(name, x, weight=_QUIET if build.settings.init == "identity" else 1.0)
    return build.add(
        Neurons(f"{name}_stream", build.add(Add(f"{name}_sum", (x, stream))), Stream())
    )
