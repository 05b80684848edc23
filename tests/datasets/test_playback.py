"""Playing samples at another speed or in another order."""

from dataclasses import replace

import numpy as np
import pytest

from front_ends import MOTION
from staer_datasets import DataError, Split
from staer_datasets.playback import parse_playbacks, play
from staer_datasets.preprocessing import EventInput, SignalInput


def input_of(source, frames):
    if source == "events":
        return EventInput(height=1, width=1, bins=frames)
    return SignalInput(source=source, front_end=MOTION, steps=frames)


def split_of(samples):
    samples = np.array(samples, np.uint8)
    return Split.of(samples.reshape(*samples.shape[:2], -1, 1, 1), ["a"] * len(samples))


def played(source, playback, frames):
    return play(split_of([frames]), playback, input_of(source, len(frames))).read().squeeze()


@pytest.mark.parametrize(
    ("source", "playback", "frames", "expected"),
    [
        ("sound", 2.0, [10, 20, 30, 40, 50], [10, 10, 30, 50, 50]),
        ("sound", 0.5, [10, 20, 30, 40, 50], [20, 25, 30, 35, 40]),
        ("sensor", 2.0, [10, 20, 30, 40, 50], [10, 30, 50, 50, 50]),
        ("sensor", 0.5, [10, 20, 30, 40, 50], [10, 15, 20, 25, 30]),
        ("spikes", 2.0, [1, 2, 3, 4, 5], [3, 7, 5, 0, 0]),
        ("events", 0.5, [2, 4, 6, 8], [1, 1, 2, 2]),
        ("events", 2.0, [200, 200, 0, 1], [255, 1, 0, 0]),
        ("sensor", "reversed", [1, 2, 3, 4], [4, 3, 2, 1]),
        ("sensor", "reversed", [1, 2, 3, 3, 3], [3, 2, 1, 1, 1]),
        ("sensor", "reversed", [7, 7, 7], [7, 7, 7]),
        ("sound", "reversed", [0, 1, 0, 2, 3, 0, 0], [0, 3, 2, 0, 1, 0, 0]),
        ("events", "reversed", [1, 2, 3, 4, 0, 0], [4, 3, 2, 1, 0, 0]),
        ("events", "shuffled", [0, 0, 0, 0], [0, 0, 0, 0]),
    ],
)
def test_a_playback_gives_these_frames(source, playback, frames, expected):
    assert played(source, playback, frames).tolist() == expected


@pytest.mark.parametrize("speed", [0.5, 0.7, 1.0, 1.4, 3.0])
def test_a_speed_moves_single_events_and_loses_none_that_fit(speed):
    counts = np.zeros((40, 500), np.uint8)
    counts[np.arange(500) % 20, np.arange(500)] = 1
    moved = played("events", speed, counts)
    assert (moved.sum(axis=0) == 1).all()
    middles = (counts.argmax(axis=0) + 0.5) / speed
    assert np.abs(moved.argmax(axis=0) + 0.5 - middles).max() <= 0.5 + 0.5 / speed
    assert moved[: int(20 / speed)].any(axis=1).all(), "no bin is left empty"


def test_each_sample_has_its_own_shuffle_whatever_the_batch_size():
    clip = [*range(1, 13), 12, 12, 12]
    shuffled = play(split_of([clip] * 6), "shuffled", input_of("sensor", len(clip)))
    whole = shuffled.read()
    np.testing.assert_array_equal(np.concatenate(list(shuffled.batches(4))), whole)
    orders = {tuple(sample.ravel()) for sample in whole}
    assert len(orders) == 6
    assert all(sorted(order) == clip and order[12:] == (12, 12, 12) for order in orders)


def test_shuffling_keeps_the_two_bins_of_a_step_together():
    steps = played("events", "shuffled", range(1, 21)).reshape(10, 2).tolist()
    assert steps != sorted(steps) == [[n, n + 1] for n in range(1, 21, 2)]


def test_a_played_split_has_no_raw_input_that_would_bypass_the_playback():
    split = replace(split_of([[1, 2], [3, 4]]), events=iter, signals=iter).select(slice(1, 2))
    found = play(split, "reversed", input_of("sound", 2))
    assert found.events is found.signals is None and found.read().ravel().tolist() == [4, 3]


def test_playbacks_are_read_from_text_lists_and_single_values():
    assert parse_playbacks("0.7, 2,reversed,2.0") == [0.7, 2, "reversed"]
    assert parse_playbacks(np.array([0.7, 2])) == [0.7, 2] and parse_playbacks(0.7) == [0.7]
    assert parse_playbacks("none") == parse_playbacks(None) == []


@pytest.mark.parametrize("bad", [0, -1, 70, "nan", "inf", "backwards", True, [[1]]])
def test_an_absurd_playback_is_refused(bad):
    with pytest.raises(DataError, match=r"speed from 0\.1 to 10"):
        parse_playbacks(bad)
