"""Seeded random networks of every kind of node, as graphs that have not been lowered."""

from dataclasses import replace

import numpy as np
import torch

from staer_export.graph import (
    INPUT,
    Add,
    Conv,
    Delay,
    Dense,
    Dropout,
    Flatten,
    Graph,
    Lif,
    LinearHead,
    Neurons,
    Norm,
    Pad,
    Pool,
    Readout,
    Scale,
    Standardise,
)
from staer_neuro.networks.build import estimate_norms, on_norse


def samples_for(graph, seed, count=8):
    """Images for an even seed, and recordings for an odd one."""
    rng = np.random.default_rng(seed)
    frames, top = (2 * graph.steps, 48) if seed % 2 else (1, 96)
    return rng.integers(0, top, (count, frames, *graph.input_shape), np.uint8)


def random_network(
    seed, neurons=("if", "lif", "cuba"), resets=("hard", "soft"), readout=True, rich=False
):
    """One that `integer` takes. BN has seen `samples_for`, so that every layer fires.

    A `rich` one has all that users bring, under awkward names, and `integer` may refuse it.
    """
    draw = (_RichDraw if rich else _Draw)(np.random.default_rng(seed), neurons, resets)
    rng, channels = draw.rng, draw.shapes[INPUT][0]
    x = draw.add(Pad, INPUT, draw.pair(0, 1))
    x = draw.add(Standardise, x, np.full(channels, 48, "f4"), np.full(channels, 28, "f4"))
    x = draw.fire(draw.norm(draw.conv(x, padded=False)))
    for _ in range(rng.integers(1, 4)):
        x = rng.choice(draw.parts())(x)
    if rng.random() < 0.3:
        x = draw.pool(x)
    if rng.random() < 0.7:
        x = draw.add(Flatten, x)
        if rng.random() < 0.8:
            x = draw.add(Dense, x, *draw.weights(int(rng.integers(3, 12)), draw.shapes[x][0]))
            x = draw.readout(x) if readout and rng.random() < 0.5 else draw.fire(draw.norm(x))
    head = LinearHead(draw.weights(3, draw.shapes[x][0])[0])
    graph = Graph(draw.shapes[INPUT], int(rng.integers(*draw.steps)), tuple(draw.nodes), head, 55.0)
    with torch.no_grad():
        estimate_norms(network := on_norse(graph), samples_for(graph, seed, 32), rng)
    return network.graph()


class _Draw:
    steps = 1, 7

    def __init__(self, rng, neurons, resets):
        self.rng, self.neurons, self.resets, self.nodes = rng, neurons, resets, []
        self.shapes = {INPUT: (int(rng.integers(1, 4)), *self.pair(6, 13))}

    def pair(self, low, high):
        return tuple(self.rng.integers(low, np.add(high, 1), 2).tolist())

    def parts(self):
        return [self.layer, self.pooled_layer, self.pooled_layer, self.block]

    def name(self, kind):
        return f"{kind.__name__.lower()}{len(self.nodes)}"

    def add(self, kind, *arguments):
        node = kind(self.name(kind), *arguments)
        self.shapes[node.name] = node.output_shape(*map(self.shapes.get, node.inputs))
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

    def readout(self, x):
        neuron = Readout(self.rng.uniform(0.3, 1), float(self.rng.choice([0, 0.6])))
        return self.add(Neurons, x, neuron)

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


# Those that torch's modules or our ONNX files use for themselves, and those that divide a key.
_NAMES = ["keys", "training", "0", "lif1.lif", "a/b c", "a%2Fb%20c", "head", "state", "logits", "é"]


class _RichDraw(_Draw):
    steps = 4, 10

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.names = self.rng.permutation(_NAMES).tolist()

    def parts(self):
        return [self.layer, self.pooled_layer, self.block, self.cycle, self.cycle, self.echo]

    def name(self, kind):
        return self.names.pop() if self.names and self.maybe() else super().name(kind)

    def maybe(self, chance=0.5):
        return self.rng.random() < chance

    def constant(self, x, low, high):
        shape = self.shapes[x]
        form = [None, None, (shape[0], 1, 1), shape][self.rng.integers(4) * self.varies]
        return self.rng.uniform(low, high, form)

    def linear(self, x):
        """Up to two nodes that lowering has to fold, move or drop."""
        for kind in self.rng.choice([Scale, Scale, Dropout, Delay], self.rng.integers(3)):
            if kind is Scale:
                self.varies = self.maybe()
                shift = self.constant(x, -0.2, 0.2) if self.maybe() else 0.0
                gain = self.constant(x, 0.7, 1.4) * (-1 if self.maybe(0.1) else 1)
                x = self.add(Scale, x, gain, shift)
            elif kind is Dropout:
                x = self.add(Dropout, x, 0.2, self.maybe())
            elif self.maybe():
                x = self.add(Delay, x, self.shapes[x], int(self.rng.integers(1, 3)))
        return x

    def conv(self, x, padded=True):
        return self.linear(super().conv(self.linear(x), padded))

    def pool(self, x, *kinds):
        return super().pool(self.linear(x), *kinds)

    def fire(self, x):
        x = self.linear(x)
        self.varies, reset = self.maybe(), str(self.rng.choice([*self.resets, "subtract"]))
        decays = [1.0, self.constant(x, 0.3, 0.95), 0.5 if reset == "soft" else 0.0]
        lif = Lif(
            decays[self.rng.choice(3, p=[0.2, 0.6, 0.2])],
            self.constant(x, 0.6, 1.2),
            reset,
            self.constant(x, 0.2, 0.8) if self.maybe() else 0.0,
            int(self.rng.choice([1, 1, 2, 255])),
            self.constant(x, -0.6, 0) if self.maybe(0.3) else None,
            self.constant(x, -0.4, 0.4) if self.maybe(0.3) else 0.0,
        )
        return self.add(Neurons, x, lif)

    def readout(self, x):
        self.varies = self.maybe()
        current_decay = self.constant(x, 0.2, 0.8) if self.maybe() else 0.0
        neuron = Readout(self.constant(x, 0.3, 1) if self.maybe(0.8) else 0.0, current_decay)
        return self.linear(self.add(Neurons, self.linear(x), neuron))

    def same(self, x):
        channels = self.shapes[x][0]
        size, padding = (3, 1) if self.maybe() else (1, 0)
        weight, bias = self.weights(channels, channels, size, size)
        return self.linear(self.add(Conv, x, weight / 2, bias, 1, padding))

    def echo(self, x):
        late = self.add(Delay, x, self.shapes[x], int(self.rng.choice([1, 3, 12])))
        return self.fire(self.norm(self.same(self.add(Add, (x, late)))))

    def cycle(self, x):
        """One or two layers that read their own past, weighed before or after the delay."""
        x, place, weighs_first = self.conv(x), len(self.nodes), self.maybe()
        back = self.add(Delay, x, self.shapes[x], int(self.rng.integers(1, 4)))
        back = back if weighs_first else self.same(back)
        x = self.fire(self.add(Add, (self.norm(x), self.norm(back) if self.maybe() else back)))
        if self.maybe(0.3):
            x = self.fire(self.add(Add, (self.same(x), x)))
        source = self.same(x) if weighs_first else x
        self.nodes[place] = replace(self.nodes[place], source=source)
        return self.add(Scale, x, 1.0) if weighs_first else x
