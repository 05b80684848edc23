"""InfluenceCL (Sun et al., 2023): replay from a memory that is chosen by influence."""

from .er import Er


class Influence(Er):
    default_selection = "influence"
