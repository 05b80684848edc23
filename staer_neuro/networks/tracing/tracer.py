"""Trace a module into a graph, and check that both compute the same values."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from staer_datasets.progress import log
from staer_export.graph import Dense, Graph, Lif, Neurons, Node, Readout, Relu, Scale, Shape

from ...recipe import RecipeError
from ..build import on_norse
from .cells import Step
from .recorder import InputLayout, Run, Untraceable, run
from .tape import BATCH, CELLS, STEPS, Signal, Unsupported, foreign_refusal, titled

_TOLERANCE = 1e-4  # the allowed floating-point error, relative to a value's size
_REMEDY = (
    "Start its cells at rest, compute the same at every step, and change no tensor in place that "
    "is read again."
)


def trace(module: nn.Module, input_shape: Shape, steps: int) -> Graph:
    """Return the module's graph, with an empty head. Its input is a vector if the module's is."""
    try:
        return _trace(module, input_shape, steps)
    except Exception as error:
        # Other libraries handle time and parameters their own way, and fail far from the cause.
        if foreign := foreign_refusal(module):
            raise RecipeError(foreign) from error
        raise


def _trace(module: nn.Module, input_shape: Shape, steps: int) -> Graph:
    frames = torch.randn(STEPS, BATCH, *input_shape, generator=torch.Generator().manual_seed(0))
    failures = []
    for layout in _layouts(input_shape):
        try:
            traced = run(module, layout, frames)
        except Untraceable as failure:
            failures.append(failure)
            continue
        graph = _graph(traced, steps)
        _check_numbers(graph)
        _check_is_one_kind(graph, traced)
        check(graph, module, layout)
        for name in filter(graph.by_name.__contains__, traced.tape.notes):
            log.warning(f"Layer `{name}` {traced.tape.notes[name]}")
        if graph.spiking:
            _warn_of_ends(graph, module)
        return graph
    furthest = max(failures, key=lambda each: each.followed)
    raise RecipeError(str(furthest)) from furthest.__cause__


def _layouts(shape: Shape) -> Iterator[InputLayout]:
    (channels, height, width), length = shape, math.prod(shape)
    for all_steps in (False, True):
        yield InputLayout(shape, shape, all_steps)
        yield InputLayout((length,), (length, 1, 1), all_steps)
        if 1 in (height, width):
            yield InputLayout((channels, height * width), shape, all_steps)


def _graph(traced: Run, steps: int) -> Graph:
    tape, output = traced.tape, traced.output
    names = list(tape.nodes)
    return tape.graph(names[: names.index(output) + 1], steps, 1.0).rewritten(lambda node, _: node)


def _check_numbers(graph: Graph) -> None:
    for node in graph.nodes:
        if not all(np.isfinite(v).all() for v in vars(node).values() if isinstance(v, np.ndarray)):
            raise RecipeError(f"Layer `{node.name}` holds NaN or infinity. Load other weights.")


def _check_is_one_kind(graph: Graph, traced: Run) -> None:
    """Refuse what only an ANN may have, ReLU and a last softmax, in any other network."""
    is_ann = not graph.spiking and all(isinstance(each, Relu) for each in graph.neurons.values())
    for name, message in traced.tape.only_in_anns.items():
        if name in graph.by_name and not is_ann:
            raise RecipeError(message)


def _warn_of_ends(graph: Graph, module: nn.Module) -> None:
    if not graph.firing:
        log.warning(f"{titled(module, '')} has no spiking neurons. Add Norse's {CELLS}.")
    node = graph.by_name.get(graph.output)
    while isinstance(node, Scale) or (isinstance(node, Neurons) and type(node.neuron) is Readout):
        node = graph.by_name.get(node.source)
    if isinstance(node, Dense):
        log.warning(
            f"The network ends in the linear layer `{node.name}`. The head is ours, and grows with "
            "the classes, so it comes after that. Leave the layer out, with any LICell after it: "
            "it narrows what the head reads, and Lava takes only a network that ends in spikes."
        )


def check(graph: Graph, module: nn.Module, layout: InputLayout) -> None:
    """Compare a traced graph with its module, layer by layer, on random input.

    An untrained network is often silent, and silence would match any graph. So each spiking neuron
    gets an extra random current, the same in both. Where a potential is within floating-point error
    of its threshold, the module's cell follows the graph, so that one tie doesn't spread.
    """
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
            p = p._replace(v_th=p.v_th - differing * size * _TOLERANCE)
            spikes, after = step(x, state, *weights, p, dt)
        if (wanted != spikes).any():
            raise Unsupported("fires otherwise than the graph that was traced from it", _REMEDY)
        return spikes, after

    try:
        theirs = run(module, layout, frames, probe).values
    except Untraceable as error:
        raise RecipeError(str(error)) from error.__cause__
    last = ours[graph.output][-len(theirs) :]
    if (
        last.shape != theirs.shape
        or not (last - theirs).abs().max() <= _TOLERANCE * last.abs().max()
    ):
        raise RecipeError(
            f"{titled(module, '')} gives other values at `{graph.output}` than the graph that was "
            f"traced from it. {_REMEDY}"
        )


def _driven(graph: Graph, rng: np.random.Generator) -> tuple[Graph, dict[str, np.ndarray]]:
    """Add a constant current to each neuron, so that firing rates range from never to always."""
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
