"""Small networks that Speck takes, made by hand or at random."""

import numpy as np

from staer_export.backends.speck.cores import Core
from staer_export.graph import INPUT, Conv, Dense, Flatten, Graph, Lif, LinearHead, Neurons, Pool
from staer_export.passes import lower

IF = Lif(1.0, 1.0, "subtract", max_spikes=255, floor=-1.0)


def core(name, source, channels, size=1, stride=1, padding=0, weight=0, threshold=1, **more):
    weights = np.full((channels, source[0], size, size), weight, np.int8)
    neurons = {"floor": -threshold, "resets_to_zero": False, "pool": 1} | more
    geometry = {"stride": (stride, stride), "padding": (padding, padding)}
    return Core(name, source=source, weight=weights, threshold=threshold, **geometry, **neurons)


def chained(shape, *nodes, head=None, steps=3):
    """Lowered. Each node is made by a function of its name, its source and that one's shape."""
    made, name, now = [], INPUT, shape
    for number, make in enumerate(nodes):
        made.append(make(f"n{number}", name, now))
        name, now = made[-1].name, made[-1].output_shape(now)
    head = np.random.default_rng(0).normal(size=(3, now[0])) if head is None else head
    return lower(Graph(shape, steps, tuple(made), LinearHead(np.float32(head)), 1.0))


def sixteenths(rng, *shape):
    """Of up to a half, which rounding at a threshold of 254 would keep."""
    return np.float32(rng.integers(-5, 9, shape) / 16)


def conv(channels, size, stride=1, padding=0, groups=1, bias=None, seed=0):
    def make(name, source, shape):
        sides = np.broadcast_to(size, 2)
        weight = sixteenths(np.random.default_rng(seed), channels, shape[0] // groups, *sides)
        return Conv(name, source, weight, bias, stride, padding, groups)

    return make


def dense(length, seed=0):
    rng = np.random.default_rng(seed)
    return lambda name, source, shape: Dense(name, source, sixteenths(rng, length, shape[0]))


def neurons(neuron=IF):
    return lambda name, source, shape: Neurons(name, source, neuron)


def pool(kind, size, stride=None, padding=0):
    return lambda name, source, shape: Pool(name, source, kind, size, stride or size, padding)


def flatten(name, source, shape):
    return Flatten(name, source)


def random_network(seed):
    """Oblong maps, pools with a remainder, groups, both resets and several floors."""
    rng = np.random.default_rng(seed)

    def some_neurons():
        reset, floor = rng.choice(["subtract", "hard"]), [-1.0, -0.5, 0.0, None][rng.integers(4)]
        return neurons(Lif(1.0, 1.0, str(reset), max_spikes=255, floor=floor))

    def some_pool():
        return [pool(str(rng.choice(["sum", "average"])), 2)] * int(rng.integers(2))

    size, stride, groups = rng.integers(1, [6, 3, 3]).tolist()
    first = conv(4, size, stride, size // 2, groups, seed=seed)
    second = conv(int(rng.integers(2, 20)), (3, 1), 1, (1, 0), seed=seed)
    nodes = [*some_pool(), first, some_neurons(), *some_pool(), second, some_neurons()]
    nodes += [[], [pool("sum", 3, 2, 1), flatten], [flatten, dense(5), some_neurons()]][seed % 3]
    return chained((2, *rng.integers(9, 16, 2).tolist()), *nodes)


def counts_for(graph, samples=3, seed=0):
    shape = (samples, graph.steps, *graph.input_shape)
    return np.random.default_rng(seed).poisson(0.3, shape).astype(np.uint8)
