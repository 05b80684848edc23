"""NIR's equations as its paper gives them, by Euler steps in float64."""

from graphlib import TopologicalSorter

import nir
import numpy as np
import torch
import torch.nn.functional as F


def euler_steps(graph, frames, dt):
    """Each node's values `[N, T, ...]` for `frames` `[N, T, ...]`.

    A Delay reads the past. So does an edge from neurons that leads back to them without one.
    """
    nodes = graph.nodes
    sources = {name: [a for a, b in graph.edges if b == name] for name in nodes}
    now = {
        name: [] if np.all(getattr(nodes[name], "delay", 0)) else sources[name] for name in nodes
    }
    late = {
        (a, b) for a, b in graph.edges if hasattr(nodes[a], "v_threshold") and b in _behind(a, now)
    }
    now = {name: [a for a in now[name] if (a, name) not in late] for name in nodes}
    states, values = {name: {} for name in nodes}, {name: [] for name in nodes}

    def past(source, steps, shape):
        t = len(values["input"]) - 1 - steps
        return values[source][t] if t >= 0 else torch.zeros(len(frames), *shape).double()

    order = [name for name in TopologicalSorter(now).static_order() if name != "input"]
    for t in range(frames.shape[1]):
        values["input"].append(torch.tensor(frames[:, t]).double())
        for name in order:
            node = nodes[name]
            if isinstance(node, nir.Delay):
                steps = np.rint(node.delay / dt).astype(int)
                value = sum(
                    past(source, k, steps.shape) * torch.tensor(steps == k)
                    for k in np.unique(steps)
                    for source in sources[name]
                )
            else:
                x = sum(
                    past(a, 1, nodes[a].r.shape) if (a, name) in late else values[a][t]
                    for a in sources[name]
                )
                value = _step(node, x, states[name], dt)
            values[name].append(value)
    return {name: torch.stack(each, 1).numpy() for name, each in values.items()}


def _behind(name, sources):
    found = list(sources[name])
    for each in found:
        found += set(sources[each]) - set(found)
    return found


def _step(node, x, state, dt):
    p = {k: torch.tensor(v).double() for k, v in vars(node).items() if isinstance(v, np.ndarray)}
    match node:
        case nir.Output():
            return x
        case nir.Conv1d() | nir.Conv2d():
            geometry = (
                np.array(each).tolist() for each in (node.stride, node.padding, node.dilation)
            )
            convolve = F.conv1d if isinstance(node, nir.Conv1d) else F.conv2d
            return convolve(x, p["weight"], p["bias"], *geometry, int(node.groups))
        case nir.SumPool2d() | nir.AvgPool2d():
            window = (tuple(pair) for pair in (node.kernel_size, node.stride, node.padding))
            divisor = 1 if isinstance(node, nir.SumPool2d) else None
            return F.avg_pool2d(x, *window, divisor_override=divisor)
        case nir.Flatten():
            return x.flatten(node.start_dim + 1)
        case nir.Affine() | nir.Linear():
            return F.linear(x, p["weight"], p.get("bias"))
        case nir.Scale():
            return x * p["scale"]
        case nir.Threshold():
            return (x > p["threshold"]).double()
    i, v = state.get("i", 0), state.get("v", p.get("v_leak", 0))
    if "tau_syn" in p:
        x = state["i"] = i + dt / p["tau_syn"] * (p["w_in"] * x - i)
    if isinstance(node, nir.I | nir.IF):
        v = v + dt * p["r"] * x
    else:
        v = v + dt / p.get("tau_mem", p.get("tau")) * (p["v_leak"] - v + p["r"] * x)
    fired = v > p.get("v_threshold", torch.inf)
    state["v"] = torch.where(fired, p.get("v_reset", 0.0), v)
    return fired.double() if "v_threshold" in p else v
