"""A NIR file's score on labelled data, which settles what the file left open.

Readings are compared in floats, sample by sample. A setting changes only for a gain that chance
doesn't explain, because the aim is the network that the library ran and not the best score.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from staer_datasets import DataError, Dataset, Split
from staer_datasets.load import Source
from staer_datasets.preparation import ImageInput
from staer_datasets.progress import log, quiet
from staer_datasets.sources.listing import printable
from staer_export import CheckFailed, ExportError
from staer_export.graph import Graph
from staer_export.passes.adapters import fed
from staer_export.readers.nir import LIBRARIES, PLAIN, NirModel, read_nir

from ..recipe import Recipe
from ..recipe.defaults import channel_statistics
from ..recipe.errors import RecipeError
from .feeding import Feed, feed_for

Changes = dict[str, Any]  # of settings; None takes back one that was given

OF_THE_FILE = ("library", "dt", "reset", "max_spikes", "floor")
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_UPDATES = 100, 1000, 1 << 28
_DEVIATIONS = 2  # of a sign test
# The share of the errors that must go to overturn a library's default, or the usual scaling. A
# network may score a little better than in its library, as IF neurons do when they subtract.
_CLEAR_GAIN = 1 / 3
_RUNAWAY_SPIKES = 128  # of one neuron in one step


@dataclass(frozen=True)
class Reading:
    """A file and its data under one choice of settings."""

    path: Path
    data: Source | None
    asked: Recipe
    chosen: Changes  # what was given, and then what has been settled
    file: NirModel
    feed: Feed

    @classmethod
    def of(
        cls, path: Path, data: Source | None, asked: Recipe, file: NirModel, **given: Any
    ) -> Self:
        given |= {key: getattr(asked, key) for key in ("steps", "mean", "std")}
        return cls(path, data, asked, given, file, feed_for(printable(path), file, data, asked))

    @cached_property
    def network(self) -> Graph:
        feed = self.feed
        network = fed(self.file.graph, feed.preparation.sample_shape[1:], feed.mean, feed.std)
        return replace(network, steps=feed.steps, input_rms=feed.rms)

    @property
    def dataset(self) -> Dataset:
        assert self.feed.dataset is not None
        return self.feed.dataset

    @property
    def assumed(self) -> list[str]:
        return [*self.file.assumed, *self.feed.assumed]

    def changed(self, changes: Changes) -> Self:
        chosen = self.chosen | changes
        file = read_nir(self.path, **{key: chosen[key] for key in OF_THE_FILE})
        asked = self.asked.model_copy(update={k: chosen[k] for k in ("steps", "mean", "std")})
        same_steps = file.settings["dt"] == self.file.settings["dt"] and "steps" not in changes
        is_at_hand = same_steps or isinstance(self.feed.preparation, ImageInput)
        with quiet():
            loaded = self.dataset if is_at_hand else None
            feed = feed_for(printable(self.path), file, self.data, asked, loaded)
        return replace(self, asked=asked, chosen=chosen, file=file, feed=feed)


@dataclass(frozen=True)
class Score:
    """A reading's answers, as positions in `classes`."""

    reading: Reading
    classes: list[str]
    samples: Split
    answers: np.ndarray

    @property
    def split(self) -> str:
        return "training" if len(self.reading.dataset.train) else "test"

    @cached_property
    def targets(self) -> np.ndarray:
        return self.samples.targets(self.classes)

    @property
    def accuracy(self) -> float:
        return round(100 * float(np.mean(self.answers == self.targets)), 2)

    @property
    def chance(self) -> float:
        return 1 / (count if (count := len(self.samples.classes)) > 1 else len(self.classes))

    @property
    def is_near_chance(self) -> bool:
        """Each class counts alike, so that always naming the commonest doesn't pass."""
        right, chance = self.answers == self.targets, self.chance
        recall = np.mean([right[self.targets == each].mean() for each in np.unique(self.targets)])
        luck = _DEVIATIONS * math.sqrt(chance * (1 - chance) / len(right))
        margin = max(min(0.15 * (1 - chance), 1.5 * chance), min(luck, (1 - chance) / 2))
        return bool(recall < chance + margin)

    def __str__(self) -> str:
        return f"{self.accuracy:.1f}% on {len(self.samples):,} {self.split} samples"


def settled(reading: Reading, classes: list[str]) -> tuple[Reading, Score | None, list[str]]:
    """The best reading of what is open, its score, and a sentence for each setting that changed.

    There is no score where no sample has one of the `classes`. Test samples settle nothing.
    """
    if reading.feed.dataset is None or not len(samples := _samples(reading, classes)):
        return reading, None, []
    score, said = Score(reading, classes, samples, _answers(reading, samples)), []
    if score.split == "training" and (capped := _capped(score)):
        said.append(
            f"--set max_spikes=1, which scores {capped}. With no cap it scores "
            f"{score.accuracy:.1f}%, but a neuron sends {_RUNAWAY_SPIKES} spikes or more in a step."
        )
        score = capped
    while score.split == "training" and not _blames_what_was_given(score):
        allowed = (each for each in _alternatives(score) if _is_open(each, score.reading))
        if not (found := _above_chance(_better(score, allowed))):
            break
        changes, better = found[0]
        said.append(f"{_as_flags(changes)}, which scores {better}, against {score.accuracy:.1f}%.")
        score = better
    log.info(f"In floats, {printable(reading.path)} scores {score}.")
    return score.reading, score, said


def check_above_chance(score: Score) -> None:
    if not score.is_near_chance:
        return
    found = _better(score, _taken_back(score.reading)) + _order_of_outputs(score)
    found = _above_chance(found + _better(score, _alternatives(score)))
    good = [f"{_as_flags(changes)} ({better.accuracy:.1f}%)" for changes, better in found]
    remedy = f"It would do better with {'; or with '.join(good[:4])}."
    if not good:
        remedy = (
            "No other --from, --reset, --dt or scaling of the input does better. Check that the "
            "data is what the network was trained on, and give its --steps and its scaling, as "
            "--set mean=[M] --set std=[S]. If these are new classes, name the network's own with "
            "--set classes=..., or learn them with `staer train --network`."
        )
    raise CheckFailed(
        f"{printable(score.reading.path)}: scores {score} of {score.reading.dataset.name}, and "
        f"chance is {100 * score.chance:.1f}%, so no bundle was written. {remedy}"
    )


def _samples(reading: Reading, classes: list[str]) -> Split:
    network, dataset = reading.network, reading.dataset
    updates = network.steps * sum(map(math.prod, network.shapes.values()))
    count = min(max(_MOST_UPDATES // updates, _FEWEST_SAMPLES), _MOST_SAMPLES)
    return (dataset.train or dataset.test).of_classes(classes).spread(count)


def _answers(reading: Reading, samples: Split) -> np.ndarray:
    from ..networks.runtime import trained_runtime  # torch loads once the input has been checked

    runtime = trained_runtime(reading.network, {})
    logits = (runtime.run(batch).logits for batch in samples.batches(runtime.batch_size))
    return np.concatenate(
        [np.empty(0, int), *(each.mean(axis=1).argmax(axis=1) for each in logits)]
    )


def _capped(score: Score) -> Score | None:
    """With one spike a step, where more make the activity run away and gain nothing clear.

    Training with no cap keeps the counts low, so such a network was trained with one.
    """
    from ..networks.runtime import trained_runtime

    reading, samples = score.reading, score.samples
    if "max_spikes" not in reading.file.guesses or reading.file.settings["max_spikes"] == 1:
        return None
    runtime = trained_runtime(reading.network, {})
    outputs = (runtime.run(batch, spikes=True) for batch in samples.batches(runtime.batch_size))
    if all(each.max() < _RUNAWAY_SPIKES for output in outputs for each in output.spikes.values()):
        return None
    reading = reading.changed({"max_spikes": 1})
    capped = replace(score, reading=reading, answers=_answers(reading, samples))
    is_worse = score.accuracy - capped.accuracy > _CLEAR_GAIN * (100 - capped.accuracy)
    return None if is_worse or capped.is_near_chance else capped


def _alternatives(score: Score) -> Iterator[Changes]:
    """What a library leaves to its user. Near chance, also whatever else may be at fault."""
    reading = score.reading
    file, feed = reading.file, reading.feed
    for key, guess in file.guesses.items():
        yield from ({key: value} for value in guess.others)
    if isinstance(feed.preparation, ImageInput) or score.is_near_chance:
        mean, std = channel_statistics(score.samples, feed.steps)
        yield {"mean": mean, "std": std}
        yield {"mean": [0.0], "std": [1.0 if feed.std == [255] else 255.0]}
        yield {"mean": [127.5], "std": [127.5]}
    if not score.is_near_chance:
        return
    if not ("library" in file.guesses and file.guesses["library"].others):
        yield from ({"library": name} for name in LIBRARIES if name != file.library)
    if reading.chosen["steps"]:
        yield {"steps": None}
    if "reset" not in file.guesses:
        yield from ({"reset": reset} for reset in LIBRARIES[file.library].resets)


def _taken_back(reading: Reading) -> Iterator[Changes]:
    """Each convention that was given, and then all at once."""
    given = [key for key, value in reading.chosen.items() if value is not None and key != "steps"]
    yield from ({key: None} for key in given)
    if len(given) > 1:
        yield dict.fromkeys(given)


def _blames_what_was_given(score: Score) -> bool:
    """Another setting could make up for a wrong one, and would give another network."""
    return score.is_near_chance and bool(_above_chance(_better(score, _taken_back(score.reading))))


def _above_chance(found: list[tuple[Changes, Score]]) -> list[tuple[Changes, Score]]:
    return [(changes, score) for changes, score in found if not score.is_near_chance]


def _is_open(changes: Changes, reading: Reading) -> bool:
    """What the user gave stays, and so does what the file states."""
    file = reading.file
    if "input_scale" in file.stated:  # it is ours
        return False
    return all(
        key in file.guesses if key in OF_THE_FILE else reading.chosen[key] is None
        for key in changes
    )


def _better(score: Score, alternatives: Iterator[Changes]) -> list[tuple[Changes, Score]]:
    """Those that beat `score` beyond chance, the best first."""
    wrong, found = score.answers != score.targets, []
    for changes in alternatives if wrong.sum() >= _DEVIATIONS**2 else ():
        is_blind = score.reading.file.library == PLAIN and "std" not in changes
        share = 0 if is_blind or score.is_near_chance else _CLEAR_GAIN
        least = max(_DEVIATIONS**2, share * wrong.sum())
        with suppress(ExportError, DataError, RecipeError):  # the file can't be read that way
            reading = score.reading.changed(changes)
            samples = _same_samples(score, reading)
            # Most alternatives gain too little on the few wrong answers to need the others.
            answers = score.answers.copy()
            answers[wrong] = _answers(reading, samples.select(wrong))
            if (gained := np.sum(answers[wrong] == score.targets[wrong])) < least:
                continue
            answers[~wrong] = _answers(reading, samples.select(~wrong))
            lost = np.sum(answers[~wrong] != score.targets[~wrong])
            if gained - lost >= max(least, _DEVIATIONS * math.sqrt(gained + lost)):
                found.append((changes, Score(reading, score.classes, samples, answers)))
    return sorted(found, key=lambda each: -each[1].accuracy)


def _same_samples(score: Score, reading: Reading) -> Split:
    """Those of `score`, as `reading` bins them."""
    split = reading.dataset.train or reading.dataset.test
    samples = split.of_classes(score.classes).spread(len(score.samples))
    if not np.array_equal(samples.labels, score.samples.labels):
        raise DataError("The recordings are cut into other samples.")
    return samples


def _order_of_outputs(score: Score) -> list[tuple[Changes, Score]]:
    """Where the network tells the classes apart, but under each other's names."""
    count = len(score.classes)
    if len(score.samples) < 4 * count:  # too few would fit some order by chance
        return []
    votes, order = np.zeros((count, count)), np.zeros(count, int)
    np.add.at(votes, (score.answers, score.targets), 1)
    for _ in range(count):
        output, target = np.unravel_index(votes.argmax(), votes.shape)
        order[output] = target
        votes[output] = votes[:, target] = -1
    renamed = replace(score, answers=order[score.answers])
    if renamed.accuracy < 50 * (1 + score.chance):
        return []
    return [({"classes": ",".join(score.classes[each] for each in order)}, renamed)]


def _as_flags(changes: Changes) -> str:
    def flag(key: str, value: Any) -> str:
        name = {"library": "--from", "dt": "--dt", "reset": "--reset", "steps": "--steps"}.get(key)
        if value is None:
            return f"no {name or f'`{key}`'}"
        return f"{name} {value}" if name else f"--set {key}={str(value).replace(' ', '')}"

    return (" and " if None in changes.values() else " ").join(map(flag, changes, changes.values()))
