"""Result rows to means, spreads and paired differences, and those to CSV and Markdown."""

import csv
import io
import math
import re
from statistics import fmean, stdev
from typing import Any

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
        other = groups.get((baselines[variant], "torch" if "oracle" in runtime else runtime), {})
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


def readable(table: list[dict[str, Any]]) -> list[dict[str, str]]:
    def pair(entry: dict[str, Any], key: str, spread: str = "sd", sign: str = "") -> str:
        mean, width = entry[key], entry[f"{key}_{spread}"]
        if mean is None:
            return "-"
        return f"{mean:{sign}.2f}" + ("" if width is None else f" ± {width:.2f}")

    return [
        {
            "variant": entry["variant"],
            "runtime": entry["runtime"],
            "seeds": str(entry["seeds"]),
            "FAA ± sd": pair(entry, "faa"),
            "forgetting ± sd": pair(entry, "forgetting"),
            "Task-IL ± sd": pair(entry, "task_il_faa"),
            "gain ± 95% CI": pair(entry, "difference", "ci95", "+"),
            "seconds": "-" if entry["seconds"] is None else f"{entry['seconds']:.0f}",
        }
        for entry in table
    ]


def as_csv(table: list[dict[str, Any]]) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        is_formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    csv.writer(text).writerows([*table[:1], *(map(inert, entry.values()) for entry in table)])
    return text.getvalue()


def as_markdown(table: list[dict[str, Any]]) -> str:
    def line(cells: Any) -> str:
        escaped = (re.sub(r"([\\|`*_<>\[\]&])", r"\\\1", " ".join(c.split())) for c in cells)
        return f"| {' | '.join(escaped)} |\n"

    if not (rows := readable(table)):
        return ""
    return "".join(map(line, [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]))


def _mean_and_spread(values: list[float]) -> tuple[float | None, float | None]:
    return fmean(values) if values else None, stdev(values) if len(values) > 1 else None


def _half_interval(spread: float, count: int) -> float:
    from scipy.stats import t

    return float(t.ppf(0.975, count - 1)) * spread / math.sqrt(count)
