"""Long recordings: opening them, and making them from clips and noise."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from staer_datasets import DataError, Split, load_dataset
from staer_datasets.events.recording import Events
from staer_datasets.preprocessing import EventInput, SignalInput
from staer_datasets.settings import ReadingSettings
from staer_datasets.spans import Span
from staer_datasets.streams import load_test_streams, noise_alone, open_recordings, play_clips
from staer_frontend import MelBank
from staer_frontend.scaling import Scaling

SOUND = SignalInput(source="sound", front_end=MelBank(), steps=50)
PLAIN = Scaling(hop=1, units=(1, 1), gains=(1, 1), offsets=(0, 0))
SENSOR = SignalInput(source="sensor", front_end=PLAIN, steps=8, columns=("ax", "az"))
CAMERA = EventInput(height=4, width=5, bins=4, sensor_size=(10, 8), downscale=2)
EVENT = np.dtype([("t", "i8"), ("x", "u2"), ("y", "u2"), ("p", "?")])
READING = ReadingSettings()


def split_of(clips):
    split = Split.of(np.zeros(len(clips)), map(str, range(len(clips))))
    return replace(split, signals=lambda rows: (clips[row] for row in rows))


def whole(recording):
    blocks = list(recording.blocks())
    if isinstance(blocks[0], Events):
        return Events(*map(np.concatenate, zip(*blocks, strict=True)))
    return np.concatenate(blocks)


def events_at(times, x=9, y=7):
    events = np.zeros(len(times), EVENT)
    events["t"], events["x"], events["y"], events["p"] = times, x, y, True
    return events


def write_table(path, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = (f"{i % 3},{i * i % 7},{label}\n" for i, label in enumerate(labels))
    path.write_text("ax,az,label\n" + "".join(rows))
    return path


def tone(amplitude, length=4800):
    return (amplitude * np.sin(np.arange(length) * np.pi / 8)).astype(np.int16)[:, None]


# Each lasts 0.5 s, and sounds from 0.1 to 0.4 s.
WORDS = split_of([np.pad(tone(a), ((1600, 1600), (0, 0))) for a in (1000, 4000, 5000, 4000, 3000)])


def test_sound_is_read_in_bounded_blocks_with_the_truth_of_its_span_file(tmp_path):
    samples = np.tile(tone(900, 16000), (120, 1))
    soundfile.write(tmp_path / "day.wav", samples, 16000)
    (tmp_path / "day_labels.csv").write_text("label,start_s,end_s\nno,70,71\nyes,1.5,2\n")
    tracemalloc.start()
    (day,) = load_test_streams(tmp_path / "day.wav", SOUND, READING)
    assert sum(map(len, day.blocks())) == len(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < samples.nbytes / 2 and np.array_equal(whole(day), samples)
    assert (day.start_us, day.end_us, day.rate) == (0, 120_000_000, 16000)
    assert day.truth == [Span(1_500_000, 1_999_999, "yes"), Span(70_000_000, 70_999_999, "no")]


@pytest.mark.parametrize(("rate", "row_us"), [(None, 1_000_000), (50, 20_000)])
def test_without_a_models_rate_times_come_from_the_given_one_or_count_rows(
    tmp_path, caplog, rate, row_us
):
    for name in "ab":
        write_table(tmp_path / f"{name}.csv", ["", "0", "0", "", "up"])
    first, _ = open_recordings(tmp_path, SENSOR, ReadingSettings(rate=rate))
    assert first.truth == [
        Span(row_us, 3 * row_us - 1, "0"),
        Span(4 * row_us, 5 * row_us - 1, "up"),
    ]
    assert first.end_us == 5 * row_us and caplog.text.count("times count rows") == (rate is None)
    assert whole(first).T.tolist() == [[0, 1, 2, 0, 1], [0, 1, 4, 2, 2]]


def test_events_come_sorted_across_blocks_on_their_own_clock(monkeypatch):
    monkeypatch.setattr("staer_datasets.events.formats.arrays.CHUNK", 2)
    (opened,) = open_recordings(events_at([105, 101, 107, 109, 103, 120, 130]), CAMERA, READING)
    assert whole(opened).t.tolist() == [101, 103, 105, 107, 109, 120, 130]
    assert len(list(opened.blocks())) > 1
    assert (opened.start_us, opened.end_us, opened.truth, opened.rate) == (101, 131, None, None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (events_at([1, 2], x=10), "array 0: has an event at x = 10"),
        (np.zeros((4, 2, 4, 5), np.uint8), "array 0: holds frames"),
        ("absent.npy", "absent.npy: no such file"),
    ],
)
def test_what_is_no_recording_of_this_camera_is_refused(given, message):
    with pytest.raises(DataError, match=message):
        open_recordings(given, CAMERA, READING)


def test_only_the_test_part_is_taken_and_clips_are_no_streams(tmp_path):
    for split in ("train", "test"):
        write_table(tmp_path / "uncut" / split / "ann.csv", ["", "a", "a", "", "b"])
        write_table(tmp_path / "clips" / split / "a/1.csv", ["a"] * 5)
    (found,) = load_test_streams(tmp_path / "uncut", SENSOR, READING)
    assert found.name == str(tmp_path / "uncut/test/ann.csv") and len(found.truth) == 2
    for clips in (tmp_path / "clips", "nmnist", (np.zeros((2, 8, 2)), [0, 1])):
        assert load_test_streams(clips, SENSOR, READING) is None


def test_each_clip_is_played_once_after_a_pause_and_its_truth_is_the_sound_itself():
    played = play_clips(WORDS, SOUND, noise=200)
    samples, clips = whole(played), list(WORDS.raw_signals())
    assert samples.dtype == np.int16 and abs(len(samples) * 62.5 - played.end_us) <= 0.5
    assert sorted(span.label for span in played.truth) == list("01234")
    starts = np.array([round(span.start / 62.5) - 1600 for span in played.truth])
    for start, span in zip(starts, played.truth, strict=True):
        assert np.array_equal(samples[start : start + 8000], clips[int(span.label)])
        assert span.length == 300_000
    pauses = np.r_[starts, len(samples)] - np.r_[0, starts + 8000]
    assert pauses.min() >= 8000 and pauses.max() <= 24000 and (starts % SOUND.front_end.hop).any()


def test_a_seed_gives_the_same_stream_and_the_same_noise_without_the_clips():
    played, alone = play_clips(WORDS, SOUND, seed=3), noise_alone(WORDS, SOUND, 0.5, seed=3)
    assert np.array_equal(whole(played), whole(played)) and alone.truth == []
    assert np.array_equal(whole(played)[:8000], whole(alone))
    assert played.truth != play_clips(WORDS, SOUND, seed=4).truth


def test_a_clip_that_is_cut_off_fades_and_so_makes_no_click():
    samples = whole(play_clips(split_of([np.full((800, 1), 8000, np.int16)]), SOUND, noise=200))
    assert samples.max() == 8000 and np.abs(np.diff(samples[:, 0])).max() == 100


@pytest.mark.parametrize(("noise", "decibels"), [(None, 40), (10, 10)])
def test_sound_gets_pink_noise_at_the_stated_level(noise, decibels):
    samples = whole(noise_alone(WORDS, SOUND, 20, noise=noise))[:, 0].astype(float)
    median_power = 0.6 * 4000**2 / 2
    assert 10 * np.log10(median_power / np.mean(samples**2)) == pytest.approx(decibels, abs=0.2)
    spectrum = np.abs(np.fft.rfft(samples)) ** 2  # with 20 bins a hertz
    assert spectrum[2000:4000].sum() / spectrum[64000:128000].sum() == pytest.approx(1, abs=0.1)


def test_a_background_is_looped_at_the_stated_level_without_clicks():
    hum = (300 * np.cos(np.arange(8080) * np.pi / 80)).astype(np.int16)  # ends opposite its start
    background = open_recordings(hum, SOUND, ReadingSettings(rate=16000))
    samples = whole(noise_alone(WORDS, SOUND, 5, noise=0, background=background))[:, 0]
    assert np.mean(samples.astype(float) ** 2) == pytest.approx(0.6 * 4000**2 / 2, rel=0.05)
    assert np.abs(np.diff(samples)).max() < samples.max() / 10
    silent = open_recordings(0 * hum, SOUND, ReadingSettings(rate=16000))
    with pytest.raises(DataError, match="array 0: is silent"):
        whole(noise_alone(WORDS, SOUND, 1, background=silent))


def test_a_sensor_rests_between_clips_with_noise_to_suit_each_channel():
    swing = np.array([0, 1, -1, 0])[:, None] * [1000, 20000]
    moves = split_of([(swing + np.array([0, 98100])).astype(np.int32)] * 3)
    rest = whole(noise_alone(moves, SENSOR, 200, reading=ReadingSettings(rate=100)))
    assert rest.shape == (20000, 2) and rest.mean(axis=0) == pytest.approx([0, 98100], abs=10)
    assert rest.var(axis=0) == pytest.approx([1000**2 / 2000, 20000**2 / 2000], rel=0.05)
    played = play_clips(moves, SENSOR, noise=200)
    first = played.truth[0].start // 10**6
    assert played.truth[0].length == 4 * 10**6
    assert np.array_equal(whole(played)[first : first + 4], next(moves.raw_signals()))


def test_a_line_gets_poisson_spikes_on_each_of_its_channels():
    front_end = PLAIN.model_copy(update={"rate": 100})
    line = SignalInput(
        source="spikes", front_end=front_end, steps=8, sensor_size=(3, 1), downscale=2
    )
    clips = split_of([np.ones((8, 2), np.int32)])
    assert whole(play_clips(clips, line)).sum() == 16
    counts = whole(noise_alone(clips, line, 100, noise=20)).sum(axis=0)
    assert counts == pytest.approx([4000, 2000], rel=0.07)


@pytest.fixture
def digits(tmp_path):
    for x in range(3):
        (tmp_path / f"test/{x}").mkdir(parents=True)
        np.save(tmp_path / f"test/{x}/1.npy", events_at([5000, 405_000, 704_999], x))
    return load_dataset(tmp_path, preprocessing=CAMERA).test


def test_event_clips_keep_their_times_and_their_places_on_the_sensor(digits):
    played = play_clips(Split.joined([digits, digits]), CAMERA)
    events, offsets = whole(played), (0, 400_000, 699_999)
    assert events.t.tolist() == [span.start + at for span in played.truth for at in offsets]
    assert events.x[::3].tolist() == [int(span.label) for span in played.truth]
    assert set(events.y) == {7} and [span.length for span in played.truth] == [700_000] * 6


def test_a_camera_gets_poisson_noise_and_a_background_as_it_is(digits):
    noise = whole(noise_alone(digits, CAMERA, 20.5, noise=5))
    assert len(noise.t) == pytest.approx(5 * 80 * 20.5, rel=0.04) and (np.diff(noise.t) >= 0).all()
    assert len(set(zip(noise.x, noise.y, noise.on, strict=True))) == 160
    room = open_recordings(events_at([50, 600_049]), CAMERA, READING)
    looped = whole(noise_alone(digits, CAMERA, 1.5, background=room))
    assert looped.t.tolist() == [0, 599_999, 600_000, 1_199_999, 1_200_000]


def test_frames_and_impossible_noise_are_refused(digits):
    with pytest.raises(DataError, match="Give the raw recordings"):
        play_clips(Split.of(digits.read(), digits.labels), CAMERA)
    with pytest.raises(DataError, match="can't be -1"):
        play_clips(digits, CAMERA, noise=-1)
    with pytest.raises(DataError, match="can't be nan"):
        play_clips(WORDS, SOUND, noise=float("nan"))
