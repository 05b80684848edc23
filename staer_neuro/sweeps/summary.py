"""Result rows to means, spreads and paired differences."""

import math
from statistics import fmean, stdev
from typing import Any

from staer_hardware.targets import TORCH

from .grid import Job

Row = dict[str, Any]
_CLASS_IL = ("faa", "forgetting", "backward_transfer", "mean_incremental_accuracy")


def scores_of(metrics: dict[str, Any]) -> dict[str, dict[str, float | None]]:
    """A run's final figures, by runtime. An oracle's are beside them, and named as such."""
    scores = {
        name: {key: results["class_il"][key] for key in _CLASS_IL}
        | {"task_il_faa": results["task_il"]["faa"], "samples": results["samples"]}
        for name, results in metrics["runtimes"].items()
    }
    for name, results in metrics.get("oracle", {}).items():
        scores[f"oracle {name}"] = {key: results[key] for key in _CLASS_IL}
    return scores


def summarise(finished: list[tuple[Job, Row]]) -> list[dict[str, Any]]:
    """An entry for each variant and runtime. Differences pair runs of the same seed."""
    groups: dict[tuple[str, str], dict[int, Row]] = {}
    baselines = {job.variant: job.baseline for job, _ in finished}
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
        other = groups.get((baselines[variant], TORCH if "oracle" in runtime else runtime), {})
        differences = [
            scores["faa"] - other[seed]["faa"]
            for seed, scores in by_seed.items()
            if other is not by_seed and None not in (scores["faa"], other.get(seed, {}).get("faa"))
        ]
        mean, spread = _mean_and_spread(differences)
        entry |= {"baseline": baselines[variant], "difference": mean, "difference_sd": spread}
        entry["difference_ci95"] = spread and _half_interval(spread, len(differences))
        table.append(entry)
    return table


def _mean_and_spread(values: list[float]) -> tuple[float | None, float | None]:
    return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


def _half_interval(spread: float, count: int) -> float:
    from scipy.stats import t

    return float(t.ppf(0.975, count - 1)) * spread / math.sqrt(count)
