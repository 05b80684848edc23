"""A graph that has not been lowered, one step and one node at a time, in numpy's float64."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from staer_export import graph as g


def simulate(graph, frames):
    """Logits, each layer's spikes, and how near each sample came to another count of spikes."""
    history, state, margin = [], {}, np.full(len(frames), np.inf)
    for step in range(graph.steps):
        now = {g.INPUT: frames[:, step % frames.shape[1]].astype(np.float64)}
        for node in graph.nodes:
            if isinstance(node, g.Delay):
                silence = np.zeros((len(frames), *node.shape))
                now[node.name] = (
                    history[-node.steps][node.source] if step >= node.steps else silence
                )
            elif isinstance(node, g.Neurons):
                before = state.get(node.name, (0, 0))
                now[node.name], state[node.name] = _neurons(
                    node.neuron, now[node.source], *before, margin
                )
            else:
                now[node.name] = _value(node, *(now[name] for name in node.inputs))
        history.append(now)
    trains = {name: np.stack([now[name] for now in history], 1) for name in history[0]}
    logits = trains[graph.output].mean(axis=(3, 4)) @ graph.head.weight.T
    return logits, {name: trains[name] for name in graph.firing}, margin


def _neurons(neuron, x, v, i, margin):
    i = neuron.current_decay * i + x
    u = neuron.decay * v + i
    if isinstance(neuron, g.Readout):
        return u, (u, i)
    ratio = u / neuron.threshold
    stair = np.clip(np.round(ratio), 1, neuron.max_spikes)
    np.minimum(margin, (np.abs(ratio - stair) / stair).min(axis=(1, 2, 3)), out=margin)
    n = np.clip(np.floor(ratio), 0, neuron.max_spikes) if neuron.max_spikes > 1 else ratio > 1
    if neuron.reset == "hard":
        v = np.where(n > 0, neuron.reset_to, u)
    else:
        v = u - n * neuron.threshold / (neuron.decay if neuron.reset == "soft" else 1)
    return 1.0 * n, (v if neuron.floor is None else np.maximum(v, neuron.floor), i)


def _value(node, x, *others):
    match node:
        case g.Conv():
            patches = np.split(_windows(x, *node.window), node.groups, axis=1)
            groups = zip(patches, np.split(node.weight, node.groups), strict=True)
            sums = np.concatenate([np.einsum("nchwyx,ocyx->nohw", *each) for each in groups], 1)
            return sums + _column(node.bias)
        case g.Dense():
            return (x[..., 0, 0] @ node.weight.T)[..., None, None] + _column(node.bias)
        case g.Pool():
            reduce = {"sum": np.sum, "average": np.mean, "max": np.max}[node.kind]
            return reduce(_windows(x, *node.window, -np.inf if node.kind == "max" else 0), (4, 5))
        case g.Norm():
            normal = (x - _column(node.running_mean)) / _column(node.running_var + node.eps) ** 0.5
            return normal * _column(node.weight) + _column(node.bias)
        case g.Standardise():
            return (x - _column(node.mean)) / _column(node.std)
        case g.Scale():
            return node.gain * x + node.shift
        case g.Pad():
            return _padded(x, node.padding, 0)
        case g.Flatten():
            return x.reshape(len(x), -1, 1, 1)
    assert isinstance(node, g.Add | g.Dropout)
    return sum(others, x)


def _windows(x, size, stride, padding, fill=0):
    windows = sliding_window_view(_padded(x, padding, fill), size, axis=(2, 3))
    return windows[:, :, :: stride[0], :: stride[1]]


def _padded(x, padding, fill):
    sides = [(side, side) for side in (0, 0, *np.broadcast_to(padding, 2))]
    return np.pad(x, sides, constant_values=fill)


def _column(values):
    return 0 if values is None else values[:, None, None]
