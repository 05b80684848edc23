"""Whether each target will take the network once it is trained, found out before any work."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from staer_datasets.progress import log
from staer_export import ExportError, passes
from staer_export.graph import AlignedHead, Conv, Dense, Graph, LinearHead, Node, Norm
from staer_export.passes.feature_layer import (
    Graphs,
    choose_feature_layer,
    early_feature_layer,
    with_feature_head,
)
from staer_export.quantize import QuantizationOptions
from staer_hardware.backends import IN_EVERY_BUNDLE
from staer_hardware.backends.integer import INTEGER
from staer_hardware.calibration import Quantized
from staer_hardware.exporting import lower_for_targets, with_number_formats

from ..methods import method_named
from ..networks.builder import initial_weights
from ..networks.freezing import frozen_nodes
from ..networks.rounded import quantization_options
from ..recipe import NetworkSettings, Recipe
from ..recipe.defaults import CHIP_OF
from ..recipe.errors import RecipeError
from .deploying import check_deployable

_SOME_BIAS = np.float32(1 / 16)


class Trial:
    """An export of the network before any training. It is rounded once, whoever asks."""

    def __init__(self, settings: NetworkSettings, graph: Graph, classes: int = 2) -> None:
        """`classes` is how many the head will grow to."""
        self._settings, self._untrained, self._classes = settings, graph, classes

    @cached_property
    def graph(self) -> Graph:
        frozen = frozen_nodes(self._untrained, self._settings.freeze or 0)
        graph = self._untrained.rewritten(lambda n, _: n if n.name in frozen else _as_if_trained(n))
        shape = self._classes, graph.head.weight.shape[1]
        head = initial_weights(shape, np.random.default_rng(0))
        return passes.lower(replace(graph, head=LinearHead(head)))

    @cached_property
    def rounded(self) -> Quantized | QuantizationOptions:
        """The options alone where there is no integer form: a target that needs one says why."""
        options = quantization_options(self._settings)
        with suppress(ExportError):
            return Quantized(passes.round_graph(self.graph, options), [])
        return options

    def quantized_for(self, recipe: Recipe) -> Quantized | QuantizationOptions:
        """Quantize anew if one of the recipe's targets declares a number format of its own."""
        names = [*(recipe.deploy or ()), *(recipe.to or ())]
        options = with_number_formats(quantization_options(self._settings), names)
        return options if options.formats else self.rounded

    @cached_property
    def usual_targets(self) -> tuple[str, ...]:
        """Of the targets that a bundle gets unasked, those that take this network."""
        return tuple(lower_for_targets(self.graph, (), self.rounded).by_target)

    def explain_left_out(self) -> None:
        for name in (t.name for t in IN_EVERY_BUNDLE if t.name not in self.usual_targets):
            try:
                lower_for_targets(self.graph, [name], self.rounded)
            except ExportError as error:
                log.warning(f"`{name}` is left out of the bundles and the scores. {error}")


def deployed_unasked(recipe: Recipe, usual: tuple[str, ...]) -> tuple[str, ...]:
    """With the chip that the network is made for. None takes an ANN or an aligner."""
    chip = CHIP_OF.get(recipe.network)
    if not chip or recipe.ann:
        return usual
    if method_named(recipe.method).has_aligner:
        log.warning(
            f"`{chip}` is left out of the bundles and the scores, since the aligner of "
            f"`{recipe.method}` needs floating point. `influence` is `elastic` without it."
        )
        return usual
    return (*usual, chip)


def with_head(recipe: Recipe, trial: Trial) -> Recipe:
    """Where few samples have left it open: `lda` on an early layer, if every target takes that.

    So few can't train the later layers, which then lose what tells the classes apart.
    """
    if recipe.head:
        return recipe
    method = method_named(recipe.method)
    remembers = method.has_memory and recipe.buffer >= len(trial.graph.head.weight)
    # A user's network may be trained already, and a chip's is laid out for its own head.
    is_fresh = not (recipe.is_own or recipe.ann or recipe.network in CHIP_OF)
    if is_fresh and remembers and not method.has_aligner:
        tap = early_feature_layer(trial.graph)
        early = {} if recipe.head_layer else {"head_layer": tap.layer, "head_grid": tap.grid}
        early |= recipe.model_dump(include={"head_grid"}, exclude_none=True)
        with suppress(ExportError):
            _check_tapped(chosen := Recipe.load(recipe, head="lda", **early), trial, False)
            return chosen
    return Recipe.load(recipe, head="balanced")


def check_feasible(recipe: Recipe, trial: Trial) -> None:
    """What would fail after the first task is refused now."""
    method = method_named(recipe.method)
    method.check_recipe(recipe)
    graph = _as_if_aligned(trial.graph) if method.has_aligner else trial.graph
    check_deployable(graph, recipe.deploy, recipe.to, trial.quantized_for(recipe))
    if recipe.head == "lda" or recipe.head_layer or recipe.head_grid:
        _check_tapped(recipe, trial, method.has_aligner)
    if recipe.tensorboard:
        import tensorboard  # noqa: F401


def _check_tapped(recipe: Recipe, trial: Trial, has_aligner: bool) -> None:
    if recipe.head == "lda" and has_aligner:
        raise RecipeError(
            f'`head = "lda"` reads an earlier layer than the aligner of `{recipe.method}` moves. '
            "Choose another head, or a method without an aligner."
        )
    try:
        graphs = lower_for_targets(trial.graph, [INTEGER.name], trial.quantized_for(recipe))
    except ExportError as error:
        raise ExportError(f"The `lda` head learns from the integer network. {error}") from None
    integer = graphs.by_target[INTEGER.name]
    tap = choose_feature_layer(integer, recipe.head_layer, recipe.head_grid)
    shape = len(trial.graph.head.weight), tap.features(integer)
    weight = initial_weights(shape, np.random.default_rng(0))
    floats, integer = with_feature_head(Graphs(trial.graph, integer), tap, weight)
    check_deployable(floats, recipe.deploy, recipe.to, Quantized(integer, []))


def _as_if_aligned(graph: Graph) -> Graph:
    weight, one = graph.head.weight, np.zeros(1, np.float32)
    hidden = weight[:1], one[None]
    return replace(graph, head=AlignedHead(weight, hidden, (one, one), one, weight[0], 0, 1, 0, 0))


def _as_if_trained(node: Node) -> Node:
    """Passes and targets take more of a node whose bias is zero, and training ends that."""
    if isinstance(node, Conv | Dense | Norm) and node.bias is not None:
        changed: dict[str, Any] = {"bias": np.where(node.bias, node.bias, _SOME_BIAS)}
        return replace(node, **changed)
    return node
