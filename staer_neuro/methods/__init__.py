"""One file per method. A method gives the loss; the loop in `training` does the rest."""

from ..errors import RecipeError
from .base import Batch, Method
from .er import Er
from .sgd import Sgd
from .staer import Staer

__all__ = ["METHODS", "Batch", "Method"]

METHODS: dict[str, type[Method]] = {"sgd": Sgd, "er": Er, "staer": Staer}


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise RecipeError(f"`method` can't be {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name]
