"""Recordings of the background: which folders hold them, and the samples that they give."""

import hashlib
import logging

import numpy as np
import pytest
import soundfile

from staer_datasets import DataSettings, load_dataset
from staer_datasets.preprocessing import SignalInput
from staer_frontend import MelBank

SOUND = SignalInput(source="sound", front_end=MelBank(), steps=4)
EVENT = np.dtype([("t", "i8"), ("x", "u2"), ("y", "u2"), ("p", "?")])


def write_wav(path, length, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(seed).integers(-9000, 9000, length).astype(np.int16)
    soundfile.write(path, samples, 16000)
    return samples


def write_words(root, splits=("train", "test")):
    for seed, name in enumerate(f"{s}/{c}/{i}.wav" for s in splits for c in "ab" for i in "12"):
        write_wav(root / name, SOUND.length, seed)
    return root


@pytest.mark.parametrize(
    "folder", ["_background_noise_", "train/_background_", "background", "background_noise"]
)
def test_background_is_no_class_and_is_cut_into_consecutive_clips(tmp_path, folder, caplog):
    plain = load_dataset(write_words(tmp_path))
    size = plain.preprocessing.length
    fan = write_wav(tmp_path / folder / "fan.wav", 3 * size + 100)
    with caplog.at_level(logging.INFO, "staer"):
        data = load_dataset(tmp_path)
    assert data.preprocessing == plain.preprocessing and data.train.classes == ["a", "b"]
    assert list(data.background.labels) == [""] * 3
    assert np.array_equal(np.concatenate(list(data.background.raw_signals()))[:, 0], fan[:-100])
    last = data.preprocessing.frames_of(fan[2 * size : 3 * size, None])
    assert np.array_equal(data.background.read()[2], last)
    assert "of background, and took 3 samples" in caplog.text and "left out" not in caplog.text
    both = plain.train.fingerprint() + plain.test.fingerprint()
    assert plain.fingerprint() == hashlib.sha256(both.encode()).hexdigest() != data.fingerprint()


def test_a_plain_name_among_the_classes_is_still_a_class(tmp_path):
    write_wav(write_words(tmp_path) / "train/background/fan.wav", 2000)
    data = load_dataset(tmp_path)
    assert data.train.classes == ["a", "b", "background"] and data.background is None


@pytest.mark.parametrize("folder", ["test/_background_", "_background_/val"])
def test_background_of_a_scored_split_is_left_out(tmp_path, folder):
    plain = load_dataset(write_words(tmp_path))
    write_wav(tmp_path / folder / "fan.wav", 2000)
    data = load_dataset(tmp_path)
    assert data.background is None and data.fingerprint() == plain.fingerprint()


def test_a_long_background_gives_500_samples_spread_over_its_files(tmp_path):
    write_words(tmp_path, ["."])
    write_wav(tmp_path / "_background_/1.wav", 750 * SOUND.length)
    last = write_wav(tmp_path / "_background_/2.wav", 250 * SOUND.length, 1)
    background = load_dataset(tmp_path, preprocessing=SOUND).background
    assert np.bincount(background.origins).tolist() == [375, 125]
    (raw,) = background.select(slice(-1, None)).raw_signals()
    assert np.array_equal(raw[:, 0], last.reshape(250, -1)[248])


def test_a_sensors_background_is_scaled_as_the_training_samples_that_stay(tmp_path):
    rng, settings = np.random.default_rng(0), DataSettings(rate=50)
    for i in range(8):
        (tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        np.save(tmp_path / "ab"[i % 2] / f"{i}.npy", rng.normal(0, 1 + i, (20, 3)))
    plain = load_dataset(tmp_path, settings)
    (tmp_path / "_background_").mkdir()
    np.save(tmp_path / "_background_/desk.npy", rng.normal(0, 5, (100, 3)))
    data = load_dataset(tmp_path, settings)
    assert data.preprocessing == plain.preprocessing
    assert data.test.fingerprint() == plain.test.fingerprint()
    expected = [data.preprocessing.frames_of(raw) for raw in data.background.raw_signals()]
    assert len(expected) == 5 and np.array_equal(data.background.read(), expected)


@pytest.mark.parametrize(("window", "counts"), [(None, [20] * 5), (25, [25] * 4)])
def test_a_cameras_background_is_cut_to_the_window_or_the_median_length(tmp_path, window, counts):
    def write(name, times):
        events = np.zeros(len(times), EVENT)
        events["t"], events["x"], events["y"] = times, np.arange(len(times)) % 2, 3
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, events)

    for name, length in (("a/1.npy", 10_000), ("a/2.npy", 20_000), ("b/1.npy", 90_000)):
        write(name, [0, length - 1])
    write("_background_/room.npy", 7 + 1000 * np.arange(105))
    data = load_dataset(tmp_path, DataSettings(window=window))
    assert data.background.read().sum(axis=(1, 2, 3, 4)).tolist() == counts
    assert "_background_" not in data.train.classes


def test_the_backgrounds_of_all_domains_are_kept(tmp_path):
    for domain in ("car", "home"):
        write_wav(write_words(tmp_path / domain) / "background/fan.wav", 2 * SOUND.length)
    data = load_dataset(tmp_path, DataSettings(domains="folders"), preprocessing=SOUND)
    assert len(data.background.read()) == 4
