"""From a module to a graph that is known to compute the same."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from staer_datasets.progress import log
from staer_export.graph import Dense, Graph, Neurons, Readout, Scale, Shape

from ...recipe.errors import RecipeError
from .check import check
from .refusals import CELLS, foreign_refusal, titled
from .running import Form, Run, Untraceable, run
from .tape import BATCH, STEPS


def trace(module: nn.Module, input_shape: Shape, steps: int) -> Graph:
    """It takes what the module takes, which may be the input as a vector. Its head has no rows."""
    try:
        return _trace(module, input_shape, steps)
    except Exception as error:
        # Other libraries have their own ways with time and parameters, and fail far from the cause.
        if foreign := foreign_refusal(module):
            raise RecipeError(foreign) from error
        raise


def _trace(module: nn.Module, input_shape: Shape, steps: int) -> Graph:
    frames = torch.randn(STEPS, BATCH, *input_shape, generator=torch.Generator().manual_seed(0))
    failures = []
    for form in _forms(input_shape):
        try:
            traced = run(module, form, frames)
        except Untraceable as failure:
            failures.append(failure)
            continue
        graph = _graph(traced, steps)
        _check_numbers(graph)
        check(graph, module, form)
        for name in filter(graph.by_name.__contains__, traced.tape.notes):
            log.warning(f"Layer `{name}` {traced.tape.notes[name]}")
        _warn_of_ends(graph, module)
        return graph
    furthest = max(failures, key=lambda each: each.followed)
    raise RecipeError(str(furthest)) from furthest.__cause__


def _forms(shape: Shape) -> Iterator[Form]:
    (channels, height, width), length = shape, math.prod(shape)
    for all_steps in (False, True):
        yield Form(shape, shape, all_steps)
        yield Form((length,), (length, 1, 1), all_steps)
        if 1 in (height, width):
            yield Form((channels, height * width), shape, all_steps)


def _graph(traced: Run, steps: int) -> Graph:
    tape, output = traced.tape, traced.output
    names = list(tape.nodes)
    return tape.graph(names[: names.index(output) + 1], steps, 1.0).rewritten(lambda node, _: node)


def _check_numbers(graph: Graph) -> None:
    for node in graph.nodes:
        if not all(np.isfinite(v).all() for v in vars(node).values() if isinstance(v, np.ndarray)):
            raise RecipeError(f"Layer `{node.name}` holds NaN or infinity. Load other weights.")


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
