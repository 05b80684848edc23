"""The Spike-driven Transformer (Yao et al., 2023): attention by masks and sums, with no softmax.

A token is a position of a map, so a 1×1 convolution is a dense layer on each. Every branch reads
the residual stream through neurons of its own, and adds potentials to it.
"""

from staer_export.graph import Add, Graph, Lif, Neurons, Pool, Product, Residual

from ..recipe.defaults import DEPTH
from .builder import NetworkBuilder

_MAX_SIDE = 8  # of the map of tokens, whose count then fits a byte
_WIDER = 4  # the stream than the first stage, and the MLP than the stream
_GATE = Lif(0.5, 0.5, "hard")  # it fires where any token has both spikes


def transformer(build: NetworkBuilder) -> Graph:
    stream = _tokens(build)
    for number in range(1, (build.settings.depth or DEPTH) + 1):
        stream = _attention(build, f"block{number}", stream)
        stream = _mlp(build, f"block{number}", stream)
    build.neurons("last", stream)
    return build.finish()


def _tokens(build: NetworkBuilder) -> str:
    width, stage = build.settings.width, 1
    x = build.halved(build.stem("stem", width), "max")
    while max(build.shape_of(x)[1:]) > _MAX_SIDE:
        stage += 1
        x = _layer(build, f"stem{stage}", x, width * min(_WIDER, 2 ** (stage - 1)), size=3)
        x = build.halved(x, "max")
    x = _weighed(build, "tokens", x, _WIDER * width, size=3)
    stream = build.add(Neurons("tokens_stream", x, Residual()))
    return _added(build, "position", stream, build.neurons("tokens", stream), size=3)


def _attention(build: NetworkBuilder, name: str, stream: str) -> str:
    spikes, (channels, rows, columns) = build.neurons(f"{name}_in", stream), build.shape_of(stream)
    q, k, v = (_layer(build, f"{name}_{each}", spikes, channels) for each in "qkv")
    both, all_tokens = build.add(Product(f"{name}_kv", k, v)), (rows, columns)
    count = build.add(Pool(f"{name}_count", both, "sum", all_tokens, all_tokens))
    gate = count if build.settings.ann else build.add(Neurons(f"{name}_gate", count, _GATE))
    return _added(build, f"{name}_attention", stream, build.add(Product(f"{name}_masked", q, gate)))


def _mlp(build: NetworkBuilder, name: str, stream: str) -> str:
    spikes = build.neurons(f"{name}_mid", stream)
    hidden = _layer(build, f"{name}_hidden", spikes, _WIDER * build.shape_of(stream)[0])
    return _added(build, f"{name}_mlp", stream, hidden)


def _layer(build: NetworkBuilder, name: str, source: str, channels: int, size: int = 1) -> str:
    return build.neurons(name, _weighed(build, name, source, channels, size))


def _weighed(build: NetworkBuilder, name: str, source: str, channels: int, size: int) -> str:
    return build.norm(name, build.conv(name, source, channels, size, 1, padding=size // 2))


def _added(build: NetworkBuilder, name: str, stream: str, spikes: str, size: int = 1) -> str:
    branch = _weighed(build, name, spikes, build.shape_of(stream)[0], size)
    total = build.add(Add(f"{name}_sum", (branch, stream)))
    return build.add(Neurons(f"{name}_stream", total, Residual()))
