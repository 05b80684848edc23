"""The loop over a stage's tasks: learn one, export the network, and score it on the runtimes."""

from staer_datasets import Split
from staer_datasets.progress import log, track
from staer_datasets.tasks import Task

from ..learning import machine
from ..learning.loop import learn_task, steps_in_task
from ..networks.precision import full_fp32
from ..recipe import Recipe
from .bundles import load_runtime
from .checkpoints import drop_old_checkpoints, resume_learner, run_with_checkpoints
from .classes import warn_of_classes
from .deploying import deploy
from .integrity import read_checkpoint
from .reporting import write_report
from .store import Run
from .survey import warn_of_one_class, warn_of_silence, warn_of_unbalanced_head
from .tensorboard import TensorBoard


def learn_stage(run: Run, recipe: Recipe, tasks: list[Task], earlier: int) -> None:
    """Do whatever is still to do for `tasks`, which follow `earlier` ones."""
    last = earlier + len(tasks)
    if run.tasks_scored >= last:
        read_checkpoint(run, run.last_task)
        log.info(f"{run.path} has already learnt this data.")
        if not run.report_file.is_file():
            write_report([run.path], run.report_file)
    else:
        warn_of_one_class(run.plan.classes(last))
        machine.keep_freed_memory()
        with machine.thread_count(recipe.threads), full_fp32():
            _learn_tasks(run, recipe, tasks, earlier)
            write_report([run.path], run.report_file)
    if last == len(run.plan.tasks):
        warn_of_classes(run, earlier)


def _learn_tasks(run: Run, recipe: Recipe, tasks: list[Task], earlier: int) -> None:
    last, learner = earlier + len(tasks), resume_learner(run, recipe)
    tests = [*map(run.kept_test, range(1, earlier + 1)), *(task.test for task in tasks)]
    for number, task in enumerate(tasks, earlier + 1):
        run.keep_test(number, task.test.limit(recipe.keep_test))

    with TensorBoard(run, recipe.tensorboard) as board:
        work = {number: task.train for number, task in enumerate(tasks, earlier + 1)}
        if learner.method.learns_jointly:
            work, learner.task = {last: Split.joined(work.values())}, learner.task or last - 1
        for number, train in work.items():
            if number > learner.tasks_done:
                done = learner.step if learner.task == number else 0
                losses = learn_task(learner, train, run.plan.classes(number))
                steps = board.log_losses(losses, number, done)
                total = steps_in_task(recipe, len(train))
                title = f"Task {number} of {last}"
                run_with_checkpoints(run, learner, track(steps, title, total, done))
                warn_of_unbalanced_head(learner, run.plan.classes(number))
            if number > run.tasks_scored:
                run.report_file.unlink(missing_ok=True)  # or a kill could leave it stale for good
                drop_old_checkpoints(run, recipe.keep_checkpoints)
                bundle = deploy(run, recipe, number, tests[:number])
                warn_of_silence(load_runtime(bundle, "torch"), train)
                board.log_scores(number)
