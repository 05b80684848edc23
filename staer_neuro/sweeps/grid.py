"""A grid's TOML file to the runs that it asks for."""

import math
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, ValidationError

from staer_datasets.load import Source
from staer_datasets.settings import Settings
from staer_export.errors import explain_invalid

from ..recipe import Recipe, flatten, places, read_toml
from ..recipe.errors import RecipeError
from ..runs.planning import check_names

_MAX_RUNS = 10_000


class _GridFile(Settings):
    data: str | None = None
    recipe: str | None = None
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    baseline: str | None = None
    settings: dict[str, Any] = Field({})
    grid: dict[str, Annotated[list[Any], Field(min_length=1)] | dict[str, list[Any]]] = Field({})
    variants: dict[str, dict[str, Any]] = Field({})


@dataclass(frozen=True)
class Job:
    variant: str
    baseline: str  # the variant that it is compared with
    recipe: Recipe

    def __str__(self) -> str:
        return f"{self.variant}, seed {self.recipe.seed}"

    def folder_name(self, key: str) -> str:
        words = re.sub(r"[^A-Za-z0-9]+", "-", self.variant).strip("-")[:60]
        return f"{words or 'run'}-seed{self.recipe.seed}-{key}"


def read_grid(path: Path, data: Source | None = None) -> tuple[Source, list[Job]]:
    """The data, and a job for each variant, point of the grid and seed. Paths are the file's."""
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
    baseline = file.baseline or next(iter(variants))
    if file.variants and baseline not in variants:
        raise RecipeError(f"{path}: `baseline` must be one of {list(variants)}.")
    base = Recipe.load(file.recipe and path.parent / file.recipe)
    jobs = []
    for seed, point, variant in product(dict.fromkeys(file.seeds), points, variants):
        try:
            settings = flatten(file.settings) | flatten(variants[variant]) | point
            recipe = Recipe.load(base, **places.located(settings, path), seed=seed)
            check_names(recipe)
        except RecipeError as error:
            raise RecipeError(f"{path}: {error}") from None
        # Variants are compared within each point of the grid; without any, the points are.
        against = name(baseline, point) if file.variants else file.baseline or name("", points[0])
        # The thread count changes the last bits, so it doesn't depend on where a job lands.
        recipe = Recipe.load(recipe, threads=recipe.threads or 1)
        jobs.append(Job(name(variant, point), against, recipe))
    if jobs[0].baseline not in (names := [job.variant for job in jobs]):
        raise RecipeError(f"{path}: `baseline` must be one of {list(dict.fromkeys(names))}.")
    return data, jobs
