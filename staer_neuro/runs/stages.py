"""The loop over a stage's tasks: learn one, export the network, and score it on the runtimes."""

from staer_datasets import Split
from staer_datasets.progress import log, track
from staer_datasets.tasks import Task

from .. import machine
from ..recipe import Recipe
from ..reports.page import write_report
from ..training import learn_task, steps_in_task
from .checkpoints import resume_learner, run_with_checkpoints
from .deploying import deploy
from .store import Run
from .tensorboard import TensorBoard


def learn_stage(run: Run, recipe: Recipe, tasks: list[Task], earlier: int) -> None:
    """Do whatever is still to do for `tasks`, which follow `earlier` ones."""
    last = earlier + len(tasks)
    if run.tasks_scored >= last:
        log.info(f"{run.path} has already learnt this data.")
        if not run.report_file.is_file():
            write_report([run.path], run.report_file)
        return
    tests = [*map(run.kept_test, range(1, earlier + 1)), *(task.test for task in tasks)]
    for number, task in enumerate(tasks, earlier + 1):
        run.keep_test(number, task.test.limit(recipe.keep_test))

    machine.keep_freed_memory()
    with machine.thread_count(recipe.threads), TensorBoard(run, recipe.tensorboard) as board:
        learner = resume_learner(run, recipe)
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
            if number > run.tasks_scored:
                run.report_file.unlink(missing_ok=True)  # or a kill could leave it stale for good
                deploy(run, recipe, number, tests[:number])
                board.log_scores(number)
        write_report([run.path], run.report_file)
