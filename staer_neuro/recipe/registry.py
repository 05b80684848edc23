"""The names that `method` can take: built-in methods, entry points, and those a program adds.

A method's file is imported only when its class is asked for, so listing the names needs no torch.
"""

from importlib.metadata import EntryPoint

from staer_export.registry import Registry

from .settings import RecipeError

GROUP = "staer_neuro.methods"
# Each built-in method's name, and its class in `methods/NAME.py`.
_BUILT_IN = {
    "sgd": "Sgd",
    "joint": "Joint",
    "er": "Er",
    "der": "Der",
    "derpp": "DerPlusPlus",
    "icarl": "Icarl",
    "staer": "Staer",
    "influence": "Influence",
    "elastic": "Elastic",
    "gem": "Gem",
    "agem": "AveragedGem",
    "gss": "Gss",
    "mir": "Mir",
    "gdumb": "Gdumb",
    "hal": "Hal",
    "gmed": "Gmed",
    "metasp": "MetaSp",
    "clser": "ClsEr",
    "slda": "Slda",
}


METHODS = Registry(
    "method",
    GROUP,
    {name: EntryPoint(name, f"{GROUP}.{name}:{kind}", GROUP) for name, kind in _BUILT_IN.items()},
    RecipeError,
)
