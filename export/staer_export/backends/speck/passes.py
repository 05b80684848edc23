"""Maps a lowered graph onto a chain of Speck's cores, and quantizes them."""

import math
from dataclasses import replace

import numpy as np

from ...errors import ExportError
from ...graph import INPUT, Conv, Graph, Layer, Lif, Node, Pool, Shape, Skip
from ...passes.weights import placed, regrouped
from .cores import MAX_POTENTIAL, MAX_WEIGHT, Chain, Core
from .placement import place
from .support import is_on_chip, obstacles


def onto_cores(graph: Graph) -> Chain:
    """Return the chain, or raise ExportError with every reason why it doesn't fit the chip."""
    if not (problems := obstacles(graph)):
        chain = chain_of(graph)
        if not (problems := place(chain.cores).problems):
            return chain
    raise ExportError(f"The network doesn't fit Speck. {' '.join(problems)}")


def quantize_cores(chain: Chain) -> Chain:
    """Scale each core as far as keeps its threshold whole. A core of integers stays as it is."""
    return replace(chain, cores=tuple(map(_quantized_core, chain.cores)))


def _quantized_core(core: Core) -> Core:
    largest = np.abs(core.weight).max().item() or core.threshold
    levels = np.append(core.weight, [core.threshold, core.floor])
    is_quantized = largest <= MAX_WEIGHT and np.array_equal(levels, np.rint(levels))
    wanted = core.threshold if is_quantized else MAX_WEIGHT * core.threshold / largest
    # A potential just under the threshold needs headroom for one more weight.
    threshold = int(np.clip(wanted, 1, MAX_POTENTIAL - MAX_WEIGHT))
    scale = threshold / core.threshold
    weight = np.rint(core.weight * scale).clip(-MAX_WEIGHT, MAX_WEIGHT).astype(np.int8)
    floor = round(max(core.floor * scale, -MAX_POTENTIAL - 1))
    return replace(core, weight=weight, threshold=threshold, floor=floor)


def chain_of(graph: Graph) -> Chain:
    cores, last = [], graph.layers[-1]
    for layer in graph.layers:
        neuron, synapses = layer.neuron, layer.conv
        assert isinstance(neuron, Lif)
        source = graph.shapes[synapses.source]
        if isinstance(synapses, Skip):
            synapses = Conv("", synapses.source, synapses.gain * np.eye(source[0])[..., None, None])
        floor = -math.inf if neuron.floor is None else neuron.floor
        levels = float(neuron.threshold), float(floor), neuron.reset == "hard"
        cores.append(_core(layer.name, regrouped(synapses), graph, *levels))

    weight = graph.head.weight
    is_counted = graph.output == last.name and graph.shapes[last.name][1:] == (1, 1)
    if is_counted and np.array_equal(weight, np.eye(weight.shape[1])):
        return Chain(graph.input_shape, graph.steps, tuple(cores), 1.0)
    head = _counting_head(graph)
    return Chain(graph.input_shape, graph.steps, (*cores, head), head.threshold)


def _counting_head(graph: Graph) -> Core:
    """A core whose spike counts are the logits, plus an offset that all classes share.

    No weight is negative or above the threshold. So a neuron's count is its summed input over
    the threshold, in whatever order events come, and the lower bound is never reached.
    """
    shape, name = graph.shapes[graph.output], graph.output
    weight = graph.head.weight.astype(np.float64)
    weight = (weight - weight.min(axis=0))[..., None, None] * np.ones(shape) / math.prod(shape[1:])
    while not _is_core_output(node := graph.by_name[name], graph):
        name = node.inputs[0]
        source = graph.shapes[name]
        is_pool = isinstance(node, Pool)
        weight = _unpooled(weight, node, source) if is_pool else weight.reshape(-1, *source)  # type: ignore[arg-type]
    head = _core(graph.unused_name("head"), Conv("", name, weight), graph, 1.0, -1.0, False)
    threshold = head.weight.max().item() or 1.0
    return replace(head, threshold=threshold, floor=-threshold)


def _is_core_output(node: Node, graph: Graph) -> bool:
    """Whether a core outputs this value directly: a layer's spikes, or an on-chip pool of them."""
    if isinstance(node, Pool) and is_on_chip(node):
        node = graph.by_name[node.source]
    return isinstance(node, Layer)


def _unpooled(weight: np.ndarray, pool: Pool, source: Shape) -> np.ndarray:
    """Move weights from a pool's output to its source, with the same effect."""
    (rows, columns), (down, across), (top, left) = pool.window
    spread = np.zeros((*weight.shape[:2], source[1] + 2 * top, source[2] + 2 * left))
    for y, x in np.ndindex(weight.shape[2:]):
        window = spread[..., y * down :, x * across :][..., :rows, :columns]
        window += weight[..., y, x, None, None] * _share(pool)
    return spread[..., top : top + source[1], left : left + source[2]]


def _core(
    name: str, conv: Conv, graph: Graph, threshold: float, floor: float, resets_to_zero: bool
) -> Core:
    source, side, share, before = graph.shapes[conv.source], 1, 1.0, conv.source
    while before != INPUT and isinstance(pool := graph.by_name[before], Pool):
        side, share, before = side * pool.window.size[0], share * _share(pool), pool.source
    conv = _squared(conv, source)
    geometry = conv.weight * share, conv.window.stride, conv.window.padding
    return Core(name, side, source, *geometry, threshold, floor, resets_to_zero)


def _share(pool: Pool) -> float:
    return 1 / pool.window.area if pool.kind == "average" else 1


def _squared(conv: Conv, source: Shape) -> Conv:
    """Pad the kernel with zeros to a square, if more input padding keeps the output's shape."""
    size, stride, padding = conv.window
    side = max(size)
    rows, columns = ((side - each + 1) // 2 for each in size)
    if conv.covers(source):  # stride 2 stops uneven padding from adding a second output
        stride = (1, 1) if size == (side, side) else (2, 2)
    weight = placed(conv.weight, (rows, columns), (side, side))
    padding = padding[0] + rows, padding[1] + columns
    squared = replace(conv, weight=weight, stride=stride, padding=padding)
    return squared if squared.output_shape(source) == conv.output_shape(source) else conv
