"""Checkpoints: one after each task, and one within the task being learnt."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from staer_export.files import read_tensors, write_tensors

from ..errors import RunError
from ..learner import Learner
from ..recipe import Recipe
from ..training import diverged
from .store import Run


def load_learner(run: Run, recipe: Recipe, task: int) -> Learner:
    """The learner as it stood after `task` tasks."""
    learner = Learner(recipe, run.plan.input.channels)
    if task:
        _restore(learner, run.checkpoint(task))
    return learner


def resume_learner(run: Run, recipe: Recipe) -> Learner:
    """The learner at the latest point that was saved."""
    learnt = run.tasks_learnt
    learner = load_learner(run, recipe, learnt)
    # A kill just after a task's own checkpoint leaves that task's partial one behind.
    partial = run.partial_checkpoint
    if partial.is_file() and read_tensors(partial)[1]["task"] > learnt:
        _restore(learner, partial)
    return learner


def run_with_checkpoints(run: Run, learner: Learner, steps: Iterable[float]) -> None:
    """Take a task's steps, saving every few minutes, on Ctrl-C, and at the end."""
    saved_at = time.monotonic()
    with _interrupts_deferred() as interrupted:
        for _ in steps:
            stopping = interrupted.is_set()
            if stopping or time.monotonic() - saved_at >= 60 * learner.recipe.checkpoint_minutes:
                _save(learner, run.partial_checkpoint)
                saved_at = time.monotonic()
            if stopping:
                raise KeyboardInterrupt
        _save(learner, run.checkpoint(learner.task))
        run.partial_checkpoint.unlink(missing_ok=True)
        if interrupted.is_set():
            raise KeyboardInterrupt


def _save(learner: Learner, path: Path) -> None:
    # A neuron fed NaN just stays silent, so a finite loss doesn't prove that the weights are.
    if not learner.is_finite():
        raise diverged(learner, "some weights are NaN or infinite")
    path.parent.mkdir(exist_ok=True)
    write_tensors(path, learner.state(), task=learner.task)


def _restore(learner: Learner, path: Path) -> None:
    try:
        learner.restore(read_tensors(path)[0])
    except (KeyError, IndexError, RuntimeError) as error:
        raise RunError(
            f"{path}: doesn't fit the run's recipe.toml. Undo any change to that file."
        ) from error


@contextmanager
def _interrupts_deferred() -> Iterator[threading.Event]:
    """The first Ctrl-C waits for the end of the step; a second one acts at once."""
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def defer(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = signal.signal(signal.SIGINT, defer)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, before)
