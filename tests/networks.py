"""Seeded random networks of every kind of node, as graphs that have not been lowered."""

import numpy as np
import torch

from staer_export.graph import (
    INPUT,
    Add,
    Conv,
    Dense,
    Flatten,
    Graph,
    Lif,
    LinearHead,
    Neurons,
    Norm,
    Pad,
    Pool,
    Readout,
    Standardise,
)
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.norms import estimate_norms


def samples_for(graph, seed, count=8):
    """Images for an even seed, and recordings for an odd one."""
    rng = np.random.default_rng(seed)
    frames, top = (2 * graph.steps, 48) if seed % 2 else (1, 96)
    return rng.integers(0, top, (count, frames, *graph.input_shape), np.uint8)


def random_network(seed, neurons=("if", "lif", "cuba"), resets=("hard", "soft"), readout=True):
    """One that `integer` takes. BN has seen `samples_for`, so that every layer fires."""
    draw = _Draw(np.random.default_rng(seed), neurons, resets)
    rng, channels = draw.rng, draw.shapes[INPUT][0]
    x = draw.add(Pad, INPUT, draw.pair(0, 1))
    x = draw.add(Standardise, x, np.full(channels, 48, "f4"), np.full(channels, 28, "f4"))
    x = draw.fire(draw.norm(draw.conv(x, padded=False)))
    for _ in range(rng.integers(1, 4)):
        x = rng.choice([draw.layer, draw.pooled_layer, draw.pooled_layer, draw.block])(x)
    if rng.random() < 0.3:
        x = draw.pool(x)
    if rng.random() < 0.7:
        x = draw.add(Flatten, x)
        if rng.random() < 0.8:
            x = draw.add(Dense, x, *draw.weights(int(rng.integers(3, 12)), draw.shapes[x][0]))
            if readout and rng.random() < 0.5:
                x = draw.add(Neurons, x, Readout(rng.uniform(0.3, 1), float(rng.choice([0, 0.6]))))
            else:
                x = draw.fire(draw.norm(x))
    head = LinearHead(draw.weights(3, draw.shapes[x][0])[0])
    graph = Graph(draw.shapes[INPUT], int(rng.integers(1, 7)), tuple(draw.nodes), head, 55.0)
    with torch.no_grad():
        estimate_norms(network := on_norse(graph), samples_for(graph, seed, 32), rng)
    return network.graph()


class _Draw:
    def __init__(self, rng, neurons, resets):
        self.rng, self.neurons, self.resets, self.nodes = rng, neurons, resets, []
        self.shapes = {INPUT: (int(rng.integers(1, 4)), *self.pair(6, 13))}

    def pair(self, low, high):
        return tuple(self.rng.integers(low, np.add(high, 1), 2).tolist())

    def add(self, kind, *arguments):
        node = kind(f"{kind.__name__.lower()}{len(self.nodes)}", *arguments)
        self.shapes[node.name] = node.output_shape(*(self.shapes[name] for name in node.inputs))
        self.nodes.append(node)
        return node.name

    def weights(self, *shape):
        weight = self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("f4")
        return weight, self.rng.normal(0, 0.2, shape[0]).astype(
            "f4"
        ) if self.rng.random() < 0.5 else None

    def conv(self, x, padded=True):
        channels, *sides = self.shapes[x]
        groups = int(
            self.rng.choice([1, *(g for g in range(1, channels + 1) if channels % g == 0)])
        )
        padding = self.pair(0, 2 * padded)
        size = self.pair(1, np.minimum(4, np.add(sides, np.multiply(padding, 2))))
        outputs = groups * int(self.rng.integers(2, 7) if groups == 1 else self.rng.integers(1, 3))
        weights = self.weights(outputs, channels // groups, *size)
        return self.add(Conv, x, *weights, self.pair(1, 2), padding, groups)

    def pool(self, x, kinds=("sum", "average", "max")):
        size = self.pair(1, np.minimum(3, self.shapes[x][1:]))
        stride = size if self.rng.random() < 0.6 else self.pair(1, 2)
        padding = self.pair(
            0, np.floor_divide(size, 2) * ("max" in kinds and self.rng.random() < 0.3)
        )
        return self.add(Pool, x, str(self.rng.choice(kinds)), size, stride, padding)

    def norm(self, x):
        ones = np.ones(self.shapes[x][0], "f4")
        weight, bias = self.rng.uniform([[0.7], [0.2]], [[1.3], [0.6]], (2, len(ones))).astype("f4")
        return self.add(Norm, x, weight, bias, 0 * ones, ones)

    def fire(self, x):
        kind, reset = str(self.rng.choice(self.neurons)), str(self.rng.choice(self.resets))
        decay = 1.0 if kind == "if" else 0.5 if reset == "soft" else self.rng.uniform(0.2, 0.95)
        current_decay = self.rng.uniform(0.2, 0.8) if kind == "cuba" else 0.0
        return self.add(Neurons, x, Lif(decay, self.rng.uniform(0.6, 1.2), reset, current_decay))

    def layer(self, x):
        x = self.conv(x)
        if self.rng.random() < 0.3:
            x = self.pool(x, ("sum", "average"))
        return self.fire(self.norm(x))

    def pooled_layer(self, x):
        return self.layer(self.pool(x))

    def block(self, x):
        channels = self.shapes[x][0]

        def same(source):
            return self.norm(self.add(Conv, source, *self.weights(channels, channels, 3, 3), 1, 1))

        return self.fire(self.add(Add, (same(self.fire(same(x))), x)))
