"""Runs on a Ray cluster. Workers share no disk with us: samples go out, and runs come back."""

import logging
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from staer_datasets import Dataset, Split
from staer_export.files import new_folder

from ..errors import RunError
from ..recipe import Recipe
from ..runs.pipeline import train_on
from .local import Outcome

_RETRIES = 3  # after a worker's death; an exception of the run's own would only come again


def run_on_ray(address: str, runs: dict[Path, tuple[Recipe, Dataset]]) -> Iterator[Outcome]:
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise RunError(f"{address}: no Ray cluster answers. Start one with `ray start`.") from error
    try:
        sent: dict[int, Any] = {}
        pending = {}
        for folder, (recipe, dataset) in runs.items():
            if id(dataset) not in sent:
                train, test = _in_memory(dataset.train), _in_memory(dataset.test)
                sent[id(dataset)] = ray.put(replace(dataset, train=train, test=test))
            task = ray.remote(_train).options(
                max_retries=_RETRIES,
                num_cpus=recipe.threads or 1,
                num_gpus=int(recipe.device.startswith("cuda")),
            )
            pending[task.remote(recipe, sent[id(dataset)])] = folder
        while pending:
            (finished,), _ = ray.wait(list(pending))
            folder = pending.pop(finished)
            try:
                files, seconds = ray.get(finished)
            except ray.exceptions.RayError as error:
                yield Outcome(folder, error=str(getattr(error, "cause", error)))
                continue
            with new_folder(folder) as partial:
                for name, content in files.items():
                    (partial / name).parent.mkdir(parents=True, exist_ok=True)
                    (partial / name).write_bytes(content)
            yield Outcome(folder, seconds)
    finally:
        ray.shutdown()


def _in_memory(split: Split) -> Split:
    return replace(Split.of(split.read(), split.labels, split.origins), domains=split.domains)


def _train(recipe: Recipe, dataset: Dataset) -> tuple[dict[str, bytes], float]:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="staer-run-") as temporary:
        folder = Path(temporary) / "run"
        train_on(dataset, folder, recipe)
        paths = filter(Path.is_file, folder.rglob("[!.]*"))
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return files, time.monotonic() - started
