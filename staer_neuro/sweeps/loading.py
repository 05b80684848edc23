"""Each job's data and, if it is a user's, its network: loaded once for the jobs that share them."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from staer_datasets import Dataset
from staer_datasets.load import Source
from staer_datasets.settings import DataSettings
from staer_files import new_folder

from ..networks.origin import Origin
from ..recipe import NetworkSettings, Recipe, places
from ..recipe.errors import RecipeError
from ..recipe.inheriting import inherited
from ..runs.naming import why_missing
from ..runs.origins import load_for, open_origin, stored_origin
from ..runs.starting import create_run
from ..runs.store import Run

NETWORKS = "networks"
_FOR_DATA = {*DataSettings.model_fields, "steps", "ann"}
_FOR_NETWORK = _FOR_DATA | set(NetworkSettings.model_fields)


@dataclass(frozen=True)
class Loaded:
    dataset: Dataset
    fingerprint: str
    origin: Origin | None = None


def load_all(source: Source, recipes: list[Recipe], folder: Path) -> list[Loaded]:
    """It writes nothing. A network whose origin is gone is the one that `folder` has kept."""
    distinct = {_network_key(recipe): recipe for recipe in recipes}
    for recipe in distinct.values():
        problem = recipe.is_own and why_missing(recipe)
        if problem and not Run(_kept(recipe, folder)).is_started:
            raise RecipeError(problem)
    datasets: dict[str, Loaded] = {}
    networks: dict[str, Loaded] = {}
    for key, recipe in distinct.items():
        how = recipe.model_dump_json(include=_FOR_NETWORK if recipe.is_own else _FOR_DATA)
        known = datasets.get(how)
        dataset, origin = _load(source, recipe, known.dataset if known else None, folder)
        fingerprint = known.fingerprint if known else dataset.fingerprint()
        networks[key] = datasets[how] = Loaded(dataset, fingerprint, origin)
    return [networks[_network_key(recipe)] for recipe in recipes]


def keep_networks(recipes: list[Recipe], loaded: list[Loaded], folder: Path) -> None:
    """Each as a run that has no task, so that the sweep needn't read its origin again."""
    distinct = {_kept(r, folder): (r, each.origin) for r, each in zip(recipes, loaded, strict=True)}
    for path, (recipe, origin) in distinct.items():
        if origin is not None:
            with new_folder(path) as new:
                create_run(Run(new), inherited(recipe, origin.settings), origin.input, [], origin)


def _load(
    source: Source, recipe: Recipe, dataset: Dataset | None, folder: Path
) -> tuple[Dataset, Origin | None]:
    if recipe.is_own and not why_missing(recipe):
        return open_origin(source, recipe, loaded=dataset)
    origin = stored_origin(Run(_kept(recipe, folder))) if recipe.is_own else None
    return dataset or load_for(source, recipe, origin), origin


def _kept(recipe: Recipe, folder: Path) -> Path:
    """By the origin's path from the sweep's folder, which is the same from any directory."""
    stated = json.loads(_network_key(recipe))
    for key in places.WORDS.keys() & stated.keys():
        if stated[key] not in places.WORDS[key]:
            file = os.path.relpath(places.file_of(stated[key]), folder)
            stated[key] = file, places.short_name(key, stated[key])
    return folder / NETWORKS / hashlib.sha256(json.dumps(stated).encode()).hexdigest()[:12]


def _network_key(recipe: Recipe) -> str:
    """Only a module's first weights follow from the seed."""
    seed = {"seed"} if recipe.origin[0] == "network" and places.is_module(recipe.network) else set()
    return recipe.model_dump_json(include=_FOR_NETWORK | seed if recipe.is_own else _FOR_DATA)
