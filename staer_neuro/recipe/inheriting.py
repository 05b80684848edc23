"""A recipe meets a network that exists already: it takes what is true of that, and no more."""

from typing import Any

from staer_datasets.preparation import Preparation
from staer_datasets.progress import log
from staer_datasets.settings import PreparationSettings

from . import places
from .asked import Recipe
from .errors import RecipeError
from .settings import NetworkSettings

# The other settings of a network say how it is trained and rounded.
_DESCRIBING = set(NetworkSettings.model_fields) - {
    *("surrogate", "surrogate_slope", "freeze", "weight_bits", "round_by", "train_rounded")
}


def inherited(asked: Recipe, network: NetworkSettings) -> Recipe:
    """`asked` without what has no effect on `network`, and with that one's for what is open."""
    stated = without_idle(asked.named_short(), network).model_dump(
        exclude_unset=True, exclude_none=True
    )
    return Recipe.model_validate((_description(network) if network.is_own else {}) | stated)


def without_idle(asked: Recipe, network: NetworkSettings) -> Recipe:
    idle = _idle(asked, network)
    return Recipe.model_validate(asked.model_dump(exclude_unset=True, exclude=idle))


def warn_of_idle(asked: Recipe, network: NetworkSettings) -> None:
    if idle := sorted(_idle(asked, network)):
        log.warning(
            f"{', '.join(f'`{key}`' for key in idle)}: no effect on {network.network}, and "
            "left out of the run's recipe."
        )


def check_agrees(asked: Recipe, network: NetworkSettings, preparation: Preparation) -> None:
    """Weights were learnt for one topology, one kind of neuron and one kind of input."""
    stated, theirs = asked.named_short().stated(), _description(network)
    prepared = preparation.model_dump(mode="json")
    prepared["image_size"] = [preparation.width, preparation.height]
    if prepared.get("hot_pixels"):  # the pixels are kept, and not the factor that found them
        prepared["hot_pixels"] = stated.get("hot_pixels")
    theirs |= {key: prepared.get(key) or None for key in PreparationSettings.model_fields}
    theirs.setdefault("ann", False)
    fixed = {*_DESCRIBING - network.idle_keys, *PreparationSettings.model_fields, "ann"}
    for key in sorted(fixed.intersection(stated) - {"init", "stride"}):
        if stated[key] != theirs.get(key):
            has = "none" if theirs.get(key) is None else repr(theirs[key])
            raise RecipeError(
                f"`{key}` can't be {stated[key]!r}: the network of {asked.origin[1]} has {has}. "
                "Leave it out, or train a new network."
            )


def check_spiking(asked: Recipe) -> None:
    if asked.ann and asked.network not in places.BUILT_IN_NETWORKS:
        raise RecipeError(
            f"`ann` is the twin of a built-in network, and not of {asked.network}. Leave it out."
        )


def _idle(asked: Recipe, network: NetworkSettings) -> set[str]:
    """An ANN, or a run to start from, is another network, and so can't be passed over."""
    weighty = {"ann": asked.ann, "init": asked.init not in places.FRESH_INITS}
    return {key for key in network.idle_keys & asked.stated().keys() if not weighty.get(key)}


def _description(network: NetworkSettings) -> dict[str, Any]:
    return network.model_dump(mode="json", include=_DESCRIBING, exclude_none=True)
