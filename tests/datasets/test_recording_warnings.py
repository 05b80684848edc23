"""A recording that can hardly be right is used, with a warning that names it."""

import numpy as np
import pytest

from samples import events_of, sweep
from staer_datasets import DataSettings, load_dataset
from staer_datasets.preprocessing import EventInput
from staer_datasets.samples import read_each, read_samples

T, X, Y, P = sweep(40, 30)


@pytest.mark.parametrize(
    ("events", "settings", "doubt"),
    [
        (events_of(T, X, 7), {}, "one row"),
        (events_of(T, 7, Y), {}, "one column"),
        (events_of(np.r_[T[:-1], 10**8], X, Y), {}, "one bin"),
        (events_of(0 * T, X, Y), {}, "one bin"),
        (events_of(T // 1000, X, Y), {"window": 100}, "one bin, the window's first"),
        (events_of(T % 300_000, X, Y), {}, "clock falls back"),
        (events_of(T, X % 9, Y), {"crop": (20, 0, 20, 30)}, "no event is left"),
    ],
)
def test_in_training_from_the_cache_too_and_in_prediction(
    tmp_path, caplog, events, settings, doubt
):
    (tmp_path / "a").mkdir()
    np.save(tmp_path / "a/odd.npy", events)
    np.save(tmp_path / "a/sound.npy", events_of(T, X, Y, P))
    np.save(tmp_path / "a/shuffled.npy", np.random.default_rng(0).permutation(events_of(T, X, Y)))
    for _ in range(2):
        preprocessing = load_dataset(tmp_path, DataSettings(**settings)).preprocessing
    for path in (tmp_path / "a").iterdir():
        read_samples(path, preprocessing)
    said = [message for message in caplog.messages if ".npy" in message]
    assert len(said) == 3
    assert all(line.startswith(f"{tmp_path / 'a/odd.npy'}: ") and doubt in line for line in said)


def test_many_files_with_one_fault_share_a_line(tmp_path, caplog):
    (tmp_path / "a").mkdir()
    for i in range(12):
        np.save(tmp_path / f"a/{i}.npy", events_of(T + i, X, 7))
    read_each((tmp_path / "a").iterdir(), load_dataset(tmp_path).preprocessing)
    assert [" and 9 more: " in line for line in caplog.messages if "one row" in line] == [True] * 2


def test_real_recordings_raise_no_doubt(raw_nmnist):
    found = read_each(raw_nmnist.rglob("*.bin"), EventInput(width=34, height=34, bins=8))
    assert len(found) == 1100 and not any(samples.notes for samples in found)
