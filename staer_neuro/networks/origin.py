"""A user's network as a graph that takes our samples. It is made once, and then stored."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from pydantic import ValidationError
from torch import nn

from staer_datasets import Dataset, load_dataset
from staer_datasets.load import Source, load_for_network
from staer_datasets.network_input import NetworkInput, plain_scaling
from staer_datasets.notes import some
from staer_datasets.preparation import ImageInput, Preparation, parse_preparation
from staer_datasets.progress import log
from staer_export import ExportError
from staer_export.graph import Graph, LinearHead, Shape
from staer_export.passes import fed, without_readout
from staer_export.readers.nir import read_nir

from ..recipe import NetworkSettings, Recipe, defaults, places
from ..recipe.errors import RecipeError
from .build import Arrays, reference_network

Module = nn.Module | Callable[[Shape], nn.Module]

# What a user's module gets unless the recipe says otherwise. Its neurons need some steps to
# charge, and a shift of the input could not be folded into a convolution that pads.
MODULE_ON_IMAGES: dict[str, Any] = {"steps": 8, "mean": [0.0], "std": [255.0]}
MODULE_ON_EVENTS: dict[str, Any] = {"steps": 8, "mean": [0.0], "std": [1.0]}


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
    from .tracing.loading import seeded

    usual = MODULE_ON_IMAGES if isinstance(preparation, ImageInput) else MODULE_ON_EVENTS
    chosen = {key: getattr(asked, key) or value for key, value in usual.items()}
    settings = NetworkSettings(network=asked.network, **chosen)
    shape = preparation.sample_shape[1:]
    if module is None:
        module = module_from(asked.network, shape, asked.seed)
    elif not isinstance(module, nn.Module):
        with seeded(asked.seed):
            module = module(shape)
    graph = trace(module, shape, chosen["steps"])
    return Origin(_fed(graph, settings, preparation), [], preparation, settings)


def from_nir(data: Source, asked: Recipe) -> tuple[Dataset, Origin]:
    """The data too, since the file decides its size and the length of its steps."""
    given = asked.stated()
    open_in_nir = {key: given.get(key) for key in ("dt", "reset", "max_spikes", "floor")}
    model = read_nir(places.file_of(asked.network), **open_in_nir)
    for sentence in model.assumed:
        log.warning(f"{asked.network}: assumed: {sentence}")
    graph, stated = without_readout(model.graph), model.stated
    steps = asked.steps or stated.get("steps")
    if "input" in stated and steps == stated.get("steps"):
        dataset = load_dataset(data, asked, preparation=_stated_input(asked.network, stated))
    else:
        wanted = NetworkInput(graph.input_shape, model.settings["dt"], steps)
        dataset = load_for_network(data, asked, wanted)
    preparation = dataset.preparation
    if not isinstance(preparation, ImageInput):
        steps = preparation.steps
    mean, std = ([0.0], [1 / stated["input_scale"]]) if stated else plain_scaling(preparation)
    settings = NetworkSettings(
        network=asked.network,
        steps=steps or MODULE_ON_IMAGES["steps"],
        mean=asked.mean or mean,
        std=asked.std or std,
        **model.settings,
    )
    graph = _fed(replace(graph, steps=settings.steps or 1), settings, preparation)
    classes = stated.get("classes") or _classes_of(len(graph.head.weight), dataset)
    return dataset, Origin(graph, classes, preparation, settings)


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


def _stated_input(file: str, stated: dict[str, Any]) -> Preparation:
    try:
        return parse_preparation(stated["input"])
    except ValidationError:
        raise RecipeError(f"{file}: its metadata's `input` is damaged. Export it again.") from None


def _classes_of(outputs: int, dataset: Dataset) -> list[str]:
    """A file names none. They are the data's if there are as many, and else their numbers."""
    labels, numbers = dataset.train.classes, list(map(str, range(outputs)))
    classes = labels if len(labels) == outputs else numbers
    if classes != numbers:
        log.warning(
            f"The network's outputs are taken for {some(map(repr, classes), 20)}, in order."
        )
    return classes


def _contents(value: Any) -> list[bytes]:
    if isinstance(value, np.ndarray):
        return [f"{value.dtype}{value.shape}".encode(), value.tobytes()]
    if is_dataclass(value):
        value = (type(value).__name__, *(getattr(value, field.name) for field in fields(value)))
    if isinstance(value, tuple):
        return [part for item in value for part in _contents(item)]
    return [f"{value};".encode()]
