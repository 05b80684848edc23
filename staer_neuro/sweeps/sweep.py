"""Run what a grid still lacks, keep a row for each finished run, and write the tables."""

import json
import os
from pathlib import Path
from typing import Any

from filelock import FileLock

from staer_datasets import Dataset
from staer_datasets.progress import log, track
from staer_datasets.settings import DataSettings
from staer_export.files import FORMAT, check_format, write_file, write_json

from ..errors import RunError
from ..reports.page import write_report
from ..runs.pipeline import load_for
from ..runs.store import SWEEP_SUMMARY, Run, locked
from .grid import Job, read_grid
from .local import run_locally
from .summary import Row, as_csv, as_markdown, scores_of, summarise


def sweep(
    grid: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    jobs: int | None = None,
    rows: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Returns `summary.json`. Runs with a row in `rows`, or `out/rows.jsonl`, are skipped."""
    source, wanted = read_grid(Path(grid), None if data is None else str(data))
    folder = Path(out)
    rows_file = Path(rows or folder / "rows.jsonl")
    datasets = _load_datasets(source, wanted)
    keys = [job.key(fingerprint) for job, (_, fingerprint) in zip(wanted, datasets, strict=True)]

    with locked(folder):
        known = _read_rows(rows_file)
        missing = {key: i for i, key in enumerate(keys) if key not in known}
        todo = {folder / "runs" / wanted[i].folder_name(key): i for key, i in missing.items()}
        log.info(f"{len(todo)} of {len(wanted)} runs are still to do.")
        (folder / "runs").mkdir(exist_ok=True)
        if ray:
            from .cluster import run_on_ray

            sent = {path: (wanted[i].recipe, datasets[i][0]) for path, i in todo.items()}
            outcomes = run_on_ray(ray, sent)
        else:
            outcomes = run_locally(source, {p: wanted[i].recipe for p, i in todo.items()}, jobs)
        failed = []
        for outcome in track(outcomes if todo else (), "Sweeping", len(todo)):
            job, key = wanted[todo[outcome.folder]], keys[todo[outcome.folder]]
            named = {"variant": job.variant, "seed": job.recipe.seed}
            if outcome.error is not None:
                log.warning(f"{job.variant}, seed {job.recipe.seed}, failed: {outcome.error}")
                failed.append(named | {"error": outcome.error})
                continue
            known[key] = {
                "format": FORMAT,
                "key": key,
                **named,
                "seconds": outcome.seconds and round(outcome.seconds, 1),
                "scores": scores_of(Run(outcome.folder).metrics),
                "settings": job.recipe.stated(),
            }
            _add_row(rows_file, known[key])
            log.info(f"{job.variant}, seed {job.recipe.seed}, is done.")

        table = summarise([(j, known[k]) for j, k in zip(wanted, keys, strict=True) if k in known])
        summary = {"table": table, "failed": failed}
        write_json(folder / SWEEP_SUMMARY, summary)
        write_file(folder / "summary.csv", as_csv(table).encode("utf-8-sig"))
        write_file(folder / "summary.md", as_markdown(table).encode())
        write_report([folder], folder / "report.html")
    return summary


def _load_datasets(source: str, jobs: list[Job]) -> list[tuple[Dataset, str]]:
    """Each job's data set and its fingerprint, loaded once for each way of preparing it."""
    loaded: dict[str, tuple[Dataset, str]] = {}
    datasets = []
    for job in jobs:
        how = job.recipe.model_dump_json(include={*DataSettings.model_fields, "steps", "ann"})
        if how not in loaded:
            dataset = load_for(source, job.recipe)
            loaded[how] = dataset, dataset.fingerprint()
        datasets.append(loaded[how])
    return datasets


def _read_rows(path: Path) -> dict[str, Row]:
    rows = {}
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
        try:
            if line.strip():
                check_format(path, row := json.loads(line))
                rows[row["key"]] = row
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError) as error:
            raise RunError(f"{path}: line {number} is not a result row. Remove it.") from error
    return rows


def _add_row(path: Path, row: Row) -> None:
    """The file is replaced whole, under a lock, so sweeps may share it and a kill can't tear it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        rows = [*_read_rows(path).values(), row]
        write_file(path, "".join(f"{json.dumps(row)}\n" for row in rows).encode())
