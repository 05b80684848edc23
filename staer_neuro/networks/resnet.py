"""ResNet19 and ResNet18, spiking or not."""

from staer_export.graph import Add, Graph

from .builder import NetworkBuilder


def resnet19(build: NetworkBuilder) -> Graph:
    return _resnet(build, stages=(3, 3, 2))


def resnet18(build: NetworkBuilder) -> Graph:
    return _resnet(build, stages=(2, 2, 2, 2))


def _resnet(build: NetworkBuilder, stages: tuple[int, ...]) -> Graph:
    x = build.stem("stem", build.settings.width)
    strides = [2 if stage and not i else 1 for stage, n in enumerate(stages) for i in range(n)]
    for number, stride in enumerate(strides, 1):
        x = _block(build, f"block{number}", x, stride)
    return build.finish()


def _block(build: NetworkBuilder, name: str, source: str, stride: int) -> str:
    settings, channels = build.settings, build.shape_of(source)[0] * stride
    first, second, side = f"{name}a", f"{name}b", f"{name}_shortcut"
    x = build.norm(first, build.conv(first, source, channels, 3, stride, padding=1))
    x = build.conv(second, build.neurons(first, x), channels, 3, 1, padding=1)
    if settings.init == "identity" and not settings.ann:
        # With a quiet branch and this bias, a shortcut's spike just passes the threshold. From
        # a plain start little of the input reaches the head, and short tasks are never learnt.
        x = build.norm(second, x, weight=0.3, bias=settings.threshold - 0.7)
    else:
        x = build.norm(second, x)
    if stride > 1:
        source = build.norm(side, build.conv(side, source, channels, 1, stride, padding=0))
    return build.neurons(second, build.add(Add(f"{name}_sum", (x, source))))
