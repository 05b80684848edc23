"""A registry of targets or methods: the built-in ones, and other packages' entry points."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from typing import Any


class Registry(Mapping[str, Any]):
    """Entries by name. Another package's code is imported only when its entry is asked for.

    A built-in entry may be an EntryPoint, to delay its import too. Built-in names come first, so
    no other package can replace one. `check` says what is wrong with a loaded entry, or None.
    """

    def __init__(
        self,
        noun: str,
        group: str,
        built_in: Mapping[str, Any],
        error: type[Exception],
        check: Callable[[str, Any], str | None] = lambda name, entry: None,
    ) -> None:
        self._noun, self._group, self._error, self._check = noun, group, error, check
        self._own = dict(built_in)

    def __getitem__(self, name: str) -> Any:
        if name not in self._own:
            return self._load_outside(name)
        entry = self._own[name]
        return entry.load() if isinstance(entry, EntryPoint) else entry

    def __setitem__(self, name: str, entry: Any) -> None:
        self._own[name] = entry

    def __contains__(self, name: object) -> bool:
        return name in self._own or name in entry_points(group=self._group).names

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._own, *sorted(entry_points(group=self._group).names)]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def usable(self) -> Iterator[Any]:
        for name in self:
            with suppress(self._error):
                yield self[name]

    def problems(self) -> dict[str, str]:
        """By name, why each unusable entry of another package can't be loaded."""
        found = {}
        for name in sorted(entry_points(group=self._group).names):
            try:
                self._load_outside(name)
            except self._error as error:
                found[name] = str(error)
        return found

    def _load_outside(self, name: str) -> Any:
        if not (entries := list(entry_points(group=self._group, name=name))):
            raise KeyError(name)

        def unusable(cause: str) -> Exception:
            owners = " and ".join(sorted(e.dist.name if e.dist else e.value for e in entries))
            return self._error(
                f"The {self._noun} `{name}` of {owners} can't be used: {cause}. "
                "Mend or uninstall it."
            )

        if name in self._own:
            raise unusable("staer-neuro has that name already")
        if len(entries) > 1:
            raise unusable("its name is declared more than once")
        try:
            entry = entries[0].load()
        except (Exception, SystemExit) as error:  # another package's import can raise anything
            raise unusable(f"loading {entries[0].value} raised {error!r}") from error
        if cause := self._check(name, entry):
            raise unusable(cause)
        return entry
