"""Commands that describe files, runs and this machine."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import staer_neuro as staer

from . import options, show


def inspect(
    path: Annotated[str, Argument(help="A recording, a data set, a run or a bundle.")],
    plot: Annotated[Path | None, Option(metavar="FILE.png", help="Draw its frames.")] = None,
    set_: options.Set = None,
    json: options.Json = False,
) -> None:
    """Describe a recording, a data set, a run or a bundle. A bundle also checks itself."""
    summary = staer.inspect(path, plot, **options.parse_settings(set_))
    show.result(summary, json, show.summary)
    if not all(summary.get("self_check", {}).values()):
        raise Exit(1)


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs, or a sweep's folder.")],
    out: Annotated[Path | None, Option(help="By default report.html: in RUN, or here.")] = None,
    json: options.Json = False,
) -> None:
    """Write one HTML page that shows or compares runs, and works offline."""
    show.result({"report": str(staer.report(runs, out))}, json)


def doctor(
    setup: Annotated[bool, Option("--setup", help="Set runtimes up now, not later.")] = False,
    json: options.Json = False,
) -> None:
    """Show which runtimes work here, and the remedy for each that doesn't."""
    show.result(staer.doctor(setup), json, show.rows)
