import shutil

import numpy as np
import pytest
import tonic
from PIL import Image

import staer_neuro as staer
from samples import gesture, random_events, write_recordings
from staer_datasets import DataError, DataSettings, load_dataset
from staer_datasets.samples import read_samples
from staer_neuro.learning.augment import augment
from staer_neuro.recipe import ResolvedAugmentation


def test_train_delete_learn_predict(tmp_path, cli):
    everything, old = write_recordings(tmp_path / "new"), tmp_path / "old"
    for split in ("train", "test"):
        (old / split).mkdir(parents=True)
        for label in ("left", "right"):
            shutil.move(everything / split / label, old / split)
    run, quick = tmp_path / "run", ["--width", 8, "--steps", 2, "--epochs", 30]
    assert cli("train", "--data", old, "--out", run, *quick).status == 0
    shutil.rmtree(old)
    assert cli("learn", run, "--data", everything, "--json").json["tasks"][1] == ["down", "up"]
    files = [tmp_path / f"{kind}.csv" for kind in range(4)]
    for kind, file in enumerate(files):
        np.savetxt(file, gesture(kind, 999), "%d", ",", header="t,x,y,p")
    predictions = cli("predict", run / "bundles/task-02", *files, "--json").json
    assert [p["label"] for p in predictions] == ["left", "right", "up", "down"]
    assert cli("predict", run / "bundles/task-02", files[0], "--over-time").refused("--window")


def test_predict_prepares_a_file_as_training_did(recordings):
    dataset = load_dataset(
        recordings, DataSettings(window=25, stride=10, crop=(1, 0, 6, 6), downscale=2)
    )
    frames = read_samples(recordings / "train/down/0.npy", dataset.preprocessing).frames
    assert frames.shape == (8, 8, 2, 3, 3)
    np.testing.assert_array_equal(frames, dataset.train.read(slice(8)))


@pytest.mark.parametrize(
    "labels",
    [
        "class,startTime_usec,endTime_usec\nwave,0,30000\nclap,40000,90000\n",
        "wave,0,0.03\nclap,0.04,0.09\n",
        "\ufeffStart (ms);End (ms);Label\r\n0;30;wave\r\n40,0;90;clap\r\n;;\r\n",
    ],
)
def test_spans_are_labelled_and_held_out_by_recording(tmp_path, labels):
    for i in range(5):
        np.save(tmp_path / f"user{i}.npy", random_events(i))
        (tmp_path / f"user{i}_labels.csv").write_bytes(labels.encode())
    dataset = load_dataset(tmp_path, DataSettings(window=10))
    assert dataset.test.labels.tolist() == ["wave"] * 3 + ["clap"] * 5
    assert not {*dataset.train.origins} & {*dataset.test.origins}
    t = random_events(dataset.test.origins[0])["t"]
    assert dataset.test.read().sum() == ((t < 30_000) | (t >= 40_000)).sum()


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("a,0,30\nb,40,90", "start_ms"),
        ("a,5.5,6", "holds nothing"),
        ('a,"30,000","40,000"', "holds nothing"),
        ("a,0,9\nb,x,3", "line 2"),
    ],
)
def test_labels_that_cannot_be_right_are_refused(tmp_path, labels, cause):
    np.save(tmp_path / "a.npy", random_events())
    (tmp_path / "a_labels.csv").write_text(labels)
    with pytest.raises(DataError, match=cause):
        load_dataset(tmp_path, DataSettings(window=10))


def test_the_training_set_fixes_the_sensors_size(tmp_path):
    data = write_recordings(tmp_path, ["a"], count=1)
    np.save(data / "test/a/wide.npy", random_events(size=(9, 6)))
    with pytest.raises(DataError, match=r"wide\.npy.*8×6.*sensor_size"):
        load_dataset(data)
    assert load_dataset(data, DataSettings(sensor_size="640x480")).preprocessing.sample_shape[
        2:
    ] == (
        48,
        64,
    )


@pytest.fixture
def saved_by_tonic(tmp_path, monkeypatch):
    monkeypatch.setenv("STAER_DATA", str(tmp_path))
    return tmp_path


def test_an_empty_archive_gets_the_layout(saved_by_tonic, cli):
    (saved_by_tonic / "NMNIST").mkdir()
    (saved_by_tonic / "NMNIST/train.zip").touch()
    assert cli("inspect", "nmnist").refused("train.zip is empty", "Train/*/*.bin")


@pytest.mark.parametrize(
    ("name", "places", "side"),
    [
        ("nmnist", ["NMNIST/Train/{}/1.bin", "NMNIST/Test/{}/1.bin"], 34),
        ("ncaltech101", ["NCALTECH101/Caltech101/{}/1.bin", "NCALTECH101/Caltech101/{}/2.bin"], 60),
        ("cifar10dvs", ["CIFAR10DVS/{}/1.aedat4", "CIFAR10DVS/{}/2.aedat4"], 64),
    ],
)
def test_unpacked_files_load_with_no_network(saved_by_tonic, name, places, side):
    import faery

    for path in (saved_by_tonic / place.format(label) for place in places for label in "01"):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".bin":
            path.write_bytes(bytes([1, 2, 128, 0, 9] * 3))
        else:
            faery.events_stream_from_array(np.ones(3, faery.EVENTS_DTYPE), (128, 128)).to_file(path)
    dataset = load_dataset(name)
    assert dataset.train.classes == dataset.test.classes == ["0", "1"]
    assert dataset.preprocessing.width == side and dataset.train.read().sum() == 6


def test_dvsgesture_by_name_equals_tonics_own_objects(saved_by_tonic):
    folder = saved_by_tonic / "DVSGesture"
    for split in ("ibmGestureTrain", "ibmGestureTest"):
        for user in range(10):  # with the archive and 100 files, Tonic downloads nothing
            (folder / split / f"user{user:02}_led").mkdir(parents=True)
            for label in range(10):
                events = random_events([user, label], 30, (128, 128))
                table = np.stack([events["x"], events["y"], events["p"], events["t"] // 1000], 1)
                np.save(folder / split / f"user{user:02}_led/{label}.npy", table.astype(float))
        (folder / f"{split}.tar.gz").touch()
    objects = tuple(tonic.datasets.DVSGesture(str(saved_by_tonic), train=t) for t in (True, False))
    named, given = load_dataset("dvsgesture"), load_dataset(objects)

    def samples(split):
        return sorted(zip(split.labels, map(bytes, split.read()), strict=True))

    assert len(named.test) == 100 and samples(named.test) == samples(given.test)


def test_event_augmentation_treats_all_frames_alike():
    samples, rng = np.zeros((50, 4, 2, 9, 9), np.uint8), np.random.default_rng(0)
    samples[..., 4, 2] = 100
    moved = augment(samples, ResolvedAugmentation(shift=1, flip=True), rng)
    assert (moved == moved[:, :1, :1]).all() and (moved.sum(axis=(3, 4)) == 100).all()
    assert {*np.argwhere(moved)[:, 4]} == {1, 2, 3, 5, 6, 7}
    thinned = augment(samples, ResolvedAugmentation(drop=0.4), rng)
    assert thinned.sum() / samples.sum() == pytest.approx(0.8, abs=0.05)


def test_inspect_draws_recordings_and_data_sets(recordings, tmp_path, cli):
    for path in (recordings, recordings / "train/up/0.npy", "digits"):
        assert cli("inspect", path, "--plot", tmp_path / "plot.png").status == 0
        assert np.asarray(Image.open(tmp_path / "plot.png")).std() > 10
        (tmp_path / "plot.png").unlink()


def test_simulated_recordings_say_so(caplog):
    assert staer.inspect("simulated-digits")["input"]["kind"] == "events"
    assert "simulated" in caplog.text
