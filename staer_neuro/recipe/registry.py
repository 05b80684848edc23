"""What `method` can name: our methods, other packages' entry points, and what a program adds.

A method's file is imported only when its class is asked for, so the names need no torch.
"""

from collections.abc import Iterator, MutableMapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from .errors import RecipeError

GROUP = "staer_neuro.methods"
# The class in `methods/NAME.py`.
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
}


class Methods(MutableMapping[str, Any]):
    """Classes by name. Ours come first, so that no other package can stand in for one."""

    def __init__(self) -> None:
        self._own: dict[str, Any] = {
            name: EntryPoint(name, f"{GROUP}.{name}:{kind}", GROUP)
            for name, kind in _BUILT_IN.items()
        }

    def __getitem__(self, name: str) -> Any:
        if name not in self._own:
            return _load_outside(name)
        found = self._own[name]
        return found.load() if isinstance(found, EntryPoint) else found

    def __setitem__(self, name: str, method: Any) -> None:
        self._own[name] = method

    def __delitem__(self, name: str) -> None:
        del self._own[name]

    def __contains__(self, name: object) -> bool:
        return name in self._own or name in entry_points(group=GROUP).names

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._own, *sorted(entry_points(group=GROUP).names)]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[str, Any]:
        """Programs may treat `METHODS` as a dict."""
        return dict(self)


METHODS = Methods()


def _load_outside(name: str) -> Any:
    if not (entries := list(entry_points(group=GROUP, name=name))):
        raise KeyError(name)
    owners = " and ".join(sorted(entry.dist.name for entry in entries if entry.dist))
    if len(entries) > 1:
        raise RecipeError(f"The method `{name}` is declared by {owners}. Uninstall all but one.")
    try:
        return entries[0].load()
    except (Exception, SystemExit) as error:  # another package's import can raise anything
        raise RecipeError(
            f"The method `{name}` of {owners} can't be used: loading {entries[0].value} raised "
            f"{error!r}. Mend or uninstall it."
        ) from error
