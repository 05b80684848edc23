"""Turning a grid's TOML file into jobs, and loading the data and the networks that they share."""

import hashlib
import json
import math
import os
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, ValidationError

from staer_datasets import Dataset
from staer_datasets.load import Source
from staer_datasets.settings import DataSettings, Settings
from staer_export.errors import explain_invalid
from staer_files import new_folder

from ..networks.origin import Origin
from ..recipe import NetworkSettings, Recipe, RecipeError, flatten, network_names, read_toml
from ..recipe.defaults import inherited
from ..recipe.network_names import is_module, short_name
from ..runs.network_source import why_missing
from ..runs.plan_train import create_run, load_for, open_origin, stored_origin
from ..runs.planning import check_names
from ..runs.store import Run

_MAX_RUNS = 10_000
NETWORKS = "networks"
_FOR_DATA = {*DataSettings.model_fields, "steps", "ann"}
_FOR_NETWORK = _FOR_DATA | set(NetworkSettings.model_fields)


class _GridFile(Settings):
    data: str | None = None
    recipe: str | None = None
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    baseline: str | list[str] | None = None
    settings: dict[str, Any] = Field({})
    grid: dict[str, Annotated[list[Any], Field(min_length=1)] | dict[str, list[Any]]] = Field({})
    variants: dict[str, dict[str, Any]] = Field({})


@dataclass(frozen=True)
class Job:
    variant: str
    baselines: tuple[str, ...]  # the variants that it is compared with
    recipe: Recipe

    def __str__(self) -> str:
        return f"{self.variant}, seed {self.recipe.seed}"

    def folder_name(self, key: str) -> str:
        words = re.sub(r"[^A-Za-z0-9]+", "-", self.variant).strip("-")[:60]
        return f"{words or 'run'}-seed{self.recipe.seed}-{key}"


def read_grid(path: Path, data: Source | None = None) -> tuple[Source, list[Job]]:
    """Return the data, and a job for each variant, point and seed. Paths start at the file."""
    try:
        file = _GridFile.model_validate(read_toml(path))
    except ValidationError as error:
        raise RecipeError(f"{path}: {explain_invalid(error)} See docs/sweeps.md.") from None
    if data is None:
        if file.data is None:
            raise RecipeError(f"{path}: names no `data`. Add it, or give --data.")
        data = str(path.parent / file.data) if (path.parent / file.data).exists() else file.data
    axes, variants = flatten(file.grid), file.variants or {"": {}}
    if math.prod(map(len, [*axes.values(), variants, file.seeds])) > _MAX_RUNS:
        raise RecipeError(f"{path}: asks for more than {_MAX_RUNS} runs. Split it.")
    if "seed" in {*axes, *file.settings, *(key for v in variants.values() for key in v)}:
        raise RecipeError(f"{path}: sets `seed`. List them as `seeds`, at the top.")

    def name(variant: str, point: dict[str, Any]) -> str:
        return " ".join([variant, *(f"{k}={v}" for k, v in point.items())]).strip() or path.stem

    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    # Variants are compared within each point of the grid. With no variants, points are.
    choices = list(file.variants or dict.fromkeys(name("", point) for point in points))
    stated = file.baseline or choices[0]
    baselines = list(dict.fromkeys([stated] if isinstance(stated, str) else stated))
    if not set(baselines) <= set(choices):
        raise RecipeError(f"{path}: `baseline` must be one of {choices}, or a list of them.")
    base = Recipe.load(file.recipe and path.parent / file.recipe)
    jobs = []
    for seed, point, variant in product(dict.fromkeys(file.seeds), points, variants):
        try:
            settings = flatten(file.settings) | flatten(variants[variant]) | point
            recipe = Recipe.load(base, **network_names.located(settings, path), seed=seed)
            check_names(recipe)
        except RecipeError as error:
            raise RecipeError(f"{path}: {error}") from None
        against = tuple(name(each, point) if file.variants else each for each in baselines)
        # Fix the thread count: it changes a result's last bits, which must not vary by machine.
        recipe = Recipe.load(recipe, threads=recipe.threads or 1)
        jobs.append(Job(name(variant, point), against, recipe))
    return data, jobs


@dataclass(frozen=True)
class Loaded:
    dataset: Dataset
    fingerprint: str
    origin: Origin | None = None


def load_all(source: Source, recipes: list[Recipe], folder: Path) -> list[Loaded]:
    """Load each recipe's data and network, once for all the recipes that share them.

    Nothing is written. If the source of a user's network is gone, the copy in `folder` is used.
    """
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
    """Store each of the user's networks as an empty run, in case its source is removed."""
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
    """The folder of a network's copy. Its name is the same from any working directory."""
    stated = json.loads(_network_key(recipe))
    for key in network_names.BUILT_IN_NAMES.keys() & stated.keys():
        if stated[key] not in network_names.BUILT_IN_NAMES[key]:
            file = os.path.relpath(network_names.file_of(stated[key]), folder)
            stated[key] = file, short_name(key, stated[key])
    return folder / NETWORKS / hashlib.sha256(json.dumps(stated).encode()).hexdigest()[:12]


def _network_key(recipe: Recipe) -> str:
    """Recipes with the same key share a network. The seed counts only for a Python module."""
    seed = {"seed"} if recipe.origin[0] == "network" and is_module(recipe.network) else set()
    return recipe.model_dump_json(include=_FOR_NETWORK | seed if recipe.is_own else _FOR_DATA)
