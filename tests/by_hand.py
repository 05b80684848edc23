"""An integer graph run neuron by neuron in Python's own integers, sharing no code with kernels."""

from itertools import product

import numpy as np

from staer_export.graph import INPUT, Delay, IntegerAdaptiveLif, IntegerReadout, Pool, Skip


def simulated(graph, frames):
    """What the input and each layer, pool and delay send, `[T, C, H, W]`."""
    sent = {name: np.zeros((len(frames), *shape), int) for name, shape in graph.shapes.items()}
    limited = np.minimum(frames, graph.input_limit)
    sent[INPUT][...] = np.floor(limited / 2**graph.input_shift + 0.5)
    cells = {
        (layer.name, at): (Adapting if type(layer.neuron) is IntegerAdaptiveLif else Cell)(
            layer.neuron, at
        )
        for layer in graph.layers
        for at in np.ndindex(graph.shapes[layer.name])
    }
    for t, node in product(range(len(frames)), graph.nodes):
        for at in np.ndindex(graph.shapes[node.name]):
            if isinstance(node, Delay):
                value = sent[node.source][t - node.steps][at] if t >= node.steps else 0
            elif isinstance(node, Pool):
                values = [v for _, v in _under(node.window, sent[node.source][t, at[0]], at)]
                value = max(values) if node.kind == "max" else min(255, sum(values))
            else:
                summed = sum(_input(each, sent[each.source][t], at) for each in node.synapses)
                value = cells[node.name, at].step(int(summed + node.bias[at[0]]))
            sent[node.name][t][at] = value
    return sent


def _constants(neuron, at):
    return {
        name: int(value[tuple(np.mod(at, value.shape))]) if np.ndim(value) else value
        for name, value in vars(neuron).items()
    }


class Adapting:
    def __init__(self, neuron, at):
        vars(self).update(_constants(neuron, at), v=0, w=0)

    def step(self, summed):
        u = self.decay * self.v // 2**29 + 64 * summed - self.w
        fired = u > 64 * self.threshold
        self.v = 0 if fired else max(u, -(2**28))
        w = (self.adaptation_decay * self.w + self.coupling * self.v) // 2**29 + fired * self.jump
        self.w = min(max(w, -(2**28)), 2**28 - 1)
        return fired


class Cell:
    def __init__(self, neuron, at):
        self.is_readout, self.v, self.current, self.owed = type(neuron) is IntegerReadout, 0, 0, 0
        vars(self).update(_constants(neuron, at))
        self.is_lavas = not self.is_readout and bool(np.all(neuron.leak == 2048))
        self.is_lavas &= self.is_readout or (self.reset, self.max_spikes, self.floor) == (
            "soft",
            1,
            None,
        )
        self.lowest = -(2**31)

    def step(self, summed):
        self.current = _held(_left(self.current, self.current_leak) + 64 * summed)
        if self.is_lavas:
            self.v, self.owed = _held(_left(self.v, 2048) + self.current), self.owed // 2
            fired = self.v - self.owed >= 64 * self.threshold
            self.owed += 128 * self.threshold * fired
            return fired
        # A soft reset is paid in the step after the spike.
        self.v = _held(max(_left(self.v, self.leak) - self.owed, self.lowest) + self.current)
        if self.is_readout:
            return self.v
        threshold = 64 * self.threshold
        spikes = int(self.v > threshold)
        if self.max_spikes > 1:
            spikes = min(max(self.v // threshold, 0), self.max_spikes)
        if self.reset == "soft":
            self.owed = spikes * threshold
        elif spikes:
            self.v = 64 * self.reset_to if self.reset == "hard" else self.v - spikes * threshold
        if self.floor is not None:
            self.lowest = _left(64 * self.floor, self.leak)
            self.v = self.v if self.reset == "soft" else max(self.v, 64 * self.floor)
        return spikes


def _left(value, leak):
    kept = abs(value) * (4096 - leak) // 4096
    return kept if value >= 0 else -kept


def _held(value):
    return min(max(value, 1 - 2**23), 2**23 - 1)


def _input(synapses, source, at):
    if isinstance(synapses, Skip):
        return synapses.gain * source[at]
    kernels = synapses.weight[at[0]]
    first = at[0] * synapses.groups // len(synapses.weight) * len(kernels)
    return sum(
        int(kernel[tap]) * value
        for channel, kernel in enumerate(kernels, first)
        for tap, value in _under(synapses.window, source[channel], at)
    )


def _under(window, plane, at):
    (rows, columns), (down, across), (top, left) = window
    for row, column in product(range(rows), range(columns)):
        y, x = at[1] * down - top + row, at[2] * across - left + column
        if 0 <= y < plane.shape[0] and 0 <= x < plane.shape[1]:
            yield (row, column), int(plane[y, x])
