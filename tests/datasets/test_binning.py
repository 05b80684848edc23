import numpy as np
import pytest

from samples import events_of, random_events
from staer_datasets import DataError, DataSettings, load_dataset
from staer_datasets.events.binning import bin_events
from staer_datasets.frames import to_steps
from staer_datasets.preprocessing import EventInput
from staer_datasets.samples import read_samples
from staer_datasets.spans import Span


@pytest.fixture
def binned(tmp_path):
    def bin_file(events, **settings):
        np.save(tmp_path / "recording.npy", events)
        preprocessing = EventInput(**{"width": 8, "height": 6, "bins": 4} | settings)
        return read_samples(tmp_path / "recording.npy", preprocessing).frames

    return bin_file


def test_real_recordings_give_the_published_frames(real_data, raw_nmnist):
    published, count = np.load(real_data / "nmnist_frames.npz"), 0
    for split in ("train", "test"):
        frames = published[f"x_{split}"]
        for path in (raw_nmnist / split.title()).glob("*/*.bin"):
            ours = read_samples(path, EventInput(width=34, height=34, bins=9)).frames[0]
            assert (ours == frames[int(path.stem) - 1]).all()
            count += 1
    assert count == 1100


def test_binning_loses_no_event(binned):
    assert binned(events_of([5])).sum() == 1
    assert binned(events_of(range(0, 101, 10))).sum(axis=(2, 3, 4)).tolist() == [[3, 2, 3, 3]]


def test_the_shape_does_not_depend_on_the_events(binned):
    assert binned(events_of([0, 3]), width=6, height=4, bins=8).shape == (1, 8, 2, 4, 6)
    empty = bin_events("", [], [Span(0, 0)], EventInput(width=6, height=4, bins=8)).samples
    assert empty.shape == (1, 8, 2, 4, 6) and not empty.any()


def test_a_fixed_window_bins_by_time_alone(binned):
    frames = binned(events_of([100_000, 500_000, 900_000]), bins=5, window=1000)
    assert frames.sum(axis=(2, 3, 4)).tolist() == [[1, 0, 1, 0, 1]]


def with_column(events, name, values):
    columns = {key: events[key] for key in events.dtype.names} | {name: values}
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def test_the_way_of_writing_does_not_matter(binned):
    events = random_events()
    t, p = events["t"], events["p"]
    for variant in (
        with_column(events, "p", p > 0),
        with_column(events, "p", 2 * p - 1),
        np.random.default_rng(0).permutation(events),
        with_column(events, "t", t.astype(np.uint32)),
        with_column(events, "t", t.astype(np.uint64) + 1_700_000_000_000_000),
        with_column(events, "t", t / 1e6 + 1_700_000_000),
    ):
        for window in (None, 20):
            np.testing.assert_array_equal(
                binned(variant, window=window), binned(events, window=window)
            )


def test_nothing_wraps_around(binned):
    frames = binned(events_of([0] * 40_000, x=2, y=1))
    assert frames[0, 0, 1, 1, 2] == frames.sum() == 255
    for x in (-1, 8):
        with pytest.raises(DataError, match=f"recording.npy: has an event at x = {x}"):
            binned(events_of([0], x=x))


@pytest.mark.parametrize("stride", [7, 20, 31])
def test_windows_crop_and_downscale_agree_with_a_plain_loop(binned, stride, monkeypatch):
    monkeypatch.setattr("staer_datasets.events.formats.arrays.CHUNK", 64)
    events = random_events(size=(20, 10))
    where = {"sensor_size": (20, 10), "crop": (3, 2, 15, 6), "downscale": 2, "hot_pixels": [(4, 4)]}
    frames = binned(events, window=20, stride=stride, height=3, **where)
    expected = np.zeros_like(frames)
    for t, x, y, p in events:
        for k in range(len(frames)):
            offset = t - 1000 * stride * k
            if 0 <= offset < 20_000 and 3 <= x < 18 and 2 <= y < 8 and (x, y) != (4, 4):
                expected[k, offset // 5000, p, (y - 2) // 2, (x - 3) // 2] += 1
    assert len(frames) == {7: 11, 20: 5, 31: 3}[stride]
    np.testing.assert_array_equal(frames, expected)


def test_contraction_and_expansion_keep_a_steps_size():
    sample = np.arange(1, 9, dtype=np.uint8).reshape(1, 8, 1, 1, 1)
    assert to_steps(sample, 4).ravel().tolist() == [3, 7, 11, 15]
    assert to_steps(sample, 2).ravel().tolist() == [5, 13]
    assert to_steps(sample, 8).ravel().tolist() == list(range(2, 17, 2))


def test_the_cache_is_never_stale(tmp_path):
    (tmp_path / "a").mkdir()
    for i in range(2):
        np.save(tmp_path / f"a/{i}.npy", random_events())
    assert load_dataset(tmp_path, steps=4).train.read().shape[1] == 8
    assert load_dataset(tmp_path, steps=8).train.read().shape[1] == 16
    for i in range(2):
        np.save(tmp_path / f"a/{i}.npy", random_events(1))  # the same size
    dataset = load_dataset(tmp_path, steps=8)
    fresh = read_samples(tmp_path / "a/0.npy", dataset.preprocessing).frames
    np.testing.assert_array_equal(dataset.train.read(), fresh)


def test_clipping_is_reported_and_hot_pixels_can_be_ignored(tmp_path, caplog):
    (tmp_path / "a").mkdir()
    for i in range(2):
        events = np.concatenate([random_events(i), events_of([5] * 1000, x=3, y=2)])
        np.save(tmp_path / f"a/{i}.npy", events)
    assert load_dataset(tmp_path).clipped == pytest.approx(745 / 1400, abs=0.01)
    assert "of the events are lost" in caplog.text
    cleaned = load_dataset(tmp_path, DataSettings(hot_pixels=5))
    assert cleaned.preprocessing.hot_pixels == [(3, 2)] and cleaned.clipped == 0
    assert not read_samples(tmp_path / "a/0.npy", cleaned.preprocessing).frames[..., 2, 3].any()


def test_too_many_windows_are_refused(binned):
    with pytest.raises(DataError, match="limit"):
        binned(events_of([0, 10**12]), window=0.01)
