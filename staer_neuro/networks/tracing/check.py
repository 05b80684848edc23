"""Holding a traced graph to the module that it came from, layer by layer, on random input.

An untrained network is often silent, and silence would agree with anything. So each spiking neuron
gets a random current of its own on both sides. Where a potential is within rounding of its
threshold, the module's cell follows the graph, so that one tie doesn't spread.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from staer_export.graph import Graph, Lif, LinearHead, Neurons, Node, Scale
from staer_export.passes import fed

from ...recipe.errors import RecipeError
from ..build import on_norse
from ..runtime import TorchRuntime
from .cells import Step
from .refusals import Lacking, titled
from .running import Form, run
from .tape import BATCH, STEPS, Signal

_ROUNDING = 1e-4  # of a value's size
_MEAN, _STD = 128.0, 64.0
_REMEDY = (
    "Start its cells at rest, compute the same at every step, and change no tensor in place that "
    "is read again."
)


def check(graph: Graph, module: nn.Module, form: Form) -> None:
    rng = np.random.default_rng(0)
    samples = rng.integers(0, 256, (BATCH, STEPS, *graph.input_shape), np.uint8)
    head = rng.normal(size=(4, graph.head.weight.shape[1])).astype(np.float32)
    driven, currents = _driven(replace(graph, steps=STEPS, head=LinearHead(head)), rng)
    network = on_norse(fed(driven, graph.input_shape, [_MEAN], [_STD]))
    ours = TorchRuntime(network).run(samples, spikes=True)

    def probe(neurons: Signal, step: Step, x: Tensor, state: Any, *rest: Any) -> tuple[Tensor, Any]:
        if neurons.name not in currents:
            return step(x, state, *rest)
        *weights, p, dt = rest
        rate = dt * p.tau_mem_inv if hasattr(p, "tau_mem_inv") else 1
        axes = (-1,) if weights else x.shape[1:]
        current = torch.from_numpy(currents[neurons.name]).reshape(axes) / rate
        x, state = (x, state._replace(i=state.i + current)) if weights else (x + current, state)
        wanted = torch.tensor(ours.spikes[neurons.name][:, neurons.step]).reshape(BATCH, *axes)
        spikes, after = step(x, state, *rest)
        if (differing := wanted.float() - spikes).any():
            size = max(
                part.abs().max()
                for part in (after.v, torch.as_tensor(p.v_th), x * (0 if weights else rate))
            )
            p = p._replace(v_th=p.v_th - differing * size * _ROUNDING * (1 + (neurons.step or 0)))
            spikes, after = step(x, state, *weights, p, dt)
        if (wanted != spikes).any():
            raise Lacking("fires otherwise than the graph that was traced from it", _REMEDY)
        return spikes, after

    frames = (torch.from_numpy(samples).transpose(0, 1) - _MEAN) / _STD
    latents = run(module, form, frames, probe).values.mean((3, 4)).transpose(0, 1).numpy()
    error = np.abs(ours.logits[:, -latents.shape[1] :] - latents @ head.T)
    if not error.max() <= _ROUNDING * np.linalg.norm(latents, axis=-1).max() + 1e-6:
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
