"""The settings of a run."""

from .settings import (
    FREE_ON_RESUME,
    AlignerSettings,
    Augmentation,
    InfluenceSettings,
    NetworkSettings,
    Recipe,
    StaerSettings,
    flatten,
    nest,
    read_toml,
    split_names,
)

__all__ = [
    "FREE_ON_RESUME",
    "AlignerSettings",
    "Augmentation",
    "InfluenceSettings",
    "NetworkSettings",
    "Recipe",
    "StaerSettings",
    "flatten",
    "nest",
    "read_toml",
    "split_names",
]
