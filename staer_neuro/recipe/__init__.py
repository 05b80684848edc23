"""The settings of a run: declared once, asked for as a `Recipe`, and learnt from as `Resolved`."""

from .asked import Recipe, flatten, read_toml
from .declared import keys_that_are
from .resolved import Resolved, ResolvedAugmentation
from .settings import SHARED_TABLES, NetworkSettings, split_names
from .tables import AlignerSettings, Augmentation, DerSettings, InfluenceSettings, StaerSettings

__all__ = [
    "SHARED_TABLES",
    "AlignerSettings",
    "Augmentation",
    "DerSettings",
    "InfluenceSettings",
    "NetworkSettings",
    "Recipe",
    "Resolved",
    "ResolvedAugmentation",
    "StaerSettings",
    "flatten",
    "keys_that_are",
    "read_toml",
    "split_names",
]
