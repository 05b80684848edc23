"""Checkpoints: one after each task, and one within the task being learnt."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from staer_export.formats import write_tensors

from ..learning.learner import Learner
from ..learning.loop import diverged
from ..learning.machine import announce_device
from ..methods import method_named
from ..recipe import Resolved
from . import formats
from .integrity import fitting, network_of, read_checkpoint, read_partial_checkpoint
from .store import Run


def load_learner(run: Run, recipe: Resolved, task: int) -> Learner:
    """The learner as it stood after `task` tasks."""
    learner = Learner(recipe, run.graph, method_named(recipe.method))
    if task:
        with fitting(run.checkpoint(task)):
            learner.restore(read_checkpoint(run, task))
    return learner


def resume_learner(run: Run, recipe: Resolved, loaded: Learner | None) -> Learner:
    """The learner at the latest point that was saved. `loaded` is at the last task's end."""
    announce_device(recipe, run.recipe.device)
    learner = loaded or load_learner(run, recipe, run.last_task)
    if state := read_partial_checkpoint(run):
        with fitting(run.partial_checkpoint):
            learner.restore(state)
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


def drop_old_checkpoints(run: Run, keep: int | None) -> None:
    """Each holds a whole memory, whose logits widen with the classes: all would be quadratic.

    The end of `train` and the start of the latest `learn` stay, as the places to go back to.
    """
    plan = run.plan
    spared = {plan.tasks_before(1), plan.tasks_before(len(plan.stages) - 1)}
    for task in set(range(1, run.tasks_learnt - keep + 1) if keep else ()) - spared:
        run.checkpoint(task).unlink(missing_ok=True)


def _save(learner: Learner, path: Path) -> None:
    # A neuron fed NaN just stays silent, so a finite loss doesn't prove that the weights are.
    if not learner.is_finite():
        raise diverged(learner, "some weights are NaN or infinite")
    path.parent.mkdir(exist_ok=True)
    write_tensors(
        path,
        formats.CHECKPOINT,
        learner.state(),
        task=learner.task,
        network=network_of(learner.recipe),
    )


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
