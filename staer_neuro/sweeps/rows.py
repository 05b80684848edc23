"""A row for each finished run, and what decides whether it still stands for that run."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from staer_datasets import DataError, Dataset
from staer_datasets.tasks import make_tasks
from staer_export import ExportError
from staer_export.formats import Format
from staer_files import write_file

from ..networks.origin import Origin
from ..recipe import Recipe, keys_that_are
from ..recipe.errors import RecipeError
from ..runs.errors import RunError
from ..runs.planning import resolve_for
from .summary import Row

# Raise it with any change of code that makes the same recipe and samples score differently.
NUMERICS = 3
ROW_FORMAT = Format(1)
_FREE = keys_that_are("free")
_CONTENTS = "network contents"  # a hash of a user's own, since a file's name says nothing of it


@dataclass(frozen=True)
class Basis:
    """All that a result follows from. What is `auto` stays so, and rows move between machines."""

    numerics: int
    fingerprint: str
    recipe: dict[str, Any]

    @classmethod
    def of(
        cls, recipe: Recipe, dataset: Dataset, fingerprint: str, origin: Origin | None = None
    ) -> Self:
        with suppress(
            DataError, ExportError, RecipeError
        ):  # the run itself says why, and fails alone
            recipe = resolve_for(recipe, dataset, make_tasks(dataset, recipe), origin)
        contents = {_CONTENTS: origin.digest} if origin else {}
        return cls(NUMERICS, fingerprint, _deciding(recipe.flat()) | contents)

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:12]

    def why_stale(self, asked: Recipe, rows: dict[str, Row]) -> str | None:
        """What has changed since the same settings last gave a row, if they ever did."""
        stated = _deciding(asked.named_short().stated())
        alike = [row for row in rows.values() if _deciding(row.get("settings", {})) == stated]
        if not alike:
            return None
        then = alike[-1].get("basis", {})
        if then.get("numerics") != self.numerics:
            return "another version of the numerics made it"
        if then["fingerprint"] != self.fingerprint:
            return "it was made on other samples"
        if then["recipe"].get(_CONTENTS) != self.recipe.get(_CONTENTS):
            return "it was made with another network, or from other weights"
        return "; ".join(
            f"`{key}` was {then['recipe'].get(key)!r} and is now {self.recipe.get(key)!r}"
            for key in sorted({*then["recipe"], *self.recipe})
            if then["recipe"].get(key) != self.recipe.get(key)
        )


def read_rows(path: Path) -> dict[str, Row]:
    rows = {}
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
        try:
            if line.strip():
                ROW_FORMAT.check(path, row := json.loads(line))
                rows[row["key"]] = row
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError) as error:
            raise RunError(f"{path}: line {number} is not a result row. Remove it.") from error
    return rows


def add_row(path: Path, row: Row) -> None:
    """The file is replaced whole, under a lock, so sweeps may share it and a kill can't tear it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        rows = [*read_rows(path).values(), row]
        write_file(path, "".join(f"{json.dumps(row)}\n" for row in rows).encode())


def _deciding(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k not in _FREE and v is not None}
