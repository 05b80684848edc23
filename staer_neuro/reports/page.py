"""Runs and sweeps to one HTML file, with no script and nothing to fetch."""

import os
from collections.abc import Iterable
from pathlib import Path

import jinja2

from staer_export.files import read_json, write_file
from staer_hardware.metrics import final_average_accuracy

from ..runs import formats
from ..runs.errors import RunError
from ..runs.store import SWEEP_SUMMARY
from ..sweeps.summary import readable
from . import charts
from .gather import RASTER_NEURONS, gather

Place = str | os.PathLike[str]


def report(runs: Place | Iterable[Place], out: Place | None = None) -> Path:
    """Show a run, or compare several runs or a sweep's. Returns the page's path."""
    paths = [Path(runs)] if isinstance(runs, str | os.PathLike) else list(map(Path, runs))
    page = Path(out or (paths[0] if len(paths) == 1 else Path()) / "report.html")
    if page.suffix.lower() not in (".html", ".htm"):
        raise RunError(f"{page}: a report's name ends in .html.")
    write_report(paths, page)
    return page


def write_report(paths: list[Path], page: Path) -> None:
    sweeps = {
        path: read_json(path / SWEEP_SUMMARY, formats.SWEEP_SUMMARY)
        for path in paths
        if (path / SWEEP_SUMMARY).is_file()
    }
    runs = [gather(path) for path in paths if path not in sweeps]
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
    templates.globals |= {"frame": charts, "raster_neurons": RASTER_NEURONS}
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
