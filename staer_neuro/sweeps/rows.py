"""Each finished run's result row, whether that row is stale, and the summary of all rows."""

import hashlib
import json
import math
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from filelock import FileLock

from staer_datasets import DataError, Dataset
from staer_datasets.playback import in_words
from staer_datasets.tasks import make_tasks
from staer_export import ExportError
from staer_export.formats import Format
from staer_files import write_file
from staer_hardware.targets import TORCH

from ..errors import RunError
from ..networks.origin import Origin
from ..recipe import Recipe, RecipeError, keys_that_are
from ..runs.planning import resolve_for
from .grid import Job

# Raise this number with any code change that makes the same recipe and samples score differently.
NUMERICS = 4
ROW_FORMAT = Format(1)
_FREE = keys_that_are("free")
_NETWORK_HASH = "network contents"  # the key for a hash of a user's network
Row = dict[str, Any]
_CLASS_IL = ("faa", "forgetting", "backward_transfer", "mean_incremental_accuracy")


@dataclass(frozen=True)
class Basis:
    """Everything that decides a result. `auto` settings stay open, so rows suit any machine."""

    numerics: int
    fingerprint: str
    recipe: dict[str, Any]

    @classmethod
    def of(
        cls, recipe: Recipe, dataset: Dataset, fingerprint: str, origin: Origin | None = None
    ) -> Self:
        # A recipe that can't be resolved fails later, in its own run, and the sweep goes on.
        with suppress(DataError, ExportError, RecipeError):
            recipe = resolve_for(recipe, dataset, make_tasks(dataset, recipe), origin)
        contents = {_NETWORK_HASH: origin.digest} if origin else {}
        return cls(NUMERICS, fingerprint, _deciding(recipe.flat()) | contents)

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:12]

    def why_stale(self, asked: Recipe, rows: dict[str, Row]) -> str | None:
        """Say what has changed since the same settings last gave a row, if they ever did."""
        stated = _deciding(asked.named_short().stated())
        alike = [row for row in rows.values() if _deciding(row.get("settings", {})) == stated]
        if not alike:
            return None
        then = alike[-1].get("basis", {})
        if then.get("numerics") != self.numerics:
            return "another version of the numerics made it"
        if then["fingerprint"] != self.fingerprint:
            return "it was made on other samples"
        if then["recipe"].get(_NETWORK_HASH) != self.recipe.get(_NETWORK_HASH):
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
    """Replace the whole file under a lock, so that sweeps can share it and a kill can't tear it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        rows = [*read_rows(path).values(), row]
        write_file(path, "".join(f"{json.dumps(row)}\n" for row in rows).encode())


def _deciding(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k not in _FREE and v is not None}


def scores_of(metrics: dict[str, Any]) -> dict[str, dict[str, float | None]]:
    """Return the final scores by runtime. Other names are like "oracle NAME" or "onnx at 2×"."""
    scores = {
        name: {key: results["class_il"][key] for key in _CLASS_IL}
        | {"task_il_faa": results["task_il"]["faa"], "samples": results["samples"]}
        for name, results in metrics["runtimes"].items()
    }
    for name, results in metrics.get("oracle", {}).items():
        scores[f"oracle {name}"] = {key: results[key] for key in _CLASS_IL}
    played = metrics.get("played", {})
    for name, results in played.get("scores", {}).items():
        final = {key: results[key] for key in ("faa", "task_il_faa")}
        scores[f"{played['runtime']} {in_words(name)}"] = final | {"samples": played["samples"]}
    return scores


def summarise(finished: list[tuple[Job, Row]]) -> list[dict[str, Any]]:
    """Return means and spreads for each variant, runtime and baseline. Gains pair runs by seed."""
    groups: dict[tuple[str, str], dict[int, Row]] = {}
    baselines = {job.variant: job.baselines for job, _ in finished}
    for job, row in finished:
        for runtime, scores in row["scores"].items():
            timed = {**scores, "seconds": row["seconds"]}
            groups.setdefault((job.variant, runtime), {})[job.recipe.seed] = timed
    table = []
    for (variant, runtime), by_seed in groups.items():
        entry: dict[str, Any] = {"variant": variant, "runtime": runtime, "seeds": len(by_seed)}
        for key in (*_CLASS_IL, "task_il_faa", "seconds"):
            values = [scores[key] for scores in by_seed.values() if scores.get(key) is not None]
            entry[key], entry[f"{key}_sd"] = _mean_and_spread(values)
        for baseline in baselines[variant]:
            other = groups.get((baseline, TORCH if "oracle" in runtime else runtime), {})
            table.append(entry | {"baseline": baseline} | _gain(by_seed, other))
    return table


def _gain(by_seed: dict[int, Row], other: dict[int, Row]) -> dict[str, float | None]:
    differences = [
        scores["faa"] - other[seed]["faa"]
        for seed, scores in by_seed.items()
        if other is not by_seed and None not in (scores["faa"], other.get(seed, {}).get("faa"))
    ]
    mean, spread = _mean_and_spread(differences)
    interval = spread and _half_interval(spread, len(differences))
    return {"difference": mean, "difference_sd": spread, "difference_ci95": interval}


def _mean_and_spread(values: list[float]) -> tuple[float | None, float | None]:
    return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


def _half_interval(spread: float, count: int) -> float:
    from scipy.stats import t

    return float(t.ppf(0.975, count - 1)) * spread / math.sqrt(count)
