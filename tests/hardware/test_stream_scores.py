"""A detector's scores on long recordings, against figures worked out on paper."""

import json
from dataclasses import asdict, replace

import pytest

from staer_datasets import DataError
from staer_datasets.spans import Span
from staer_datasets.streams import LongRecording
from staer_hardware.detect.scoring import Answer, score_streams

SECOND = 1_000_000


def stream(seconds, *truth):
    spans = [Span(start * SECOND, end * SECOND - 1, label) for start, end, label in truth]
    return LongRecording("room.wav", 0, seconds * SECOND, lambda: iter(()), spans, None)


def answer(start, end, label, score=1.0):
    return Answer(start * SECOND, end * SECOND, end * SECOND + 250_000, label, score)


def test_only_one_right_answer_is_a_hit_and_false_alarms_count_in_the_pauses():
    labels = ["a", "a", "b", "b", "b", "cough", "sneeze"]
    first = stream(1870, *((100 * i, 100 * i + 10, c) for i, c in enumerate(labels, 1)))
    answers = [
        *(answer(100, 110, "a"), answer(101, 103, "b", 0.2)),  # "unknown" does not spoil a hit
        *(answer(200, 205, "a"), answer(205, 210, "a")),  # twice
        answer(300, 310, "a"),  # wrong
        answer(405, 411, "b", 0.5),  # a hit, exactly at the threshold
        *(answer(600, 610, "a"), answer(700, 710, "a", 0.2)),
        *(answer(510, 520, "b"), answer(900, 910, "a", 0.2)),  # both lie in pauses
    ]
    scores = score_streams([(first, answers), (stream(1800), [])], ["a", "b", "c"], 0.5)
    assert (scores.events, scores.recall, scores.latency_ms) == (5, 40, 750)
    assert (scores.precision, scores.f1, scores.hours) == pytest.approx((200 / 7, 1 / 3, 367 / 360))
    assert (scores.false_alarms, scores.false_alarms_per_hour, scores.unknown_per_hour) == (1, 1, 1)
    assert (scores.other_events, scores.others_accepted) == (2, 50)
    assert scores.per_class == {"a": 50, "b": pytest.approx(100 / 3), "c": None}
    assert [tuple(point.values()) for point in scores.curve] == [
        (0.2, 80, 2, 100),
        (0.5, 60, 1, 50),
        (1, 80, 1, 50),
        (pytest.approx(1), 100, 0, 0),
    ]


def test_an_answer_belongs_to_the_event_of_its_own_stream_that_it_overlaps_most():
    close = stream(30, (0, 10, "a"), (10, 20, "b"))
    nested = stream(60, (0, 50, "a"), (10, 20, "b"))
    results = [(close, [answer(8, 15, "b")]), (nested, [answer(30, 40, "a"), answer(52, 53, "a")])]
    scores = score_streams(results, ["a", "b"], 0)
    assert scores.per_class == {"a": 50, "b": 50} and scores.false_alarms_per_hour == 180


def test_the_curve_and_the_timeline_stay_short_for_thousands_of_events():
    long = stream(30_000, *((10 * i + 5, 10 * i + 7, "a") for i in range(3000)))
    answers = [answer(10 * i + 5, 10 * i + 8, "a", i) for i in range(3000)]
    scores = score_streams([(long, answers)], ["a"], 1.5)
    thresholds, timeline = [point["threshold"] for point in scores.curve], scores.timeline
    assert len(thresholds) == 40 and thresholds == sorted(thresholds) and 1.5 in thresholds
    assert (timeline["start_s"], timeline["end_s"], len(timeline["truth"])) == (3, 119, 12)
    assert [each["label"] for each in timeline["answers"]] == ["unknown"] * 2 + ["a"] * 10
    assert timeline["truth"][0] == {"start_s": 5, "end_s": 7, "label": "a"}


@pytest.mark.parametrize("results", [[], [(stream(0), [])], [(stream(9), [answer(1, 2, "a")])]])
def test_what_is_undefined_is_none_and_all_is_json(results):
    scores = score_streams(results, ["a"], 0)
    assert scores.recall is scores.f1 is scores.latency_ms is scores.others_accepted is None
    json.dumps(asdict(scores), allow_nan=False)


def test_a_recording_without_labels_is_refused():
    with pytest.raises(DataError, match=r"room\.wav: has no labels"):
        score_streams([(replace(stream(9), truth=None), [])], ["a"], 0)
