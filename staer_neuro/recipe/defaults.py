"""Filling in what a recipe leaves open, from the data or from the network that it starts from."""

import math
from typing import Any

import numpy as np

from staer_datasets import Dataset, Split
from staer_datasets.frames import steps_between
from staer_datasets.images.pixels import is_strip
from staer_datasets.preprocessing import EventInput, ImageInput, Preprocessing, SignalInput
from staer_datasets.progress import log
from staer_datasets.settings import PreprocessingSettings
from staer_datasets.tasks import Task, default_classes_per_task
from staer_export.graph import Graph
from staer_export.passes.feature_layer import pretrained_features

from . import detector_defaults, network_names, signal_defaults
from .recipe import Recipe, flatten
from .settings import NetworkSettings, RecipeError

IMAGE_STEPS = 2
DEPTH = 2
LAYERS, NEURONS = 3, 128  # of `temporal`
# Small data sets get enough epochs for about this many optimiser steps a task, to suit a laptop.
_STEPS_PER_TASK = 250
_MAX_EPOCHS = 30
# `learn` holds nothing out of a class that would be left with fewer samples than this.
_MIN_TRAIN = 20
_CHECKPOINTS = 10
_TUNING_RATE = 1e-4  # the learning rate of a converted ANN
_FEW_SAMPLES = 20  # per class, on average; a data set up to this size counts as small
_SAMPLES_EXAMINED = 32  # samples that decide `stem_padding`
_DARK_EDGES = 0.05  # the share of edge pixels that may be dark in a bright background
_MIN_UNPADDED_SIDE = 6  # pixels
# The networks that are made for a chip, each with the name of that chip's target.
CHIP_OF = {"speck": "speck"}
_USUAL_IN: dict[str, dict[str, Any]] = {
    "speck": {"reset": "subtract", "max_spikes": 255, "floor": -1.0},  # as Speck's tools assume
    "vgg": {"depth": DEPTH},
    "transformer": {"depth": DEPTH},
    "temporal": {"depth": LAYERS, "width": NEURONS, "neuron": "adaptive", "learning_rate": 0.02},
}
# The other settings of a network say how it is trained and quantized, and so may change.
_DESCRIBING = set(NetworkSettings.model_fields) - {
    *("surrogate", "surrogate_slope", "freeze", "weight_bits", "round_by", "train_rounded")
}


def steps_to_load(recipe: Recipe) -> int | None:
    """The steps to prepare the data for. None leaves them to the kind of data."""
    return 1 if recipe.ann else recipe.steps


def with_network_for(asked: Recipe, preprocessing: Preprocessing) -> Recipe:
    """Make `temporal` the network for signals, unless the user has named one."""
    if not isinstance(preprocessing, SignalInput) or asked.is_own or "network" in asked.stated():
        return asked
    return Recipe.load(asked, network="temporal")


def for_converted(asked: Recipe, graph: Graph, max_latents: float) -> Recipe:
    """Freeze a converted ANN and fit only a head, or else train it on gently."""
    layers, stated = len(graph.neurons), asked.stated()
    usual: dict[str, Any] = {"freeze": layers}
    if (asked.max_spikes or 1) > 1:
        # bf16 would be off by whole spikes, and the C kernels are fast only on single ones.
        usual |= {"precision": "fp32", "compiled": False}
    if stated.get("freeze", layers) < layers:
        if asked.method == "slda":
            raise RecipeError(
                "`slda` trains no layer. Leave out `freeze`, or choose another method."
            )
        usual |= {"method": "er", "learning_rate": _TUNING_RATE}
    else:
        usual["method"] = "slda" if graph.head.weight.shape[1] <= max_latents else "er"
    if not {"head_layer", "head_grid"} & set(stated) and (layer := pretrained_features(graph)):
        usual |= {"head_layer": layer.layer, "head_grid": layer.grid}
    return _with_defaults(asked, usual)


def for_one_pass(asked: Recipe) -> Recipe:
    """The defaults of a method that reads each sample once, as it is, and fits its own head."""
    still = dict.fromkeys(("augment.shift", "augment.rotate", "augment.zoom", "augment.drop"), 0)
    return _with_defaults(asked, {"epochs": 1, "head": "trained", **still})


def _with_defaults(asked: Recipe, usual: dict[str, Any]) -> Recipe:
    stated = asked.stated()
    return Recipe.load(asked, **{key: value for key, value in usual.items() if key not in stated})


def epochs_for(recipe: Recipe, tasks: list[Task]) -> int:
    batches = np.mean([math.ceil(len(task.train) / recipe.batch_size) for task in tasks])
    steps, most = _STEPS_PER_TASK, _MAX_EPOCHS
    if recipe.augment.signal:
        steps = signal_defaults.steps_per_task(tasks, in_noise=recipe.augment.snr is not None)
        most = signal_defaults.MAX_EPOCHS
    return min(most, max(1, round(float(steps / batches))))


def has_few_samples(tasks: list[Task]) -> bool:
    labels = np.concatenate([task.train.labels for task in tasks])
    return len(labels) <= _FEW_SAMPLES * len(np.unique(labels))


def usual_shift(preprocessing: Preprocessing) -> int:
    return min(preprocessing.height, preprocessing.width) // 14


def from_data(recipe: Recipe, dataset: Dataset, tasks: list[Task]) -> Recipe:
    """Fill in the settings that the recipe leaves open and that depend on the data."""
    preprocessing = dataset.preprocessing
    are_images = isinstance(preprocessing, ImageInput)
    steps = steps_to_load(recipe) or IMAGE_STEPS
    if not isinstance(preprocessing, ImageInput):
        steps = preprocessing.steps
    usual = _USUAL_IN.get(recipe.network, {})
    if isinstance(preprocessing, SignalInput):
        usual = usual | flatten(signal_defaults.usual(preprocessing, tasks))
    usual = usual | detector_defaults.usual(recipe, preprocessing, tasks[0].train)
    recipe = Recipe.load(_with_defaults(recipe, usual), steps=steps)
    # Scale by the first task only: a continual learner has not met the others yet.
    is_scaled = recipe.mean and recipe.std
    mean, std = ([], []) if is_scaled else channel_statistics(tasks[0].train.spread(2000), steps)
    # Pixels that are shuffled, or a sensor's channels side by side, must stay in their places.
    is_picture = not (are_images and is_strip(preprocessing.width, preprocessing.height))
    has_neighbours = is_picture and recipe.domains != "permuted"
    chosen: dict[str, Any] = {
        "mean": mean,
        "std": std,
        "classes_per_task": default_classes_per_task(len(dataset.train.classes)),
        "epochs": epochs_for(recipe, tasks),
        "replay_batch_size": recipe.batch_size,
        "keep_checkpoints": _CHECKPOINTS,
        "augment.shift": has_neighbours * usual_shift(preprocessing),
        "augment.rotate": has_neighbours * are_images * 10.0,
        "augment.zoom": has_neighbours * are_images * 0.1,
        "augment.drop": 0.3 if isinstance(preprocessing, EventInput) else 0.0,
    }
    if not recipe.is_own and "stem_padding" not in recipe.unused_keys:
        chosen["stem_padding"] = not _is_far_from_black(tasks[0].train)
    stated = recipe.flat()
    resolved = Recipe.load(recipe, **{k: v for k, v in chosen.items() if stated[k] is None})
    check_scaling(resolved, preprocessing.channels, dataset.name)
    check_augmentation(resolved, preprocessing)
    return resolved


def _is_far_from_black(split: Split) -> bool:
    """Whether nearly all pixels at the samples' edges are brighter than the samples' contrast.

    Zero padding would then draw a black frame that is stronger than any real feature.
    """
    samples = split.spread(_SAMPLES_EXAMINED).read()
    if min(samples.shape[3:]) < _MIN_UNPADDED_SIDE:
        return False
    edges = np.concatenate([samples[..., [0, -1], :], samples[..., [0, -1]].swapaxes(3, 4)], axis=4)
    contrast = np.mean([sample.std(axis=(2, 3)) for sample in samples])
    return bool(np.quantile(edges, _DARK_EDGES) > contrast)


def check_scaling(settings: NetworkSettings, channels: int, data: str) -> None:
    for key in ("mean", "std"):
        if (values := getattr(settings, key)) is not None and len(values) not in (1, channels):
            raise RecipeError(
                f"`{key}` has {len(values)} values, but {data} has "
                f"{channels} channels. Give one value, or one a channel."
            )


def check_augmentation(recipe: Recipe, preprocessing: Preprocessing) -> None:
    """Refuse an augmentation that is meant for another kind of data."""
    source = preprocessing.source if isinstance(preprocessing, SignalInput) else None
    foreign = ["rotate", "zoom", "flip"] if source else ["stretch", "gain", "mask"]
    foreign += ["noise", "negatives"] * isinstance(preprocessing, ImageInput)
    foreign += ["snr"] * (source != "sound")
    foreign += ["drop"] * (source in ("sound", "sensor"))
    foreign += ["colour"] * (not isinstance(preprocessing, ImageInput))
    foreign += ["signal"] * (recipe.augment.signal != source)
    for key in foreign:
        if value := getattr(recipe.augment, key):
            raise RecipeError(f"`augment.{key}` can't be {value!r} for this data. Leave it out.")


def dividing_for_learn(recipe: Recipe, stated: dict[str, Any]) -> dict[str, Any]:
    """Keep `learn` from holding samples out of a small class, unless the user asked for a share."""
    is_asked = "holdout" in stated or "validation" in stated
    return {} if is_asked or recipe.min_train else {"min_train": _MIN_TRAIN}


def training_for_learn(
    recipe: Recipe, tasks: list[Task], stated: dict[str, Any], epochs_are_set: bool
) -> dict[str, Any]:
    """The settings that `learn` changes, since the run's recipe was meant for more samples."""
    chosen: dict[str, Any] = {"min_steps": recipe.min_steps or _STEPS_PER_TASK}
    if "epochs" in stated:
        chosen["min_steps"] = 1
    elif not epochs_are_set:
        chosen["epochs"] = epochs_for(recipe, tasks)
    # A reservoir gives a late class its share of all samples so far, which may be no slot at all.
    rarest = min(np.unique(task.train.labels, return_counts=True)[1].min() for task in tasks)
    if recipe.selection != "influence" or rarest < recipe.buffer:
        chosen["selection"] = "balanced"
    return chosen


def channel_statistics(split: Split, steps: int) -> tuple[list[float], list[float]]:
    """Each channel's mean and deviation, to four decimals so that all machines agree on them."""
    axes = (0, 1, 3, 4)
    moments = np.zeros(())
    for batch in split.batches(64):
        inputs = steps_between(batch, steps, 0, steps).astype(np.float64)
        moments = moments + len(batch) * np.array([inputs.mean(axes), (inputs**2).mean(axes)])
    mean, square = moments / len(split)
    std = np.sqrt(np.maximum(square - mean**2, 0))
    return mean.round(4).tolist(), np.where(std < 1e-3, 1.0, std).round(4).tolist()


def inherited(asked: Recipe, network: NetworkSettings) -> Recipe:
    """Drop the settings that have no effect on `network`, and fill in those that it decides."""
    stated = without_unused(asked.named_short(), network).model_dump(
        exclude_unset=True, exclude_none=True
    )
    return Recipe.model_validate((_description(network) if network.is_own else {}) | stated)


def without_unused(asked: Recipe, network: NetworkSettings) -> Recipe:
    unused = _unused(asked, network)
    return Recipe.model_validate(asked.model_dump(exclude_unset=True, exclude=unused))


def warn_of_unused(asked: Recipe, network: NetworkSettings) -> None:
    if unused := sorted(_unused(asked, network)):
        log.warning(
            f"{', '.join(f'`{key}`' for key in unused)}: no effect on {network.network}, and "
            "left out of the run's recipe."
        )


def check_agrees(asked: Recipe, network: NetworkSettings, preprocessing: Preprocessing) -> None:
    """Refuse settings that contradict a trained network's topology, neurons or preprocessing."""
    stated, theirs = asked.named_short().stated(), _description(network)
    prepared = preprocessing.model_dump(mode="json")
    prepared["image_size"] = [preprocessing.width, preprocessing.height]
    if prepared.get("hot_pixels"):  # the pixels are kept, and not the factor that found them
        prepared["hot_pixels"] = stated.get("hot_pixels")
    theirs |= {key: prepared.get(key) or None for key in PreprocessingSettings.model_fields}
    theirs.setdefault("ann", False)
    fixed = {*_DESCRIBING - network.unused_keys, *PreprocessingSettings.model_fields, "ann"}
    for key in sorted(fixed.intersection(stated) - {"init", "stride"}):
        if stated[key] != theirs.get(key):
            has = "none" if theirs.get(key) is None else repr(theirs[key])
            raise RecipeError(
                f"`{key}` can't be {stated[key]!r}: the network of {asked.origin[1]} has {has}. "
                "Leave it out, or train a new network."
            )


def check_spiking(asked: Recipe) -> None:
    if asked.ann and asked.network not in network_names.BUILT_IN_NETWORKS:
        raise RecipeError(
            f"`ann` is the twin of a built-in network, and not of {asked.network}. Leave it out."
        )


def _unused(asked: Recipe, network: NetworkSettings) -> set[str]:
    """The given settings that have no effect. `ann` and a path in `init` are never ignored."""
    must_stay = {"ann": asked.ann, "init": asked.init not in network_names.FRESH_INITS}
    return {key for key in network.unused_keys & asked.stated().keys() if not must_stay.get(key)}


def _description(network: NetworkSettings) -> dict[str, Any]:
    return network.model_dump(mode="json", include=_DESCRIBING, exclude_none=True)
