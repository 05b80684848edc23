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

    @property
    def digest(self) -> str:
        """A hash of the graph and the classes. Origins with equal hashes train alike."""
        parts = b"".join(_contents((self.graph, tuple(self.classes))))
        return hashlib.sha256(parts).hexdigest()


def from_module(module: Module | None, asked: Recipe, preprocessing: Preprocessing) -> Origin:
    """Trace `module`, or if that is None, the module of the function that `network` names."""
    from .tracing import module_from, trace  # this loads Norse
    from .tracing.recorder import seeded

    mean, std = plain_scaling(
        preprocessing
    )  # a shift could not be folded into a padded convolution
    steps = asked.steps or MODULE_STEPS
    if isinstance(preprocessing, SignalInput):
        steps = preprocessing.steps
    settings = NetworkSettings(
        network=asked.network, steps=steps, mean=asked.mean or mean, std=asked.std or std
    )
    shape = preprocessing.sample_shape[1:]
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
    return Origin(_with_preprocessing(graph, settings, preprocessing), [], preprocessing, settings)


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
) -> Origin:
    """Start from a trained network, without its aligner: a new run has no drift to undo yet."""
    backbone = {name: value for name, value in weights.items() if "/" not in name}
    trained = without_readout(reference_network(graph, backbone).graph())
    return Origin(trained, classes, preprocessing, settings)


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


def _contents(value: Any) -> list[bytes]:
    if isinstance(value, np.ndarray):
        return [f"{value.dtype}{value.shape}".encode(), value.tobytes()]
    if is_dataclass(value):
        value = (type(value).__name__, *(getattr(value, field.name) for field in fields(value)))
    if isinstance(value, tuple):
        return [part for item in value for part in _contents(item)]
    return [f"{value};".encode()]
