"""Runs on this machine, each in a process of its own, so that a crash takes no other with it."""

import json
import os
import pickle
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from staer_datasets import Dataset

from ..learning.machine import gpu_count
from ..networks.origin import Origin
from ..recipe import Recipe

Origins = Mapping[Path, Origin | None]  # a user's network goes to its run ready-made


@dataclass(frozen=True)
class Outcome:
    folder: Path
    seconds: float | None = None  # None for a run that was resumed
    error: str | None = None
    peak_memory_mb: float | None = None


@dataclass(frozen=True)
class Room:
    """How many runs this machine takes at once."""

    runs: int
    gpus: int
    runs_a_gpu: int

    @classmethod
    def of(cls, recipes: Iterable[Recipe], jobs: int | None, cores: int, gpus: int) -> Self:
        if jobs:  # the user's number holds, even if runs must then share a GPU
            return cls(jobs, gpus, jobs)
        widest = max(recipe.threads or 1 for recipe in recipes)
        return cls(max(1, cores // widest), gpus, 1)

    def device_for(self, asked: str, in_use: Iterable[str]) -> str | None:
        """Where a run can start beside those on the devices `in_use`; None if it must wait."""
        load = Counter(in_use)
        if load.total() >= self.runs:
            return None
        if asked == "cpu" or not self.gpus:  # if it asks for a GPU, the run itself says so
            return asked
        every = [f"cuda:{index}" for index in range(self.gpus)]
        freest = min(every if asked in ("auto", "cuda") else [asked], key=load.__getitem__)
        return freest if load[freest] < self.runs_a_gpu else None


def run_locally(
    runs: Mapping[Path, tuple[Recipe, str | Dataset]], jobs: int | None, origins: Origins
) -> Iterator[Outcome]:
    """Each run comes with its data's name or path, or else with the samples themselves."""
    recipes = {folder: recipe for folder, (recipe, _) in runs.items()}
    room = Room.of(recipes.values(), jobs, os.cpu_count() or 1, gpu_count())
    running: dict[Future[Outcome], str] = {}  # with its device
    with ThreadPoolExecutor(room.runs) as pool:
        while recipes or running:
            for folder, recipe in list(recipes.items()):
                if device := room.device_for(recipe.device, running.values()):
                    placed = Recipe.load(recipes.pop(folder), device=device)
                    task = runs[folder][1], folder, placed, origins[folder]
                    running[pool.submit(_run, *task)] = device
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                yield future.result()


def _run(data: str | Dataset, folder: Path, recipe: Recipe, origin: Origin | None) -> Outcome:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(recipe.threads))
    fresh, started = not folder.exists(), time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "staer_neuro.sweeps.worker"],
        input=pickle.dumps((data, folder, recipe, origin)),
        capture_output=True,
        env=os.environ | threads | {"PYTHONIOENCODING": "utf-8"},
    )
    if done.returncode < 0:
        return Outcome(folder, error="It was killed. If memory ran out, lower --jobs.")
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return Outcome(folder, error=last)
    if not fresh:
        return Outcome(folder)
    return Outcome(folder, time.monotonic() - started, None, json.loads(done.stdout.split()[-1]))
