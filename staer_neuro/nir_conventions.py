"""Choosing the settings that a NIR file leaves open, by scoring candidates on labelled data.

Candidates are scored in floating point, and compared sample by sample. A setting changes only for a
gain that chance doesn't explain, because the aim is to recover the network that the library ran,
and not to find the best score.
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
from staer_datasets.preprocessing import ImageInput
from staer_datasets.progress import log, quiet
from staer_datasets.sources.listing import printable
from staer_export import CheckFailed, ExportError
from staer_export.graph import Graph
from staer_export.passes.adapters import with_preprocessing
from staer_export.readers.nir import LIBRARIES, PLAIN, NirModel, read_nir

from .nir_input import InputSpec, choose_input
from .recipe import Recipe, RecipeError
from .recipe.defaults import channel_statistics

Changes = dict[str, Any]  # new values of settings; None undoes one that the user gave
NIR_SETTINGS = ("library", "dt", "reset", "max_spikes", "floor")
# A score uses as many samples as fit in a budget of neuron updates, between these two limits.
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_UPDATES = 100, 1000, 1 << 28
_DEVIATIONS = 2  # the standard deviations that a gain must reach in a sign test
# The share of the errors that must go to overturn a library's default, or the usual scaling. A
# network may score a little better than in its library, as IF neurons do when they subtract.
_CLEAR_GAIN = 1 / 3
_RUNAWAY_SPIKES = 128  # spikes of one neuron in one step


@dataclass(frozen=True)
class Candidate:
    """A NIR file and its data, read with one choice of settings."""

    path: Path
    data: Source | None
    asked: Recipe
    chosen: Changes  # the user's settings, and the changes that the search has made
    file: NirModel
    inputs: InputSpec

    @classmethod
    def of(
        cls, path: Path, data: Source | None, asked: Recipe, file: NirModel, **given: Any
    ) -> Self:
        given |= {key: getattr(asked, key) for key in ("steps", "mean", "std")}
        return cls(path, data, asked, given, file, choose_input(printable(path), file, data, asked))

    @cached_property
    def network(self) -> Graph:
        inputs = self.inputs
        network = with_preprocessing(
            self.file.graph, inputs.preprocessing.sample_shape[1:], inputs.mean, inputs.std
        )
        return replace(network, steps=inputs.steps, input_rms=inputs.rms)

    @property
    def dataset(self) -> Dataset:
        assert self.inputs.dataset is not None
        return self.inputs.dataset

    @property
    def assumed(self) -> list[str]:
        return [*self.file.assumed, *self.inputs.assumed]

    def changed(self, changes: Changes) -> Self:
        chosen = self.chosen | changes
        file = read_nir(self.path, **{key: chosen[key] for key in NIR_SETTINGS})
        asked = self.asked.model_copy(update={k: chosen[k] for k in ("steps", "mean", "std")})
        same_steps = file.settings["dt"] == self.file.settings["dt"] and "steps" not in changes
        is_at_hand = same_steps or isinstance(self.inputs.preprocessing, ImageInput)
        with quiet():
            loaded = self.dataset if is_at_hand else None
            inputs = choose_input(printable(self.path), file, self.data, asked, loaded)
        return replace(self, asked=asked, chosen=chosen, file=file, inputs=inputs)


@dataclass(frozen=True)
class Score:
    """A candidate's predictions on `samples`, as indices into `classes`."""

    candidate: Candidate
    classes: list[str]
    samples: Split
    answers: np.ndarray

    @property
    def split(self) -> str:
        return "training" if len(self.candidate.dataset.train) else "test"

    @cached_property
    def targets(self) -> np.ndarray:
        return self.samples.targets(self.classes)

    @property
    def accuracy(self) -> float:
        return round(100 * float(np.mean(self.answers == self.targets)), 2)

    @property
    def is_near_chance(self) -> bool:
        return is_near_chance(self.answers, self.targets, len(self.classes))

    def __str__(self) -> str:
        return f"{self.accuracy:.1f}% on {len(self.samples):,} {self.split} samples"


def chance_for(targets: np.ndarray, classes: int) -> float:
    return 1 / (count if (count := len(np.unique(targets))) > 1 else classes)


def is_near_chance(answers: np.ndarray, targets: np.ndarray, classes: int) -> bool:
    """Judge by mean recall, so that always predicting the commonest class doesn't pass."""
    right, chance = answers == targets, chance_for(targets, classes)
    recall = np.mean([right[targets == each].mean() for each in np.unique(targets)])
    luck = _DEVIATIONS * math.sqrt(chance * (1 - chance) / len(right))
    margin = max(min(0.15 * (1 - chance), 1.5 * chance), min(luck, (1 - chance) / 2))
    return bool(recall < chance + margin)


def choose_conventions(
    candidate: Candidate, classes: list[str]
) -> tuple[Candidate, Score | None, list[str]]:
    """Try other values of the open settings, and return the best candidate with its score.

    The list has a sentence for each setting that changed. The score is None if no sample belongs to
    `classes`. Only training samples may change a setting.
    """
    if candidate.inputs.dataset is None or not len(samples := _samples(candidate, classes)):
        return candidate, None, []
    score, said = Score(candidate, classes, samples, _answers(candidate, samples)), []
    if score.split == "training" and (capped := _capped(score)):
        said.append(
            f"--set max_spikes=1, which scores {capped}. With no cap it scores "
            f"{score.accuracy:.1f}%, but a neuron sends {_RUNAWAY_SPIKES} spikes or more in a step."
        )
        score = capped
    while score.split == "training" and not _blames_what_was_given(score):
        allowed = (each for each in _alternatives(score) if _is_open(each, score.candidate))
        if not (found := _above_chance(_better(score, allowed))):
            break
        changes, better = found[0]
        said.append(f"{_as_flags(changes)}, which scores {better}, against {score.accuracy:.1f}%.")
        score = better
    log.info(f"In floats, {printable(candidate.path)} scores {score}.")
    return score.candidate, score, said


def check_above_chance(score: Score) -> None:
    """Raise CheckFailed for a score near chance, and name the settings that would do better."""
    if not score.is_near_chance:
        return
    found = _better(score, _taken_back(score.candidate)) + _order_of_outputs(score)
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
    chance = chance_for(score.targets, len(score.classes))
    raise CheckFailed(
        f"{printable(score.candidate.path)}: scores {score} of {score.candidate.dataset.name}, and "
        f"chance is {100 * chance:.1f}%, so no bundle was written. {remedy}"
    )


def _samples(candidate: Candidate, classes: list[str]) -> Split:
    network, dataset = candidate.network, candidate.dataset
    updates = network.steps * sum(map(math.prod, network.shapes.values()))
    count = min(max(_MOST_UPDATES // updates, _FEWEST_SAMPLES), _MOST_SAMPLES)
    return (dataset.train or dataset.test).of_classes(classes).spread(count)


def _answers(candidate: Candidate, samples: Split) -> np.ndarray:
    from .networks.runtime import trained_runtime  # torch loads once the input has been checked

    runtime = trained_runtime(candidate.network, {})
    logits = (runtime.run(batch).logits for batch in samples.batches(runtime.batch_size))
    return np.concatenate(
        [np.empty(0, int), *(each.mean(axis=1).argmax(axis=1) for each in logits)]
    )


def _capped(score: Score) -> Score | None:
    """Score with `max_spikes=1` if spike counts explode without it, unless that is clearly worse.

    Training without a cap keeps the counts low, so a network that explodes was trained with a cap.
    """
    from .networks.runtime import trained_runtime

    candidate, samples = score.candidate, score.samples
    if "max_spikes" not in candidate.file.guesses or candidate.file.settings["max_spikes"] == 1:
        return None
    runtime = trained_runtime(candidate.network, {})
    outputs = (runtime.run(batch, spikes=True) for batch in samples.batches(runtime.batch_size))
    if all(each.max() < _RUNAWAY_SPIKES for output in outputs for each in output.spikes.values()):
        return None
    candidate = candidate.changed({"max_spikes": 1})
    capped = replace(score, candidate=candidate, answers=_answers(candidate, samples))
    is_worse = score.accuracy - capped.accuracy > _CLEAR_GAIN * (100 - capped.accuracy)
    return None if is_worse or capped.is_near_chance else capped


def _alternatives(score: Score) -> Iterator[Changes]:
    """Yield the choices that a library leaves to its user and, near chance, any other suspects."""
    candidate = score.candidate
    file, inputs = candidate.file, candidate.inputs
    for key, guess in file.guesses.items():
        yield from ({key: value} for value in guess.others)
    if isinstance(inputs.preprocessing, ImageInput) or score.is_near_chance:
        mean, std = channel_statistics(score.samples, inputs.steps)
        yield {"mean": mean, "std": std}
        yield {"mean": [0.0], "std": [1.0 if inputs.std == [255] else 255.0]}
        yield {"mean": [127.5], "std": [127.5]}
    if not score.is_near_chance:
        return
    if not ("library" in file.guesses and file.guesses["library"].others):
        yield from ({"library": name} for name in LIBRARIES if name != file.library)
    if candidate.chosen["steps"]:
        yield {"steps": None}
    if "reset" not in file.guesses:
        yield from ({"reset": reset} for reset in LIBRARIES[file.library].resets)


def _taken_back(candidate: Candidate) -> Iterator[Changes]:
    """Yield changes that undo each setting that the user gave, and then all of them at once."""
    given = [key for key, value in candidate.chosen.items() if value is not None and key != "steps"]
    yield from ({key: None} for key in given)
    if len(given) > 1:
        yield dict.fromkeys(given)


def _blames_what_was_given(score: Score) -> bool:
    """Whether a setting that the user gave is to blame for a score near chance.

    The search must then stop: another setting could hide the mistake, but give a different network.
    """
    return score.is_near_chance and bool(
        _above_chance(_better(score, _taken_back(score.candidate)))
    )


def _above_chance(found: list[tuple[Changes, Score]]) -> list[tuple[Changes, Score]]:
    return [(changes, score) for changes, score in found if not score.is_near_chance]


def _is_open(changes: Changes, candidate: Candidate) -> bool:
    """Whether `changes` leave alone what the user gave and what the file states."""
    file = candidate.file
    if "input_scale" in file.stated:  # this program wrote the file, so nothing is open
        return False
    return all(
        key in file.guesses if key in NIR_SETTINGS else candidate.chosen[key] is None
        for key in changes
    )


def _better(score: Score, alternatives: Iterator[Changes]) -> list[tuple[Changes, Score]]:
    """Return the alternatives that beat `score` by more than chance explains, the best first."""
    wrong, found = score.answers != score.targets, []
    for changes in alternatives if wrong.sum() >= _DEVIATIONS**2 else ():
        is_blind = score.candidate.file.library == PLAIN and "std" not in changes
        share = 0 if is_blind or score.is_near_chance else _CLEAR_GAIN
        least = max(_DEVIATIONS**2, share * wrong.sum())
        with suppress(ExportError, DataError, RecipeError):  # the file can't be read that way
            candidate = score.candidate.changed(changes)
            samples = _same_samples(score, candidate)
            # Run the wrongly labelled samples first: most alternatives fail on those alone.
            answers = score.answers.copy()
            answers[wrong] = _answers(candidate, samples.select(wrong))
            if (gained := np.sum(answers[wrong] == score.targets[wrong])) < least:
                continue
            answers[~wrong] = _answers(candidate, samples.select(~wrong))
            lost = np.sum(answers[~wrong] != score.targets[~wrong])
            if gained - lost >= max(least, _DEVIATIONS * math.sqrt(gained + lost)):
                found.append((changes, Score(candidate, score.classes, samples, answers)))
    return sorted(found, key=lambda each: -each[1].accuracy)


def _same_samples(score: Score, candidate: Candidate) -> Split:
    """Return the samples of `score` as `candidate` bins them into frames."""
    split = candidate.dataset.train or candidate.dataset.test
    samples = split.of_classes(score.classes).spread(len(score.samples))
    if not np.array_equal(samples.labels, score.samples.labels):
        raise DataError("The recordings are cut into other samples.")
    return samples


def _order_of_outputs(score: Score) -> list[tuple[Changes, Score]]:
    """Suggest another order of `classes` if the network separates them, but under wrong labels."""
    count = len(score.classes)
    if len(score.samples) < 4 * count:  # with fewer samples, some order would fit by chance
        return []
    votes, order = np.zeros((count, count)), np.zeros(count, int)
    np.add.at(votes, (score.answers, score.targets), 1)
    for _ in range(count):
        output, target = np.unravel_index(votes.argmax(), votes.shape)
        order[output] = target
        votes[output] = votes[:, target] = -1
    renamed = replace(score, answers=order[score.answers])
    if renamed.accuracy < 50 * (1 + chance_for(score.targets, len(score.classes))):
        return []
    return [({"classes": ",".join(score.classes[each] for each in order)}, renamed)]


def _as_flags(changes: Changes) -> str:
    def flag(key: str, value: Any) -> str:
        name = {"library": "--from", "dt": "--dt", "reset": "--reset", "steps": "--steps"}.get(key)
        if value is None:
            return f"no {name or f'`{key}`'}"
        return f"{name} {value}" if name else f"--set {key}={str(value).replace(' ', '')}"

    return (" and " if None in changes.values() else " ").join(map(flag, changes, changes.values()))
