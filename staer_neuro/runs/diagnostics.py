"""The notes and warnings that a run logs about its data, its head and a silent network."""

from collections.abc import Collection, Mapping

import numpy as np

from staer_datasets import DataError, Dataset, Split
from staer_datasets.preprocessing import ImageInput, Preprocessing, SignalInput
from staer_datasets.progress import log
from staer_datasets.tasks import Task
from staer_hardware import Runtime
from staer_hardware.verify import TRAIN_AGAIN

from ..errors import listed
from ..learning.heads import scarce_classes
from ..learning.learner import Learner
from ..recipe import Resolved

_SAMPLES_EXAMINED = 100
_PROBED = 8


def check_scorable(dataset: Dataset, tasks: list[Task]) -> None:
    if unscored := _unscored(tasks):
        raise DataError(
            f"{dataset.name}: {listed(unscored)} could not be scored: there is no test sample, and "
            "no recording or image to spare. Add some, or name the other classes in `tasks`."
        )


def announce(dataset: Dataset, tasks: list[Task]) -> None:
    classes = list(dict.fromkeys(label for task in tasks for label in task.labels))
    train, test = (sum(len(getattr(task, part)) for task in tasks) for part in ("train", "test"))
    kinds = dict.fromkeys(
        dataset.scoring_of(label) for task in tasks for label in task.test.classes
    )
    scoring = f"{test:,} {' and '.join(kinds)} samples" if test else "none"
    log.info(
        f"{dataset.name}: {len(classes)} class{'es' * (len(classes) > 1)} ({listed(classes)}) in "
        f"{len(tasks)} task{'s' * (len(tasks) > 1)}, with {train:,} samples to learn from and "
        f"{scoring} to score on."
    )
    if unscored := _unscored(tasks):
        log.warning(
            f"No sample of {listed(unscored)} can be spared for scoring, so the mean accuracies "
            "leave them out. Samples in a test split would give them a true score."
        )
    _warn_of_sameness(dataset, tasks)


def announce_input(preprocessing: Preprocessing, recipe: Resolved) -> None:
    """Log how samples are read, so that a misreading is noticed before hours of training."""
    size, steps = f"{preprocessing.width}×{preprocessing.height}", recipe.steps
    if isinstance(preprocessing, ImageInput):
        colour = "grey" if preprocessing.channels == 1 else "colour"
        taken = f"a {colour} image, resized to {size} if it has another size"
    elif isinstance(preprocessing, SignalInput):
        taken = _signal_in_words(preprocessing)
    else:
        done = {
            f"cropped to {list(preprocessing.area)}": preprocessing.crop,
            f"downscaled by {preprocessing.downscale}": preprocessing.downscale > 1,
            f"cut into windows of {preprocessing.window or 0:g} ms": preprocessing.window,
            f"counted in {steps} frames of {preprocessing.channels} channels at {size}": True,
        }
        taken = f"a recording, {_those_that_hold(done)}"
    asked, unit = recipe.augment, "step" if recipe.augment.signal else "pixel"
    changes = {
        f"shifts by up to {asked.shift} {unit}{'s' * (asked.shift > 1)}": asked.shift,
        f"stretches time by up to {asked.stretch:.0%}": asked.stretch,
        f"changes the gain by up to {asked.gain:g} dB": asked.gain,
        "adds noise": asked.noise,
        f"mixes in background down to {asked.snr or 0:g} dB": asked.snr is not None,
        f"blanks up to {asked.mask} features": asked.mask,
        f"rotates by up to {asked.rotate:g}°": asked.rotate,
        f"zooms by up to {asked.zoom:.0%}": asked.zoom,
        "changes the colours": asked.colour,
        "flips left and right": asked.flip,
        f"drops up to {asked.drop:.0%} of the events": asked.drop and preprocessing.kind != "image",
        "adds samples of no class, for the detector": asked.negatives,
    }
    augmentation = _those_that_hold(changes) or "is off"
    log.info(f"Each sample is taken for {taken}. Augmentation {augmentation}.")


def _signal_in_words(how: SignalInput) -> str:
    source = {
        "sound": f"a sound, in {how.channels} mel bands",
        "sensor": f"a sensor's {how.channels} channels ({listed(list(how.columns))})",
        "spikes": f"spikes, counted in {how.channels} channels",
    }[how.source]
    seconds, rows = how.step_seconds, how.front_end.hop
    step = f"{1000 * seconds:.4g} ms" if seconds else f"{rows} row{'s' * (rows > 1)}"
    return f"{source}, over {how.steps} steps of {step}"


def announce_head(recipe: Resolved, stated: Collection[str]) -> None:
    if recipe.head == "lda" and "head" not in stated:
        log.info(
            f"With so few samples, the `lda` head on layer {recipe.head_layer} is deployed. "
            "--set head=balanced deploys the whole network."
        )


def announce_frozen(recipe: Resolved, stated: Collection[str]) -> None:
    if recipe.freeze and "freeze" not in stated:
        log.info(
            f"All {recipe.freeze} layers are frozen, and only the head learns, by {recipe.method}. "
            "A lower --set freeze=N trains the layers after the first N."
        )


def _those_that_hold(phrases: Mapping[str, object]) -> str:
    return ", ".join(phrase for phrase, holds in phrases.items() if holds)


def warn_of_one_class(classes: list[str]) -> None:
    if len(classes) == 1:
        log.warning(
            f"There is only one class, {listed(classes)}: the network has nothing to tell it from, "
            "and scores 100 whatever it learns. Give two or more."
        )


def warn_of_unbalanced_head(learner: Learner, classes: list[str]) -> None:
    memory = learner.method.memory
    is_fitted = learner.recipe.head in ("compensated", "balanced")
    if is_fitted and len(memory) and "head" not in learner.readout:
        scarce = [classes[target] for target in scarce_classes(memory, len(classes))] or classes
        other = '`selection = "balanced"`' if learner.method.heeds_selection else "another method"
        log.warning(
            f"The memory holds too few samples of {listed(scarce)} for a balanced head. The "
            "trained one is deployed, and it favours the newest classes. Train with a larger "
            f"`buffer`, or with {other}."
        )


def warn_of_silence(reference: Runtime, samples: Split) -> None:
    """Warn if the last layer, which the head reads, fires no spike."""
    spikes = reference.run(samples.spread(_PROBED).read(), spikes=True).spikes
    silent = [layer for layer, fired in spikes.items() if not fired.any()]
    if silent and silent[-1] == list(spikes)[-1]:
        where = "any layer" if len(silent) == len(spikes) else ", ".join(silent)
        log.warning(
            f"The network fires no spike in {where}, so it gives every sample the same answer. "
            f"{TRAIN_AGAIN}"
        )


def _unscored(tasks: list[Task]) -> list[str]:
    labels = (label for task in tasks for label in task.labels if label not in task.test.labels)
    return list(dict.fromkeys(labels))


def _warn_of_sameness(dataset: Dataset, tasks: list[Task]) -> None:
    blank, repeated = [], []
    for task in tasks:
        examined = task.train.spread(max(_SAMPLES_EXAMINED, 2 * len(task.labels)))
        is_blank, hashes = np.zeros(0, bool), []
        for batch in examined.batches(8):
            is_blank = np.append(is_blank, np.ptp(batch.reshape(len(batch), -1), axis=1) == 0)
            hashes += [hash(sample.tobytes()) for sample in batch]
        labels = examined.labels
        blank += [label for label in task.labels if is_blank[labels == label].mean() > 0.5]
        _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
        is_repeated = (sizes[groups] > 1) & ~is_blank
        repeated += [label for label in task.labels if is_repeated[labels == label].mean() > 0.9]
    for labels_found, fault in ((blank, "blank"), (repeated, "identical to others")):
        if labels_found:
            log.warning(
                f"{dataset.name}: most samples of {listed(list(dict.fromkeys(labels_found)))} are "
                f"{fault}, so little can be learnt from them. See how they were read with "
                "`staer inspect DATA --plot FILE.png`."
            )
