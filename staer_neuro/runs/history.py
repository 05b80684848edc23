"""A run as it stood after an earlier task: in its own folder, or in a copy."""

import filecmp
import shutil
from pathlib import Path
from typing import Any

from staer_datasets.progress import log
from staer_export.formats import write_json
from staer_files import new_folder, remove_folder, write_file
from staer_hardware.metrics import summarise
from staer_hardware.targets import TORCH

from . import formats
from .store import Run

REPLACED = "replaced"


def set_aside(run: Run) -> None:
    """Copy the whole run to `replaced/<number>/` inside it, where it is a run like any other."""
    copies = (run.path / REPLACED).glob("[0-9]*")
    last = max((int(path.name) for path in copies if path.name.isdecimal()), default=0)
    copy = run.path / REPLACED / f"{last:02}"
    if not _holds(copy, run):  # it does after a kill in the middle of going back
        copy = copy.with_name(f"{last + 1:02}")
        _copy_folder(run.path, copy)
    log.info(f"The run as it was is kept in {copy}.")


def go_back(run: Run, task: int) -> None:
    """Remove what came after `task`. The plan goes last, so a killed call can be made again."""
    forget_scores(run, task)
    run.partial_checkpoint.unlink(missing_ok=True)
    for later in range(len(run.plan.tasks), task, -1):
        run.checkpoint(later).unlink(missing_ok=True)
        run.kept_file(later).unlink(missing_ok=True)
        run.examples_file(later).unlink(missing_ok=True)
        remove_folder(run.bundle(later))
    run.save_plan(run.plan.until(task))


def forget_scores(run: Run, task: int) -> None:
    if run.tasks_scored > task:
        run.report_file.unlink(missing_ok=True)
        write_json(run.metrics_file, formats.METRICS, _metrics_until(run, task))


def copy_until(run: Run, task: int, copy: Run) -> None:
    """As for a new run, the plan comes first and the recipe last: a copy without one is torn."""
    copy.save_plan(run.plan.until(task))
    for number in range(1, task + 1):
        for place in (Run.checkpoint, Run.kept_file, Run.examples_file):
            if place(run, number).is_file():
                place(copy, number).parent.mkdir(exist_ok=True)
                _copy_file(place(run, number), place(copy, number))
        if run.bundle(number).is_dir():
            _copy_folder(run.bundle(number), copy.bundle(number))
    write_json(copy.metrics_file, formats.METRICS, _metrics_until(run, task))
    if run.network_file.is_file():
        _copy_file(run.network_file, copy.network_file)
    _copy_file(run.recipe_file, copy.recipe_file)


def was_compared(results: dict[str, Any]) -> bool:
    """Whether these are a slow runtime's results. Its package may have been removed since."""
    return "spike_mismatches" in results


def _metrics_until(run: Run, task: int) -> dict[str, Any]:
    metrics = run.metrics
    if len(metrics["tasks"]) <= task:
        return metrics
    for name, results in list(metrics["runtimes"].items()):
        rows = results["class_il"]["matrix"]
        is_scored = [any(entry is not None for entry in row) for row in rows]
        if name != TORCH and not any(is_scored[:task]):
            del metrics["runtimes"][name]
            continue
        later = sum(is_scored[task:]) if was_compared(results) else len(rows) - task
        for key in {"agreement", "spike_mismatches", "max_logit_difference"} & set(results):
            results[key] = results[key][: len(results[key]) - later]
        for protocol in ("class_il", "task_il"):
            results[protocol] = summarise(results[protocol]["matrix"][:task])
        results |= {"samples": 0, "confusion": []}  # only the last task's were stored
    for name, results in metrics.get("oracle", {}).items():
        metrics["oracle"][name] = summarise(results["matrix"][:task])
    metrics.pop("classes", None)
    return metrics | {key: metrics[key][:task] for key in ("tasks", "domains")}


def _holds(copy: Path, run: Run) -> bool:
    """All else follows from the plan and the checkpoints."""
    files = [run.plan_file, *run.partial_checkpoint.parent.glob("[!.]*")]
    names = [str(file.relative_to(run.path)) for file in files]
    same, _, _ = filecmp.cmpfiles(run.path, copy, names, shallow=False)
    return same == names


def _copy_folder(source: Path, target: Path) -> None:
    ignore = shutil.ignore_patterns(".*", REPLACED)
    with new_folder(target) as folder:
        shutil.copytree(source, folder, False, ignore, _copy_file, dirs_exist_ok=True)


def _copy_file(source: str | Path, target: str | Path) -> None:
    """Through to the disk, since the original may be removed next."""
    write_file(Path(target), Path(source).read_bytes())
