"""Losses and scores in `RUN/tensorboard/`, where the recipe asks for them."""

from collections.abc import Iterable, Iterator
from typing import Self

from .store import Run


class TensorBoard:
    def __init__(self, run: Run, enabled: bool) -> None:
        self._run, self._writer = run, None
        if enabled:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(run.path / "tensorboard"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def log_losses(self, losses: Iterable[float], task: int, done: int) -> Iterator[float]:
        for step, loss in enumerate(losses, done + 1):
            if self._writer:
                self._writer.add_scalar(f"loss/task-{task:02}", loss, step)
            yield loss

    def log_scores(self, task: int) -> None:
        for name, results in self._run.metrics["runtimes"].items():
            for key in ("faa", "forgetting"):
                if self._writer and results["class_il"][key] is not None:
                    self._writer.add_scalar(f"{key}/{name}", results["class_il"][key], task)
