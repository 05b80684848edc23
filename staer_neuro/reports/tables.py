"""A sweep's summary as a table: for a terminal or a page, as CSV, and as Markdown."""

import csv
import io
import re
from typing import Any

from staer_export.formats import Format

SWEEP_SUMMARY = "summary.json"
SWEEP_SUMMARY_FORMAT = Format(1)


def readable(table: list[dict[str, Any]]) -> list[dict[str, str]]:
    def pair(entry: dict[str, Any], key: str, spread: str = "sd", sign: str = "") -> str:
        mean, width = entry[key], entry[f"{key}_{spread}"]
        if mean is None:
            return "-"
        return f"{mean:{sign}.2f}" + ("" if width is None else f" ± {width:.2f}")

    has_several_baselines = len({(e["variant"], e["runtime"]) for e in table}) < len(table)
    return [
        {
            "variant": entry["variant"],
            "runtime": entry["runtime"],
            "seeds": str(entry["seeds"]),
            "FAA ± sd": pair(entry, "faa"),
            "forgetting ± sd": pair(entry, "forgetting"),
            "Task-IL ± sd": pair(entry, "task_il_faa"),
            **({"baseline": entry["baseline"]} if has_several_baselines else {}),
            "gain ± 95% CI": pair(entry, "difference", "ci95", "+"),
            "seconds": "-" if entry["seconds"] is None else f"{entry['seconds']:.0f}",
        }
        for entry in table
    ]


def as_csv(table: list[dict[str, Any]]) -> str:
    def inert(value: Any) -> Any:
        """Quote text that starts like a formula, which a spreadsheet would otherwise run."""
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
