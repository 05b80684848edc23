"""The report of some runs' and sweeps' folders."""

import os
from collections.abc import Iterable
from pathlib import Path

from staer_export.formats import read_json

from ..reports.page import write_page
from . import formats
from .errors import RunError
from .gather import gather
from .store import SWEEP_SUMMARY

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
    write_page(page, paths, runs, sweeps)
