"""SHD, SSC and N-TIDIGITS, on small files in the published layouts, against Tonic's classes."""

import hashlib
import zipfile

import h5py
import numpy as np
import pytest

from staer_datasets import DataError, DataSettings, load_dataset
from staer_datasets.samples import read_in_groups
from staer_datasets.settings import ReadingSettings

tonic = pytest.importorskip("tonic")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("STAER_DATA", str(tmp_path))
    return tmp_path


def spikes(rng, channels):
    count = rng.integers(200, 300)
    return np.sort(rng.uniform(0, 0.7, count)), rng.integers(0, channels - 5, count)


def write_heidelberg(path, seed):
    rng = np.random.default_rng(seed)
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        times = file.create_dataset("spikes/times", (6,), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", (6,), h5py.vlen_dtype(np.uint16))
        for i in range(6):
            times[i], units[i] = spikes(rng, 700)
        file["labels"] = np.arange(6, dtype=np.uint16) % 2
        file["extra/keys"], file["extra/speaker"] = [b"zero", b"one"], np.arange(6) // 2
    with zipfile.ZipFile(f"{path}.zip", "w") as archive:  # with it, Tonic downloads nothing
        archive.write(path, path.name)


def assert_counts(split, how, tonics):
    """Count Tonic's own events with numpy, from each sample's first spike."""
    assert list(split.labels) == [
        str(label) for _, label in (tonics[i] for i in range(len(tonics)))
    ]
    for i, (frames, raw) in enumerate(zip(split.read(), split.raw_signals(), strict=True)):
        events = tonics[i][0]
        steps = (events["t"] - events["t"][0]) // round(how.step_seconds * 1e6)
        counts = np.zeros((max(how.steps, steps.max() + 1), how.channels))
        np.add.at(counts, (steps, events["x"] // how.downscale), 1)
        stretches = (counts[at : at + how.steps] for at in range(len(counts) - how.steps + 1))
        assert any(np.array_equal(frames[:, :, 0, 0], stretch) for stretch in stretches)
        assert np.array_equal(frames, how.frames_of(raw))


def test_shd_is_the_same_by_name_by_folder_and_as_tonics_objects(store):
    for seed, split in enumerate(("train", "test")):
        write_heidelberg(store / f"SHD/shd_{split}.h5", seed)
    train, test = (tonic.datasets.SHD(str(store), train=is_train) for is_train in (True, False))
    data = load_dataset("shd")
    assert data.preprocessing.channels == 140 and 50 < data.preprocessing.steps <= 64
    assert_counts(data.train, data.preprocessing, train)
    for source in (store, (train, test)):
        assert load_dataset(source).fingerprint() == data.fingerprint()
    ((_, samples),) = next(read_in_groups(test[1][0], data.preprocessing, ReadingSettings()))
    assert np.array_equal(samples.frames[0], data.test.read()[1])
    for source in (store / "SHD/shd_train.h5", train):
        held = load_dataset(source, DataSettings(holdout_by=r"speaker \d+")).test
        assert len(held) == 2 and len(set(held.origins // 2)) == 1
    with pytest.raises(DataError, match="outside the line of 100"):
        load_dataset("shd", DataSettings(sensor_size="100x1"))


def test_ssc_is_unpacked_and_scored_on_its_validation_split(store, monkeypatch):
    for seed, split in enumerate(("train", "test", "valid")):
        write_heidelberg(path := store / f"SSC/ssc_{split}.h5", seed)
        md5 = hashlib.md5(path.with_suffix(".h5.zip").read_bytes()).hexdigest()
        monkeypatch.setattr(tonic.datasets.SSC, f"{split}_md5", md5)
        path.unlink()
    data = load_dataset("ssc", DataSettings(score_on="validation", downscale=7), steps=20)
    assert data.preprocessing.sample_shape == (20, 100, 1, 1) and data.scored_on == "validation"
    assert_counts(data.test, data.preprocessing, tonic.datasets.SSC(str(store), "valid"))


def test_ntidigits_gives_its_single_digits(store):
    (store / "NTIDIGITS18").mkdir()
    rng, names = np.random.default_rng(0), ["man-ae-a-o", "man-ae-b-12z", "woman-bc-a-z"]
    with h5py.File(store / "NTIDIGITS18/n-tidigits.hdf5", "w") as file:
        for split in ("train", "test"):
            file[f"{split}_labels"] = np.array(names, "S")
            for name in names:
                times, addresses = spikes(rng, 64)
                file[f"{split}_timestamps/{name}"] = times.astype(np.float32)
                file[f"{split}_addresses/{name}"] = addresses.astype(np.uint8)
    data = load_dataset("ntidigits")
    tonics = tonic.datasets.NTIDIGITS18(str(store), single_digits=True)
    assert data.preprocessing.channels == 64 and data.test.classes == ["0", "10"]
    assert_counts(data.train, data.preprocessing, tonics)
    assert np.array_equal(load_dataset(tonics).train.read(), data.train.read())
