"""The settings of a run. A `Recipe` holds what the user asked for, and `Resolved` every value."""

from .recipe import Recipe, Resolved, ResolvedAugmentation, flatten, keys_that_are, read_toml
from .settings import (
    AlignerSettings,
    Augmentation,
    DerSettings,
    InfluenceSettings,
    NetworkSettings,
    RecipeError,
    StaerSettings,
    split_names,
)

__all__ = [
    "AlignerSettings",
    "Augmentation",
    "DerSettings",
    "InfluenceSettings",
    "NetworkSettings",
    "Recipe",
    "RecipeError",
    "Resolved",
    "ResolvedAugmentation",
    "StaerSettings",
    "flatten",
    "keys_that_are",
    "read_toml",
    "split_names",
]
