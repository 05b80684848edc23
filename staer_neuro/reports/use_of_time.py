"""How early a run's network decides, and what it loses when its input is played another way."""

from dataclasses import dataclass
from typing import Any

from staer_datasets import Split
from staer_datasets.playback import REVERSED, SHUFFLED, in_words, parse_playbacks, playback_name
from staer_datasets.preprocessing import ImageInput, SignalInput
from staer_export import BundleError, ExportError, open_bundle
from staer_hardware import Runtime, RuntimeFailure, open_runtime
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.evaluate import Evaluation, score
from staer_hardware.targets import TORCH

from ..runs.store import Run

_PLAYBACKS = (0.5, 0.7, 1.4, 2.0, REVERSED, SHUFFLED)
# Every run pays for these passes, and a recording costs far more than a signal.
_SIGNALS, _RECORDINGS = 200, 50
_AS_RECORDED = playback_name(1.0)


@dataclass(frozen=True)
class PlayedScore:
    words: str
    samples: int
    accuracy: float
    change: float  # in points, from the same samples as they were recorded


@dataclass(frozen=True)
class UseOfTime:
    evaluation: Evaluation  # on some of the kept test samples
    scores: dict[str, PlayedScore]  # by playback, from the slowest on
    full_runtime: str | None  # the runtime of the run's own `play` scores, if it has any
    chance: float


def use_of_time(run: Run, kept: Split, shown: str) -> UseOfTime | None:
    """Return None for images, or if nothing can run. `shown` is the page's runtime."""
    if isinstance(run.plan.input, ImageInput) or not len(kept):
        return None
    split = kept.spread(_SIGNALS if isinstance(run.plan.input, SignalInput) else _RECORDINGS)
    scores = _full_scores(run.metrics)
    missing = [each for each in _PLAYBACKS if playback_name(each) not in scores]
    try:
        bundle = open_bundle(run.bundle(run.tasks_scored))
        runtime: Runtime
        try:
            runtime = IntegerRuntime(bundle.integer_graph)
        except ExportError:
            if shown == TORCH:  # a report must not need torch
                return None
            runtime = open_runtime(shown, bundle)
        found = score(runtime, bundle, split, missing)
    except (BundleError, RuntimeFailure):  # the rest of the page still stands
        return None
    for name, accuracy in ({_AS_RECORDED: found.accuracy} | found.played).items():
        scores.setdefault(name, _score(name, found.samples, accuracy, found.accuracy))
    order = sorted(parse_playbacks(list(scores)), key=lambda each: (isinstance(each, str), each))
    return UseOfTime(
        found,
        {name: scores[name] for name in map(playback_name, order)},
        run.metrics.get("played", {}).get("runtime"),
        100 / len(bundle.manifest.classes),
    )


def _full_scores(metrics: dict[str, Any]) -> dict[str, PlayedScore]:
    if not (played := metrics.get("played")):
        return {}
    recorded = metrics["runtimes"][played["runtime"]]["class_il"]["faa"]
    faas = {_AS_RECORDED: recorded} | {name: each["faa"] for name, each in played["scores"].items()}
    return {name: _score(name, played["samples"], faa, recorded) for name, faa in faas.items()}


def _score(name: str, samples: int, accuracy: float, recorded: float) -> PlayedScore:
    words = "as recorded" if name == _AS_RECORDED else in_words(name)
    return PlayedScore(words, samples, accuracy, accuracy - recorded)
