"""Runs on a Ray cluster. Workers share no disk with us: samples go out, and runs come back."""

import logging
import os
import re
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from staer_datasets import Dataset
from staer_datasets.progress import log
from staer_files import new_folder

from ..networks.origin import Origin
from ..recipe import Recipe
from ..runs.errors import RunError
from ..runs.failures import explanation
from ..runs.pipeline import train_on
from .local import Origins, Outcome

_RETRIES = 3  # after a worker's death; an exception of the run's own would only come again
_CONNECT_SECONDS = 10
_LOOK_SECONDS = 2  # between two looks at which nodes are still alive


class Resources(NamedTuple):
    """What a node has, or what a run takes."""

    cpus: float
    gpus: float

    def unmet_by(self, nodes: list["Resources"]) -> str | None:
        """Why no node can take this. Ray would keep it waiting for ever."""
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
    """The data sets must be in memory."""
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
            finished, _ = ray.wait(list(pending), timeout=_LOOK_SECONDS)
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
    if type(error).__name__ == "AuthenticationError":  # which older versions lack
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
    """A worker sees only the GPU that Ray gave it, as its first; given none, it may see all."""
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
