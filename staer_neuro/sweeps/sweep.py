"""Run what a grid still lacks, keep a row for each finished run, and write the tables."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from staer_datasets import Dataset
from staer_datasets.progress import log, track
from staer_datasets.settings import DataSettings
from staer_export.files import FORMAT, write_file, write_json

from ..reports.page import write_report
from ..runs.pipeline import load_for
from ..runs.store import SWEEP_SUMMARY, Run, locked
from .grid import Job, read_grid
from .local import run_locally
from .rows import Basis, add_row, read_rows
from .summary import as_csv, as_markdown, scores_of, summarise


def sweep(
    grid: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    jobs: int | None = None,
    rows: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Returns `summary.json`. A run with a current row in `rows` or `out` is skipped."""
    source, wanted = read_grid(Path(grid), None if data is None else str(data))
    folder = Path(out)
    rows_file = Path(rows or folder / "rows.jsonl")
    datasets = _load_datasets(source, wanted)
    bases = [Basis.of(job.recipe, *loaded) for job, loaded in zip(wanted, datasets, strict=True)]
    keys = [basis.key for basis in bases]

    with locked(folder):
        known = read_rows(rows_file)
        missing = {key: i for i, key in enumerate(keys) if key not in known}
        todo = {folder / "runs" / wanted[i].folder_name(key): i for key, i in missing.items()}
        stale = []
        for index in missing.values():
            job = wanted[index]
            if reason := bases[index].why_stale(job.recipe, known):
                log.warning(f"{job}, has a stale row and runs again: {reason}.")
                stale.append({"variant": job.variant, "seed": job.recipe.seed, "reason": reason})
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
            index = todo[outcome.folder]
            job, key = wanted[index], keys[index]
            named = {"variant": job.variant, "seed": job.recipe.seed}
            if outcome.error is not None:
                log.warning(f"{job}, failed: {outcome.error}")
                failed.append(named | {"error": outcome.error})
                continue
            known[key] = {
                "format": FORMAT,
                "key": key,
                **named,
                "seconds": outcome.seconds and round(outcome.seconds, 1),
                "scores": scores_of(Run(outcome.folder).metrics),
                "settings": job.recipe.stated(),
                "basis": asdict(bases[index]),
            }
            add_row(rows_file, known[key])
            log.info(f"{job}, is done.")

        table = summarise([(j, known[k]) for j, k in zip(wanted, keys, strict=True) if k in known])
        summary = {"table": table, "failed": failed, "stale": stale}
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
