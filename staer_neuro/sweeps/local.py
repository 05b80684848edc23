"""Runs on this machine, each in a process of its own, so that a crash takes no other with it."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from ..recipe import Recipe


@dataclass(frozen=True)
class Outcome:
    folder: Path
    seconds: float | None = None  # None for a run that was resumed
    error: str | None = None


def run_locally(data: str, runs: dict[Path, Recipe], jobs: int | None) -> Iterator[Outcome]:
    def run(folder: Path, recipe: Recipe) -> Outcome:
        stated = folder.with_suffix(".toml")
        stated.write_bytes(
            tomli_w.dumps(recipe.model_dump(exclude_unset=True, exclude_none=True)).encode()
        )
        command = [sys.executable, "-m", "staer_neuro", "train", f"--data={data}", "--json"]
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(recipe.threads))
        fresh, started = not folder.exists(), time.monotonic()
        done = subprocess.run(
            [*command, f"--recipe={stated}", f"--out={folder}"],
            capture_output=True,
            text=True,
            env=os.environ | threads,
        )
        stated.unlink()
        if done.returncode:
            last = done.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
            return Outcome(folder, error=last if done.returncode > 0 else "It was killed.")
        return Outcome(folder, time.monotonic() - started if fresh else None)

    widest = max(recipe.threads or 1 for recipe in runs.values())
    on_gpu = any(recipe.device.startswith("cuda") for recipe in runs.values())
    pool = ThreadPoolExecutor(jobs or (1 if on_gpu else max(1, (os.cpu_count() or 1) // widest)))
    try:
        for future in as_completed([pool.submit(run, *item) for item in runs.items()]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
