"""Turn a user's module, NIR graph or trained network into the graph that a run starts from."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from staer_datasets.network_input import plain_scaling
from staer_datasets.preprocessing import Preprocessing, SignalInput
from staer_export import ExportError
from staer_export.bundle.manifest import Conversion
from staer_export.graph import Graph, LinearHead, Shape
from staer_export.passes.adapters import with_preprocessing, without_readout

from ..recipe import NetworkSettings, Recipe, RecipeError, defaults
from .build import Arrays, reference_network

Module = nn.Module | Callable[[Shape], nn.Module]

MODULE_STEPS = 8  # the default count of time steps, since a module's neurons need some to charge


@dataclass(frozen=True)
class Origin:
    """The network that a run starts from. It needs no file or user code any more."""

    graph: Graph
    classes: list[str]  # the labels of the head's rows
    input: Preprocessing
    settings: NetworkSettings  # the settings that describe the graph
    mark: str = ""  # a fingerprint of the source, to notice when that changes
    conversion: Conversion | None = None  # if it was converted from an ANN

    @property
    def digest(self) -> str:
        """A hash of the graph and the classes. Origins with equal hashes train alike."""
        return digest((self.graph, tuple(self.classes)))


def built(function: Module | None, asked: Recipe, shape: Shape) -> nn.Module:
    """Call `function` for its module, or if that is None, the function that `network` names."""
    from .tracing import module_from  # this loads Norse
    from .tracing.recorder import seeded

    if function is None:
        return module_from(asked.network, shape, asked.seed)
    with seeded(asked.seed):
        module = function(shape)
    if not isinstance(module, nn.Module):
        raise RecipeError(
            f"`network` returned {type(module).__name__}. Give a torch module, or a function "
            "that takes the input's shape and returns one."
        )
    return module


def from_traced(graph: Graph, asked: Recipe, preprocessing: Preprocessing) -> Origin:
    """Start from the graph of a spiking module."""
    mean, std = plain_scaling(preprocessing)  # no shift can be folded into a padded convolution
    steps = asked.steps or MODULE_STEPS
    if isinstance(preprocessing, SignalInput):
        steps = preprocessing.steps
    settings = NetworkSettings(
        network=asked.network, steps=steps, mean=asked.mean or mean, std=asked.std or std
    )
    graph = _with_preprocessing(replace(graph, steps=steps), settings, preprocessing)
    return Origin(graph, [], preprocessing, settings)


def from_nir(
    graph: Graph, classes: list[str], preprocessing: Preprocessing, settings: NetworkSettings
) -> Origin:
    """If the graph's last neurons stand for the classes, their input weights become the head."""
    graph = replace(without_readout(graph), steps=settings.steps or graph.steps)
    return Origin(
        _with_preprocessing(graph, settings, preprocessing), classes, preprocessing, settings
    )


def from_weights(
    graph: Graph,
    weights: Arrays,
    classes: list[str],
    preprocessing: Preprocessing,
    settings: NetworkSettings,
    conversion: Conversion | None,
) -> Origin:
    """Start from a trained network, without its aligner: a new run has no drift to undo yet."""
    backbone = {name: value for name, value in weights.items() if "/" not in name}
    trained = without_readout(reference_network(graph, backbone).graph())
    return Origin(trained, classes, preprocessing, settings, conversion=conversion)


def headless(graph: Graph) -> Graph:
    """Remove the head's rows, since training starts with no class."""
    return replace(graph, head=LinearHead(graph.head.weight[:0]))


def _with_preprocessing(
    graph: Graph, settings: NetworkSettings, preprocessing: Preprocessing
) -> Graph:
    assert settings.mean and settings.std
    defaults.check_scaling(settings, preprocessing.channels, "the data")
    try:
        return with_preprocessing(
            graph, preprocessing.sample_shape[1:], settings.mean, settings.std
        )
    except ExportError as error:
        raise RecipeError(f"{settings.network}: {error}") from None


def digest(value: Any) -> str:
    """Hash graphs, nodes and tuples of them by their contents."""
    return hashlib.sha256(b"".join(_contents(value))).hexdigest()


def _contents(value: Any) -> list[bytes]:
    if isinstance(value, np.ndarray):
        return [f"{value.dtype}{value.shape}".encode(), value.tobytes()]
    if is_dataclass(value):
        value = (type(value).__name__, *(getattr(value, field.name) for field in fields(value)))
    if isinstance(value, tuple):
        return [part for item in value for part in _contents(item)]
    return [f"{value};".encode()]
