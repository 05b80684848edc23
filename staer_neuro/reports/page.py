"""Runs and sweeps to one HTML file, with no script and nothing to fetch."""

from pathlib import Path
from typing import Any

import jinja2

from staer_files import write_file
from staer_hardware.metrics import final_average_accuracy

from . import charts
from .tables import readable


def write_page(
    page: Path, paths: list[Path], runs: list[dict[str, Any]], sweeps: dict[Path, dict[str, Any]]
) -> None:
    """`runs` is what was gathered of the runs among `paths`, and `sweeps` the others' summaries."""
    progress = {}
    for number, run in enumerate(runs, 1):
        matrix = run["result"]["class_il"]["matrix"]
        progress[f"{number}. {run['name']}"] = [final_average_accuracy([row]) for row in matrix]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("staer_neuro.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["figure"] = lambda value: "–" if value is None else f"{value:.2f}"
    templates.filters["count"] = "{:,.0f}".format
    templates.filters["figures"] = lambda totals: [
        key for key, value in totals.items() if isinstance(value, int | float | str)
    ]
    templates.globals |= {"frame": charts, "raster_neurons": charts.RASTER_NEURONS}
    html = templates.get_template("page.html").render(
        title=", ".join(path.resolve().name for path in paths),
        runs=runs,
        progress=charts.line_chart(dict(progress), "after task"),
        sweeps=[
            {**content, "name": path.resolve().name, "rows": readable(content["table"])}
            for path, content in sweeps.items()
        ],
    )
    page.parent.mkdir(parents=True, exist_ok=True)
    write_file(page, html.encode(errors="replace"))
