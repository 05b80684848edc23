"""One file per method. A method gives the loss; the loop in `training` does the rest."""

from ..recipe.errors import RecipeError
from .base import Batch, Method, cross_entropy
from .der import Der
from .derpp import DerPlusPlus
from .elastic import Elastic
from .er import Er
from .icarl import Icarl
from .influence import Influence
from .joint import Joint
from .sgd import Sgd
from .staer import Staer

__all__ = ["METHODS", "Batch", "Method", "cross_entropy"]

METHODS: dict[str, type[Method]] = {
    "sgd": Sgd,
    "joint": Joint,
    "er": Er,
    "der": Der,
    "derpp": DerPlusPlus,
    "icarl": Icarl,
    "staer": Staer,
    "influence": Influence,
    "elastic": Elastic,
}


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise RecipeError(f"`method` can't be {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name]
