"""What `train` and `learn` both do before training: complete the recipe, and try an export."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from staer_datasets import Dataset
from staer_datasets.playback import check_has_time
from staer_datasets.progress import log
from staer_datasets.tasks import Task
from staer_export import ExportError, passes
from staer_export.graph import AlignedHead, Conv, Dense, Graph, LinearHead, Node, Norm, Shape
from staer_export.passes.feature_layer import (
    Graphs,
    choose_feature_layer,
    early_feature_layer,
    with_feature_head,
)
from staer_export.quantize import QuantizationOptions
from staer_hardware import RuntimeFailure
from staer_hardware.backends import IN_EVERY_BUNDLE
from staer_hardware.backends.integer import INTEGER
from staer_hardware.calibration import Quantized
from staer_hardware.exporting import lower_for_targets, with_number_formats
from staer_hardware.targets import runnable_target, target_named

from ..learning import machine
from ..learning.learner import Learner
from ..methods import method_named, table_of
from ..methods.slda import Slda
from ..networks.architectures import graph_for, initial_weights
from ..networks.executor import frozen_nodes
from ..networks.origin import Origin
from ..networks.quantization import quantization_options
from ..recipe import NetworkSettings, Recipe, RecipeError, Resolved, flatten, keys_that_are
from ..recipe.defaults import (
    CHIP_OF,
    check_spiking,
    for_converted,
    for_one_pass,
    from_data,
    has_few_samples,
    inherited,
    with_network_for,
)
from .store import Run, Stage

_MAX_COMPENSATED = 1024  # latents; the covariance of more would outweigh most networks
_SOME_BIAS = np.float32(1 / 16)  # stands in for a trained bias


@dataclass(frozen=True)
class Work:
    """The result of planning: a locked run, and the tasks that it learns after `earlier` ones."""

    run: Run
    recipe: Resolved
    dataset: Dataset
    tasks: list[Task]
    earlier: int
    learner: Learner | None = None  # at the run's last checkpoint, if planning has loaded that

    @property
    def last(self) -> int:
        return self.earlier + len(self.tasks)


def check_names(recipe: Recipe) -> None:
    """Refuse a method or a target that is not installed. This can run before the data is read."""
    check_spiking(recipe)
    for name in (recipe.method, *recipe.method_tables):
        table_of(name, recipe)
    for key, look_up in (("deploy", runnable_target), ("to", target_named)):
        for name in getattr(recipe, key) or ():
            try:
                look_up(name)
            except (ExportError, RuntimeFailure) as error:
                raise RecipeError(f"`{key}` can't hold {name!r}. {error}") from None


def resolve_for(
    asked: Recipe, dataset: Dataset, tasks: list[Task], origin: Origin | None = None
) -> Recipe:
    """Fill in every default, except those that depend on the machine."""
    recipe, shape = filled_in(asked, dataset, tasks, origin), dataset.preprocessing.sample_shape[1:]
    if recipe.deploy is not None:
        return recipe
    if origin is not None:
        usual = TrialExport(recipe, origin.graph).usual_targets
    else:
        network = recipe.model_dump_json(include=set(NetworkSettings.model_fields))
        usual = _usual_targets(network, shape)
    return Recipe.load(recipe, deploy=default_deploy(recipe, usual))


@lru_cache  # a sweep asks the same for many of its runs
def _usual_targets(network: str, input_shape: Shape) -> tuple[str, ...]:
    settings = NetworkSettings.model_validate_json(network)
    return TrialExport(settings, graph_for(settings, input_shape)).usual_targets


def filled_in(asked: Recipe, dataset: Dataset, tasks: list[Task], origin: Origin | None) -> Recipe:
    """Fill in the defaults that the user's network, the data and the method decide."""
    if asked.play:
        check_has_time(dataset.preprocessing)
    asked = with_network_for(asked, dataset.preprocessing)
    asked = inherited(asked, origin.settings if origin else asked)
    if origin and origin.conversion:
        asked = for_converted(asked, origin.graph, Slda.max_latents)
    if not (method := method_named(asked.method)).trains_weights:
        asked = for_one_pass(asked)
    recipe = from_data(asked.without_tables_but(asked.method), dataset, tasks)
    selection = method.default_selection
    if selection == "reservoir" and has_few_samples(tasks):
        selection = "balanced"  # with a reservoir, some of many classes would get no slot
    chosen: dict[str, Any] = {
        "selection": recipe.selection or selection,
        **flatten({recipe.method: table_of(recipe.method, recipe)}),
    }
    if not (recipe.head or has_few_samples(tasks)):  # else `with_head` chooses, by a trial export
        is_wide = origin is not None and origin.graph.head.weight.shape[1] > _MAX_COMPENSATED
        compensates = method.has_memory and not (method.has_aligner or is_wide)
        chosen["head"] = "compensated" if compensates else "balanced"
    return Recipe.load(recipe, **chosen)


def new_stage(dataset: Dataset, tasks: list[Task], stated: dict[str, Any]) -> Stage:
    labels = {label for task in tasks for label in task.labels}
    return Stage(
        data=dataset.name,
        fingerprint=dataset.fingerprint(),
        scored_on=dataset.scored_on,
        scored_as={label: kind for label, kind in dataset.scored_as.items() if label in labels},
        clipped=dataset.clipped,
        tasks=[task.labels for task in tasks],
        domains=[task.domain for task in tasks],
        settings=stated,
    )


def recipe_for(run: Run, stage: Stage, stated: dict[str, Any]) -> Resolved:
    """Adapt a stage's recipe to this machine, and apply the `stated` settings that may change."""
    free = {*keys_that_are("free"), "deploy"}
    changes = {key: value for key, value in stated.items() if key in free and value != "auto"}
    stored = Resolved.of(Recipe.load(run.recipe_of(stage), **changes), run.recipe_file)
    ever_stated = (run.plan.stages[0].settings, stage.settings, stated)
    kept = {key for settings in ever_stated for key, value in settings.items() if value != "auto"}
    return Resolved.of(machine.adapted(stored, run.recipe.device, kept, run.graph))


def changed_settings(before: Recipe, after: Recipe, stated: set[str]) -> str:
    """Describe how two recipes differ. Only `stated` keys count, as a default may have changed."""
    now, then = after.flat(), before.flat()
    if set(now["deploy"]) <= set(then["deploy"]):  # a runtime that fails can be given up
        now["deploy"] = then["deploy"]
    left_open = {key for key in keys_that_are("chosen once") if now[key] in ("auto", None)}
    return "; ".join(
        f"`{key}` was {then.get(key)!r} and is now {now.get(key)!r}"
        for key in sorted(stated - keys_that_are("free") - left_open)
        if now.get(key) != then.get(key)
    )


class TrialExport:
    """The untrained network, lowered and quantized once, to learn which targets will accept it."""

    def __init__(self, settings: NetworkSettings, graph: Graph, classes: int = 2) -> None:
        """`classes` is the number of outputs that the head will grow to."""
        self._settings, self._untrained, self._classes = settings, graph, classes

    @cached_property
    def graph(self) -> Graph:
        frozen = frozen_nodes(self._untrained, self._settings.freeze or 0)
        graph = self._untrained.rewritten(lambda n, _: n if n.name in frozen else _as_if_trained(n))
        shape = self._classes, graph.head.weight.shape[1]
        head = initial_weights(shape, np.random.default_rng(0))
        return passes.lower(replace(graph, head=LinearHead(head)))

    @cached_property
    def quantized(self) -> Quantized | QuantizationOptions:
        """The integer network or, if there is none, the options, so that a target can say why."""
        options = quantization_options(self._settings)
        with suppress(ExportError):
            return Quantized(passes.round_graph(self.graph, options), [])
        return options

    def quantized_for(self, recipe: Recipe) -> Quantized | QuantizationOptions:
        """Quantize anew if one of the recipe's targets declares a number format of its own."""
        names = [*(recipe.deploy or ()), *(recipe.to or ())]
        options = with_number_formats(quantization_options(self._settings), names)
        return options if options.formats else self.quantized

    @cached_property
    def usual_targets(self) -> tuple[str, ...]:
        """The default targets of every bundle that accept this network."""
        return tuple(lower_for_targets(self.graph, (), self.quantized).by_target)

    def explain_left_out(self) -> None:
        for name in (t.name for t in IN_EVERY_BUNDLE if t.name not in self.usual_targets):
            try:
                lower_for_targets(self.graph, [name], self.quantized)
            except ExportError as error:
                log.warning(f"`{name}` is left out of the bundles and the scores. {error}")


def default_deploy(recipe: Recipe, usual: tuple[str, ...]) -> tuple[str, ...]:
    """The default of `deploy`: the `usual` targets, and the chip that the network is made for.

    The chip is left out for an ANN and for a method with an aligner, since no chip runs those.
    """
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


def with_head(recipe: Recipe, trial: TrialExport) -> Recipe:
    """Choose `head` for a small data set: `lda` on an early layer, if every target accepts that.

    A few samples can't train the later layers, which then lose what tells the classes apart.
    """
    if recipe.head:
        return recipe
    method = method_named(recipe.method)
    remembers = method.has_memory and recipe.buffer >= len(trial.graph.head.weight)
    # A user's network may be trained already, and a chip's is laid out for its own head.
    is_fresh = not (recipe.is_own or recipe.ann or recipe.network in CHIP_OF)
    if is_fresh and remembers and not method.has_aligner:
        feature_layer = early_feature_layer(trial.graph)
        early = (
            {}
            if recipe.head_layer
            else {"head_layer": feature_layer.layer, "head_grid": feature_layer.grid}
        )
        early |= recipe.model_dump(include={"head_grid"}, exclude_none=True)
        with suppress(ExportError):
            _check_feature_head(chosen := Recipe.load(recipe, head="lda", **early), trial, False)
            return chosen
    return Recipe.load(recipe, head="balanced")


def check_feasible(recipe: Recipe, trial: TrialExport) -> None:
    """Refuse, before any training, a recipe that would fail after the first task."""
    method = method_named(recipe.method)
    method.check_recipe(recipe)
    if recipe.head == "compensated" and method.has_aligner:
        raise RecipeError(
            f'`head = "compensated"` and the aligner of `{recipe.method}` would both undo the same '
            "drift. Choose another head, or a method without an aligner."
        )
    if (latents := trial.graph.head.weight.shape[1]) > method.max_latents:
        raise RecipeError(
            f"The head reads {latents} features, and `{recipe.method}` takes {method.max_latents}. "
            "End the network with a pool or a dense layer, or choose another method."
        )
    graph = _as_if_aligned(trial.graph) if method.has_aligner else trial.graph
    check_deployable(graph, recipe.deploy, recipe.to, trial.quantized_for(recipe))
    if recipe.head == "lda" or recipe.head_layer or recipe.head_grid:
        _check_feature_head(recipe, trial, method.has_aligner)
    if recipe.tensorboard:
        import tensorboard  # noqa: F401


def check_deployable(
    graph: Graph,
    deploy: Collection[str] | None,
    to: Collection[str] | None,
    quantized: Quantized | QuantizationOptions | None = None,
) -> None:
    """Raise ExportError if a target refuses the graph, and set up the runtimes in `deploy`."""
    scored = [runnable_target(name) for name in deploy or ()]
    lower_for_targets(graph, [*(deploy or ()), *(to or ())], quantized)
    for target in scored:
        target.set_up()


def _check_feature_head(recipe: Recipe, trial: TrialExport, has_aligner: bool) -> None:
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
    feature_layer = choose_feature_layer(
        integer, recipe.head_layer, recipe.head_grid, recipe.head == "lda"
    )
    shape = len(trial.graph.head.weight), feature_layer.features(integer)
    weight = initial_weights(shape, np.random.default_rng(0))
    floats, integer = with_feature_head(Graphs(trial.graph, integer), feature_layer, weight)
    check_deployable(floats, recipe.deploy, recipe.to, Quantized(integer, []))


def _as_if_aligned(graph: Graph) -> Graph:
    weight, one = graph.head.weight, np.zeros(1, np.float32)
    hidden = weight[:1], one[None]
    return replace(graph, head=AlignedHead(weight, hidden, (one, one), one, weight[0], 0, 1, 0, 0))


def _as_if_trained(node: Node) -> Node:
    """Make zero biases nonzero, as training will: some targets accept only nodes with no bias."""
    if isinstance(node, Conv | Dense | Norm) and node.bias is not None:
        changed: dict[str, Any] = {"bias": np.where(node.bias, node.bias, _SOME_BIAS)}
        return replace(node, **changed)
    return node
