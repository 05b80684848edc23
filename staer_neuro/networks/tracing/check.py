"""Holding a traced graph to the module that it came from, layer by layer, on random input.

An untrained network is often silent, and silence would agree with anything. So each spiking neuron
gets a random current of its own on both sides. Where a potential is within rounding of its
threshold, the module's cell follows the graph, so that one tie doesn't spread.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from staer_export.graph import Graph, Lif, Neurons, Node, Scale

from ...recipe.errors import RecipeError
from ..build import on_norse
from .cells import Step
from .refusals import Lacking, titled
from .running import Form, Untraceable, run
from .tape import BATCH, STEPS, Signal

_ROUNDING = 1e-4  # of a value's size
_REMEDY = (
    "Start its cells at rest, compute the same at every step, and change no tensor in place that "
    "is read again."
)


def check(graph: Graph, module: nn.Module, form: Form) -> None:
    rng = np.random.default_rng(0)
    frames = torch.from_numpy(rng.standard_normal((STEPS, BATCH, *graph.input_shape), np.float32))
    driven, currents = _driven(graph, rng)
    with torch.no_grad():
        responses = on_norse(driven).responses(frames.transpose(0, 1), STEPS)
        ours = {name: value.unflatten(0, (STEPS, BATCH)).clone() for name, value in responses}

    def probe(neurons: Signal, step: Step, x: Tensor, state: Any, *rest: Any) -> tuple[Tensor, Any]:
        if neurons.name not in currents:
            return step(x, state, *rest)
        *weights, p, dt = rest
        axes = (-1,) if weights else x.shape[1:]
        rate = dt * p.tau_mem_inv if hasattr(p, "tau_mem_inv") else 1
        current = torch.from_numpy(currents[neurons.name]).reshape(axes) / rate
        x, state = (x, state._replace(i=state.i + current)) if weights else (x + current, state)
        wanted = ours[neurons.name][neurons.step].reshape(BATCH, *axes)
        spikes, after = step(x, state, *rest)
        if (differing := wanted - spikes).any():
            size = max(after.v.abs().max(), torch.as_tensor(p.v_th).abs().max())
            p = p._replace(v_th=p.v_th - differing * size * _ROUNDING)
            spikes, after = step(x, state, *weights, p, dt)
        if (wanted != spikes).any():
            raise Lacking("fires otherwise than the graph that was traced from it", _REMEDY)
        return spikes, after

    try:
        theirs = run(module, form, frames, probe).values
    except Untraceable as error:
        raise RecipeError(str(error)) from error.__cause__
    last = ours[graph.output][-len(theirs) :]
    if (
        last.shape != theirs.shape
        or not (last - theirs).abs().max() <= _ROUNDING * last.abs().max()
    ):
        raise RecipeError(
            f"{titled(module, '')} gives other values at `{graph.output}` than the graph that was "
            f"traced from it. {_REMEDY}"
        )


def _driven(graph: Graph, rng: np.random.Generator) -> tuple[Graph, dict[str, np.ndarray]]:
    """The graph with the added currents, by which a neuron fires from never to at every step."""
    currents = {}

    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if not isinstance(node, Neurons) or not isinstance(node.neuron, Lif):
            return node
        shape = graph.shapes[node.name]
        shares = rng.permutation(np.linspace(0.6, 0, np.prod(shape), endpoint=False))
        size = node.neuron.threshold * (1 - node.neuron.current_decay / 2) * (2 - node.neuron.decay)
        currents[node.name] = (shares.reshape(shape) * size).astype(np.float32)
        name = graph.unused_name(f"{node.name}.driven")
        before[name] = Scale(name, node.source, 1.0, currents[node.name])
        return node.reading(name)

    return graph.rewritten(rewrite), currents
