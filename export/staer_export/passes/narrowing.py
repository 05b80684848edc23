"""Lava's Conv keeps its geometry in int8s, and past their range it silently sends wrong sums."""

from dataclasses import replace

from ..errors import ExportError
from ..graph import Conv, Layer, Node, Skip
from ..integer import IntegerGraph
from .synapses import regrouped

MAX_GEOMETRY = 127


def narrow_convs(graph: IntegerGraph) -> IntegerGraph:
    def narrowed(synapses: Conv | Skip, layer: str) -> Conv | Skip:
        if isinstance(synapses, Skip) or synapses.covers(graph.shapes[synapses.source]):
            return synapses
        if (largest := max(map(max, synapses.window))) > MAX_GEOMETRY:
            raise ExportError(
                f"Layer {layer} has a kernel, stride or padding of {largest}, with its pooling, "
                f"and Lava's go up to {MAX_GEOMETRY}. Shrink it, or deploy on integer or onnx."
            )
        return within_groups(synapses)

    def rewrite(node: Node, _: dict[str, Node]) -> Node:
        if not isinstance(node, Layer):
            return node
        return replace(node, synapses=tuple(narrowed(s, node.name) for s in node.synapses))

    return graph.rewritten(rewrite)


def within_groups(conv: Conv) -> Conv:
    return regrouped(conv, max(n for n in range(1, MAX_GEOMETRY + 1) if conv.groups % n == 0))
