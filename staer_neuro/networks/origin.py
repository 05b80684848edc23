"""A user's network as a graph that takes our samples. It is made once, and then stored."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from staer_datasets.network_input import plain_scaling
from staer_datasets.preparation import Preparation
from staer_export import ExportError
from staer_export.graph import Graph, LinearHead, Shape
from staer_export.passes.adapters import fed, without_readout

from ..recipe import NetworkSettings, Recipe, defaults
from ..recipe.errors import RecipeError
from .build import Arrays, reference_network

Module = nn.Module | Callable[[Shape], nn.Module]

MODULE_STEPS = 8  # unless the recipe says otherwise: its neurons need some steps to charge


@dataclass(frozen=True)
class Origin:
    """What a run starts from, with nothing left to read or to call."""

    graph: Graph
    classes: list[str]  # those of the head's rows
    input: Preparation
    settings: NetworkSettings  # what is true of the graph
    mark: str = ""  # of what it was made from, to notice a change

    @property
    def digest(self) -> str:
        """Equal where learning would be."""
        parts = b"".join(_contents((self.graph, tuple(self.classes))))
        return hashlib.sha256(parts).hexdigest()


def from_module(module: Module | None, asked: Recipe, preparation: Preparation) -> Origin:
    """Without a `module`, that of the function which `network` names."""
    from .tracing import module_from, trace  # it loads Norse
    from .tracing.recorder import seeded

    mean, std = plain_scaling(preparation)  # a shift could not be folded into a padded convolution
    steps = asked.steps or MODULE_STEPS
    settings = NetworkSettings(
        network=asked.network, steps=steps, mean=asked.mean or mean, std=asked.std or std
    )
    shape = preparation.sample_shape[1:]
    if module is None:
        module = module_from(asked.network, shape, asked.seed)
    elif not isinstance(module, nn.Module):
        with seeded(asked.seed):
            module = module(shape)
        if not isinstance(module, nn.Module):
            raise RecipeError(
                f"`network` returned {type(module).__name__}. Give a torch module, or a function "
                "that takes the input's shape and returns one."
            )
    graph = trace(module, shape, steps)
    return Origin(_fed(graph, settings, preparation), [], preparation, settings)


def from_nir(
    graph: Graph, classes: list[str], preparation: Preparation, settings: NetworkSettings
) -> Origin:
    """Where its last neurons stand for the classes, the weights before them become the head."""
    graph = replace(without_readout(graph), steps=settings.steps or graph.steps)
    return Origin(_fed(graph, settings, preparation), classes, preparation, settings)


def from_weights(
    graph: Graph,
    weights: Arrays,
    classes: list[str],
    preparation: Preparation,
    settings: NetworkSettings,
) -> Origin:
    """A trained network. An aligner is left behind: it undid a drift that is now the start."""
    backbone = {name: value for name, value in weights.items() if "/" not in name}
    trained = without_readout(reference_network(graph, backbone).graph())
    return Origin(trained, classes, preparation, settings)


def headless(graph: Graph) -> Graph:
    """Learning starts with no class."""
    return replace(graph, head=LinearHead(graph.head.weight[:0]))


def _fed(graph: Graph, settings: NetworkSettings, preparation: Preparation) -> Graph:
    assert settings.mean and settings.std
    defaults.check_scaling(settings, preparation.channels, "the data")
    try:
        return fed(graph, preparation.sample_shape[1:], settings.mean, settings.std)
    except ExportError as error:
        raise RecipeError(f"{settings.network}: {error}") from None


def _contents(value: Any) -> list[bytes]:
    if isinstance(value, np.ndarray):
        return [f"{value.dtype}{value.shape}".encode(), value.tobytes()]
    if is_dataclass(value):
        value = (type(value).__name__, *(getattr(value, field.name) for field in fields(value)))
    if isinstance(value, tuple):
        return [part for item in value for part in _contents(item)]
    return [f"{value};".encode()]
