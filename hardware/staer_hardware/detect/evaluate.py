"""Scoring a bundle's detector on long recordings, or on test clips that are played as a stream."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from staer_datasets import DataError
from staer_datasets.load import Source
from staer_datasets.progress import first_few, log, quiet
from staer_datasets.settings import ReadingSettings
from staer_datasets.streams import LongRecording, load_test_streams, open_recordings, play_clips
from staer_export import Bundle

from ..evaluate import known_samples, load_test_split
from .detector import IS_NOTHING, StreamDetector, stream_input, times_of
from .scoring import Answer, StreamScores, score_streams


@dataclass(frozen=True)
class StreamEvaluation(StreamScores):
    runtime: str
    threshold: float  # how far the best logit must lie above the mean of all


def streams_to_score(
    bundle: Bundle,
    data: Source,
    reading: ReadingSettings,
    noise: float | None = None,
    background: Any = None,
    samples: int | None = None,
    test_limit: int | None = None,
) -> list[LongRecording]:
    """The labelled long recordings in `data`, or else one stream of its test clips.

    Clips of classes that the bundle hasn't learnt are played too, and should get no class.
    """
    how = stream_input(bundle)
    if (recordings := load_test_streams(data, how, reading)) is not None:
        if any(each is not None for each in (noise, background, samples, test_limit)):
            raise DataError(
                f"{data}: holds long recordings, which are scored whole and as they are. Leave out "
                "`noise`, `background`, `samples` and `test_limit`, or give clips."
            )
        labels = {span.label for each in recordings for span in each.truth or ()}
        if others := sorted(labels - set(bundle.manifest.classes)):
            log.warning(
                f"{data}: has labels that are no class of the bundle: "
                f"{first_few(map(repr, others))}. They count as other events, and not as pauses."
            )
        return recordings
    split = load_test_split(bundle, data, test_limit, **reading.model_dump())
    with quiet():
        known_samples(bundle, split, samples)  # refuses data that has only other classes
    beneath = [] if background is None else open_recordings(background, how, reading, False)
    clips = split.spread(samples)
    return [play_clips(clips, how, noise=noise, background=beneath, reading=reading)]


def score_detector(
    detector: StreamDetector, recordings: Sequence[LongRecording]
) -> StreamEvaluation:
    classes = detector.classes
    unit, results = detector.unit / len(classes), []
    for recording in recordings:
        answers = [
            Answer(
                *times_of(found, recording.rate, recording.start_us),
                nearest=classes[int(np.argmax(found.sums))],
                score=int(detector.detector.margins(np.array(found.sums))) * unit,
                is_silent=found.answer == IS_NOTHING,
            )
            for found in detector.found_in(recording)
        ]
        results.append((recording, answers))
    threshold = detector.detector.threshold * unit
    scores = score_streams(results, classes, threshold)
    return StreamEvaluation(**vars(scores), runtime=detector.runtime.name, threshold=threshold)
