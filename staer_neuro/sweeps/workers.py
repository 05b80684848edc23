"""Carrying out a sweep's runs, in local processes or on a Ray cluster."""

import json
import logging
import os
import pickle
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from staer_datasets import Dataset
from staer_datasets.progress import log
from staer_files import new_folder
from staer_hardware.watch import peak_memory_mb

from ..errors import RunError, explanation
from ..learning.machine import gpu_count
from ..networks.origin import Origin
from ..recipe import Recipe
from ..runs.plan_train import load_for
from ..runs.store import Run
from ..training import train_on

Origins = Mapping[Path, Origin | None]  # each run's network, if the user supplied it
_RETRIES = 3  # after a worker dies; an exception in the run is not retried
_CONNECT_SECONDS = 10
_POLL_SECONDS = 2  # between two checks of which nodes are still alive


@dataclass(frozen=True)
class Outcome:
    folder: Path
    seconds: float | None = None  # None for a run that was resumed
    error: str | None = None
    peak_memory_mb: float | None = None


@dataclass(frozen=True)
class Capacity:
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
        """Return the device for a run beside those `in_use`, or None if the run must wait."""
        load = Counter(in_use)
        if load.total() >= self.runs:
            return None
        if asked == "cpu" or not self.gpus:  # a run that needs a missing GPU reports that itself
            return asked
        every = [f"cuda:{index}" for index in range(self.gpus)]
        freest = min(every if asked in ("auto", "cuda") else [asked], key=load.__getitem__)
        return freest if load[freest] < self.runs_a_gpu else None


def run_locally(
    runs: Mapping[Path, tuple[Recipe, str | Dataset]], jobs: int | None, origins: Origins
) -> Iterator[Outcome]:
    """Train each run in its own process, so that a crash ends no other. Data may be a path."""
    recipes = {folder: recipe for folder, (recipe, _) in runs.items()}
    capacity = Capacity.of(recipes.values(), jobs, os.cpu_count() or 1, gpu_count())
    running: dict[Future[Outcome], str] = {}  # each running job's device
    with ThreadPoolExecutor(capacity.runs) as pool:
        while recipes or running:
            for folder, recipe in list(recipes.items()):
                if device := capacity.device_for(recipe.device, running.values()):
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
        [sys.executable, "-m", "staer_neuro.sweeps.workers"],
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


class Resources(NamedTuple):
    """The CPUs and GPUs that a Ray node has, or that a run needs."""

    cpus: float
    gpus: float

    def unmet_by(self, nodes: list["Resources"]) -> str | None:
        """Say why no node has these resources, if none has. Ray itself would wait for ever."""
        suited = [node for node in nodes if node.gpus >= self.gpus]
        if self.gpus and not suited:
            return 'no node has a GPU. Add one that has, or set `device` to "auto" or "cpu".'
        if all(node.cpus < self.cpus for node in suited):
            kind = "node with a GPU" if self.gpus else "node"
            return f"no {kind} has {self.cpus:g} CPUs. Add one that has, or lower `threads`."
        return None


def run_on_ray(
    address: str, runs: dict[Path, tuple[Recipe, Dataset]], origins: Origins | None = None
) -> Iterator[Outcome]:
    """Train on a Ray cluster. It shares no disk with us, so the data sets must be in memory."""
    with _connected(address) as ray:
        nodes = _live_nodes(ray)
        placed = {folder: _place(recipe, nodes) for folder, (recipe, _) in runs.items()}
        for _, needs in placed.values():
            if cause := needs.unmet_by(nodes):
                raise RunError(f"{address}: {cause}")
        if any(":" in recipe.device for recipe, _ in runs.values()):
            log.warning("Ray chooses each run's GPU, so the number in `device` is not used.")

        sent: dict[int, Any] = {}
        pending: dict[Any, Path] = {}
        for folder, (_, dataset) in runs.items():
            recipe, needs = placed[folder]
            if id(dataset) not in sent:
                sent[id(dataset)] = ray.put(dataset)
            # A process that has used one GPU can't be given another, so it serves one run.
            task = ray.remote(max_calls=int(needs.gpus))(_train).options(
                max_retries=_RETRIES, num_cpus=needs.cpus, num_gpus=needs.gpus
            )
            pending[task.remote(recipe, sent[id(dataset)], (origins or {}).get(folder))] = folder
        while pending:
            finished, _ = ray.wait(list(pending), timeout=_POLL_SECONDS)
            if finished:
                yield _fetch(ray, finished[0], pending.pop(finished[0]))
                continue
            nodes = _live_nodes(ray)
            for result, folder in list(pending.items()):
                if cause := placed[folder][1].unmet_by(nodes):
                    ray.cancel(result)
                    yield Outcome(pending.pop(result), error=f"A node has left, and now {cause}")


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    # Ray reads this as it loads. By default it tries a dead address for a quarter of an hour.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "1")
    import ray

    if ray.is_initialized():
        raise RunError("This program is already connected to Ray. Call `ray.shutdown()` first.")
    _check_answers(address)
    try:
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError, ImportError) as error:
            raise RunError(f"{address}: {_why_not_joined(error, ray.__version__)}") from error
        yield ray
    finally:
        ray.shutdown()


def _check_answers(address: str) -> None:
    if found := re.fullmatch(r"(?:ray://)?\[?(.+?)]?:(\d{1,5})", address):
        try:
            socket.create_connection((found[1], int(found[2])), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise RunError(
                f"{address}: no Ray cluster answers ({error}). Start one with `ray start`."
            ) from error


def _why_not_joined(error: Exception, version: str) -> str:
    said = " ".join(str(error).split()).rstrip(".")
    if len(versions := re.findall(r"Ray: (\S+) Python: (\S+)", said)) == 2:
        theirs, ours = (f"Ray {ray} on Python {python}" for ray, python in versions)
        return f"the cluster runs {theirs}, and this is {ours}. Install the same on every machine."
    if type(error).__name__ == "AuthenticationError":  # older versions of Ray lack this class
        return f"{said}."
    # An older Ray that a newer cluster turns away gives no cause.
    return (
        f"no Ray cluster answers this Ray, {version}{said and f' ({said})'}. Run the sweep on one "
        "of the cluster's machines, with the same version, and give the HOST:PORT of `ray start`."
    )


def _live_nodes(ray: Any) -> list[Resources]:
    stated = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Resources(has.get("CPU", 0), has.get("GPU", 0)) for has in stated]


def _place(recipe: Recipe, nodes: list[Resources]) -> tuple[Recipe, Resources]:
    """Choose a run's device and resources.

    Ray shows a worker only the GPU that it was given, as number 0. A worker that was given none may
    see them all, so its device is set to the CPU.
    """
    on_gpu = Resources(recipe.threads or 1, 1)
    if recipe.device == "cpu" or (recipe.device == "auto" and on_gpu.unmet_by(nodes)):
        return Recipe.load(recipe, device="cpu"), on_gpu._replace(gpus=0)
    return Recipe.load(recipe, device=recipe.device.partition(":")[0]), on_gpu


def _fetch(ray: Any, result: Any, folder: Path) -> Outcome:
    try:
        files, seconds = ray.get(result)
    except ray.exceptions.OutOfMemoryError:  # Ray's monitor ended it
        return Outcome(
            folder, error="Its node ran out of memory. Raise `threads`, so fewer share it."
        )
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        # Ray puts a whole traceback in some of its messages, such as that of a failed import.
        last = str(cause).strip().rpartition("\n")[2]
        return Outcome(folder, error=explanation(cause) or last or repr(cause))
    with new_folder(folder) as partial:
        for name, content in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(content)
    return Outcome(folder, seconds)


def _train(
    recipe: Recipe, dataset: Dataset, origin: Origin | None
) -> tuple[dict[str, bytes], float]:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="staer-run-") as temporary:
        folder = Path(temporary) / "run"
        train_on(dataset, folder, recipe, origin)
        paths = filter(Path.is_file, folder.rglob("[!.]*"))
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return files, time.monotonic() - started


def _end_with(sweep: int) -> None:
    """End this process once the sweep's has gone, so that the next sweep can lock the run."""
    while os.getppid() == sweep:
        time.sleep(1)
    os._exit(1)


def _work() -> None:
    """Train the one run that `_run` pickles to standard input, and print the peak memory."""
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    data, folder, recipe, origin = pickle.load(sys.stdin.buffer)
    try:
        Run(folder).check_usable()
        dataset = data if isinstance(data, Dataset) else load_for(data, recipe, origin)
        train_on(dataset, folder, recipe, origin)
    except Exception as error:
        if (message := explanation(error)) is None:
            raise
        sys.exit(message)
    print(f"\n{json.dumps(peak_memory_mb())}")


if __name__ == "__main__":
    _work()
