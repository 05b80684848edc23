"""The training loop."""

import math
from collections.abc import Iterator

from staer_datasets import Split

from ..recipe import Resolved
from .averaging import averaging_rate, update_average
from .errors import TrainingDiverged
from .learner import Learner, RandomStream
from .method import Batch, Course


def steps_in_task(recipe: Resolved, samples: int) -> int:
    return math.prod(_epochs_and_batches(recipe, samples))


def _epochs_and_batches(recipe: Resolved, samples: int) -> tuple[int, int]:
    batches = math.ceil(samples / recipe.batch_size)
    return max(recipe.epochs, math.ceil(recipe.min_steps / batches)), batches


def learn_task(learner: Learner, train: Split, classes: list[str]) -> Iterator[float]:
    """Learn a task, or the rest of one. It yields each step's loss, and can be saved there.

    `classes` are all those seen so far, this task's included.
    """
    recipe, network, method = learner.recipe, learner.network, learner.method
    if learner.optimiser is None:
        learner.begin_task(len(classes))
    optimiser = learner.optimiser
    assert optimiser is not None
    epochs, steps_per_epoch = _epochs_and_batches(recipe, len(train))
    steps = epochs * steps_per_epoch
    every_target = train.targets(classes)
    is_fresh = learner.task == 1 or method.learns_jointly or method.starts_over
    network.train()

    for epoch in range(learner.step // steps_per_epoch, epochs):
        order = learner.rng(RandomStream.ORDER, epoch).permutation(len(train))
        optimiser.param_groups[0]["lr"] = _learning_rate(recipe, epoch / epochs)
        left = train.select(order[learner.step % steps_per_epoch * recipe.batch_size :])
        targets = left.targets(classes)

        for index, samples in enumerate(left.batches(recipe.batch_size)):
            wanted = targets[index * recipe.batch_size :][: len(samples)]
            rng = learner.rng(RandomStream.STEP, learner.step)
            course = Course(train, every_target, learner.step, steps)
            batch = Batch(samples, wanted, rng, epoch == epochs - 1, learner.task, course=course)

            with network.dropping_out(learner.rng(RandomStream.DROPOUT, learner.step)):
                loss = method.update(batch, optimiser)
            if not math.isfinite(loss):
                raise diverged(learner, f"the loss is {loss}")
            if recipe.average:
                rate = averaging_rate(recipe.average, learner.step, steps, is_fresh)
                update_average(learner.average, network, rate)
            learner.step += 1
            yield loss

    learner.end_task(train, every_target)


def diverged(learner: Learner, symptom: str) -> TrainingDiverged:
    return TrainingDiverged(
        f"Training diverged at step {learner.step + 1} of task {learner.task}: {symptom}. The last "
        "checkpoint is intact. Start over with a lower `learning_rate`."
    )


def _learning_rate(recipe: Resolved, progress: float) -> float:
    if recipe.schedule == "constant":
        return recipe.learning_rate
    return recipe.learning_rate * (1 + math.cos(math.pi * progress)) / 2
