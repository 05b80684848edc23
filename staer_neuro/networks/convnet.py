"""A plain convolutional network: stages of conv, BN, neurons and pooling, then a dense layer."""

from staer_export.graph import Flatten, Graph

from .builder import NetworkBuilder

_MAX_SIDE = 8  # of the map that the dense layer reads


def convnet(build: NetworkBuilder) -> Graph:
    width, stage = build.settings.width, 1
    x = build.halved(build.stem("conv1", width), "average")
    while stage < 2 or max(build.shape_of(x)[1:]) > _MAX_SIDE:
        stage += 1
        name = f"conv{stage}"
        x = build.conv(name, x, width * min(4, 2 ** (stage - 1)), 3, 1, padding=1)
        x = build.halved(build.neurons(name, build.norm(name, x)), "average")
    x = build.dense("hidden", build.add(Flatten("flat", x)), 8 * width)
    build.neurons("hidden", build.norm("hidden", x))
    return build.finish()
