"""Data for a network that exists already: its input decides the sizes, and a step has a length."""

import numpy as np
import pytest

from samples import events_of, random_events, write_images, write_recordings
from staer_datasets import DataError, DataSettings, load_dataset
from staer_datasets.frames import to_steps
from staer_datasets.load import load_for_network
from staer_datasets.network_input import NetworkInput


def loaded(source, shape, steps=None, dt=1e-3, **settings):
    return load_for_network(source, DataSettings(**settings), NetworkInput(shape, dt, steps))


def recordings_on(size):
    return [random_events(seed, size=size) for seed in range(4)], [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("seen", "shape", "settings", "sample", "sensor"),
    [
        ((128, 128), (2, 128, 128), {}, (2, 128, 128), (128, 128)),
        ((7, 5), (2, 6, 8), {}, (2, 6, 8), (8, 6)),
        ((127, 126), (2, 32, 32), {}, (2, 32, 32), (128, 128)),
        ((8, 6), (96, 1, 1), {}, (2, 6, 8), (8, 6)),
        ((7, 6), (128, 1, 1), {}, (2, 8, 8), (8, 8)),
        ((34, 34), (2, 32, 32), {"crop": (1, 1, 32, 32)}, (2, 32, 32), (34, 34)),
    ],
)
def test_the_networks_input_decides_the_sensor_and_the_downscaling(
    seen, shape, settings, sample, sensor
):
    dataset = loaded(recordings_on(seen), shape, 3, **settings)
    assert dataset.train.read().shape[2:] == sample and dataset.preprocessing.sensor == sensor


@pytest.mark.parametrize("shape", [(2, 32, 32), (1, 34, 34), (100, 1, 1)])
def test_recordings_that_fit_at_no_scale_are_refused(shape):
    with pytest.raises(DataError, match=r"34×34 pixels, and the network takes .*`crop`"):
        loaded(recordings_on((34, 34)), shape, 3)


def test_a_step_lasts_dt_from_the_first_event_and_a_recording_is_one_sample(caplog):
    events = events_of(500 + np.array([0, 1999, 2000, 5999, 6000, 40_000]), x=1, y=1)
    data = ([events], [0]), ([events], [0])

    def counts(**settings):
        return to_steps(loaded(data, (2, 2, 2), 3, 2e-3, **settings).test.read(), 3).sum((2, 3, 4))

    assert counts().tolist() == [[2, 1, 1]] and "only the first 6 ms" in caplog.text
    assert counts(window=12).tolist() == [[3, 2, 0]]
    assert counts(stride=2)[:3].tolist() == [[2, 1, 1], [1, 1, 1], [1, 1, 0]]


def test_steps_come_from_the_recordings_or_the_window_within_the_limit():
    data = recordings_on((8, 6))
    assert loaded(data, (2, 6, 8)).preprocessing.steps == 90
    assert loaded(data, (2, 6, 8), window=20).preprocessing.steps == 20
    with pytest.raises(DataError, match=r"9000 steps .* fewer `steps`"):
        loaded(data, (2, 6, 8), dt=1e-5)


def test_each_labelled_span_is_one_sample(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        np.save(tmp_path / split / "a.npy", events_of([0, 100, 10_000, 11_500, 11_600, 30_000]))
        spans = "label,start_us,end_us\nx,0,9000\ny,10000,30000\n"
        (tmp_path / split / "a_labels.csv").write_text(spans)
    test = loaded(tmp_path, (2, 2, 2), 2).test
    assert test.labels.tolist() == ["x", "y"]
    assert to_steps(test.read(np.array([1, 0])), 2).sum((2, 3, 4)).tolist() == [[1, 2], [2, 0]]


def test_a_recording_is_read_only_when_asked_for_and_no_frames_are_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("STAER_CACHE", str(tmp_path / "cache"))
    data = write_recordings(tmp_path / "data")
    preprocessing = loaded(data, (2, 6, 8), 300).preprocessing
    (data / "train/up/0.npy").write_bytes(b"no recording")
    dataset = load_dataset(data, preprocessing=preprocessing)
    assert dataset.test.read().sum() == 12 * 600
    assert max(path.stat().st_size for path in (tmp_path / "cache").rglob("*/*/*")) < 1000
    with pytest.raises(DataError, match=r"0\.npy"):
        dataset.train.read()


@pytest.mark.parametrize(
    ("step", "shape"),
    [((12,), (12, 1, 1)), ((3, 9), (3, 1, 9)), ((2, 3, 4), (2, 3, 4)), ((2, 3, 4), (24, 1, 1))],
)
@pytest.mark.parametrize("steps", [None, 4, 9])
def test_a_ready_made_frame_is_one_step_unscaled(step, shape, steps):
    x, y = np.random.default_rng(0).poisson(1, (4, 6, *step)).astype(np.float32), [0, 1, 0, 1]
    for given in (x, list(x)):
        dataset = loaded(((given, y), (given, y)), shape, steps)
        fed = to_steps(dataset.test.read(), steps or 6).reshape(4, steps or 6, *step)
        assert np.array_equal(fed[:, :6], x[:, :steps]) and not fed[:, 6:].any()
        assert dataset.clipped == 0


@pytest.mark.parametrize("value", [-1, 0.5, np.nan])
def test_real_values_are_refused_with_the_remedy(value):
    with pytest.raises(DataError, match=r"negative values or fractions.*Encode it as spikes"):
        loaded((np.full((4, 6, 12), value), [0, 1, 0, 1]), (12, 1, 1))


@pytest.mark.parametrize(
    ("shape", "sample"),
    [((3, 80, 70), (3, 80, 70)), ((36, 1, 1), (1, 6, 6)), ((16, 1, 1), (1, 4, 4))],
)
def test_images_are_brought_to_the_networks_size(tmp_path, shape, sample):
    assert loaded(write_images(tmp_path, "ab"), shape).train.read().shape[1:] == (1, *sample)
