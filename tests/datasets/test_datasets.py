import io
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

from idx_files import write_idx
from samples import patterns, write_images, write_npz
from staer_datasets import DataError, DataSettings, load_dataset
from staer_datasets.sources import image_sets
from staer_datasets.tasks import make_tasks


def test_real_mnist(real_data):
    dataset = load_dataset(real_data / "mnist")
    assert (len(dataset.train), len(dataset.test)) == (60_000, 10_000)
    assert dataset.train.read(slice(20_000)).mean() / 255 == pytest.approx(0.1307, abs=0.02)
    assert np.unique(dataset.test.labels, return_counts=True)[1][:3].tolist() == [980, 1135, 1032]


def test_idx_is_read_gzipped_or_not_and_never_cut_short(tmp_path):
    plain = write_idx(tmp_path / "plain", open)
    assert (
        load_dataset(plain).fingerprint() == load_dataset(write_idx(tmp_path / "gz")).fingerprint()
    )
    np.testing.assert_array_equal(load_dataset(plain).train.read()[:, 0, 0], patterns(6, 0))
    file = plain / "train-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(DataError, match="train-images"):
        load_dataset(plain)


def test_a_named_set_is_downloaded_once(tmp_path, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=write_idx(tmp_path / "site"))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(
            image_sets, "MNIST_URLS", {"mnist": address, "fashion-mnist": f"{address}gone/"}
        )
        monkeypatch.setenv("STAER_DATA", str(tmp_path / "data"))
        assert len(load_dataset("mnist").train) == 6
        with pytest.raises(DataError, match="Put train-images"):
            load_dataset("fashion-mnist")
        shutil.rmtree(tmp_path / "site")
        assert len(load_dataset("mnist").train) == 6
        server.shutdown()


def test_cifar100_in_its_published_archive_makes_ten_tasks(tmp_path):
    rows = np.zeros((100, 2 + 3072), np.uint8)
    rows[:, 1], rows[:, 2 + 1024] = np.arange(100), 200  # the first green pixel
    names = "\n".join(f"kind{i}" for i in range(100)).encode()
    with tarfile.open(tmp_path / "cifar-100-binary.tar.gz", "w:gz") as archive:
        files = {
            "train.bin": rows.tobytes(),
            "test.bin": rows.tobytes(),
            "fine_label_names.txt": names,
        }
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-100-binary/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    dataset = load_dataset(tmp_path)
    assert dataset.train.read()[7, 0, :, 0, 0].tolist() == [0, 200, 0]
    assert [len(task.labels) for task in make_tasks(dataset, DataSettings())] == [10] * 10


def test_miniimagenet_in_its_published_layout(tmp_path):
    (tmp_path / "images").mkdir()
    for listing, label in (("train", "n01"), ("val", "n02"), ("test", "n03")):
        names = [f"{label}{i}.jpg" for i in range(6)]
        (tmp_path / f"{listing}.csv").write_text(
            "\n".join(["filename,label", *(f"{n},{label}" for n in names)])
        )
        for name in names:
            Image.new("RGB", (84, 70), "red").save(tmp_path / "images" / name)
    dataset = load_dataset(tmp_path, DataSettings(image_size=(32, 32), holdout=0.1667))
    assert dataset.test.classes == ["n01", "n02", "n03"] and dataset.train.read().shape == (
        15,
        1,
        3,
        32,
        32,
    )


def test_clutter_and_case_change_nothing(tmp_path):
    clean = write_images(tmp_path / "clean", ["a", "b"], count=11)
    messy = write_images(tmp_path / "messy", ["a", "b"], ("Train", "TEST"), ".PNG", count=11)
    for folder in (messy, messy / "Train", messy / "Train/a"):
        for name in (".DS_Store", "Thumbs.db", "._0.png", "._x.bin", "README.txt"):
            (folder / name).write_bytes(b"\0\5")
    dataset = load_dataset(messy)
    assert dataset.fingerprint() == load_dataset(clean).fingerprint()
    np.testing.assert_array_equal(dataset.train.read()[:11, 0, 0], patterns(11, 0))  # 2 before 10


def test_a_held_out_share_is_seeded_and_said(tmp_path, caplog):
    data = write_images(tmp_path, ["a", "b"], ["train"], count=10)
    dataset = load_dataset(data)
    assert "holding out 4 of 20" in caplog.text and dataset.scored_on == "held-out"
    assert not {*dataset.train.rows} & {*dataset.test.rows}
    assert load_dataset(data).fingerprint() == dataset.fingerprint()
    assert load_dataset(data, DataSettings(split_seed=1)).fingerprint() != dataset.fingerprint()


def test_validation_comes_from_the_training_split(tmp_path):
    data = write_npz(tmp_path / "data.npz")
    dataset = load_dataset(data, DataSettings(validation=0.25))
    both = np.concatenate([dataset.train.read(), dataset.test.read()])[:, 0, 0]
    assert len(dataset.test) == 12
    assert sorted(map(bytes, both)) == sorted(map(bytes, np.load(data)["x_train"]))


def test_domains_turn_or_shuffle_the_same_samples(tmp_path):
    data = write_npz(tmp_path / "data.npz")

    def domains(kind):
        settings = DataSettings(domains=kind, domain_count=2)
        return [task.test.read() for task in make_tasks(load_dataset(data, settings), settings)]

    plain, turned = domains("rotated")
    np.testing.assert_array_equal(turned, np.rot90(plain, axes=(3, 4)))
    shuffled = domains("permuted")[1]
    assert (shuffled != plain).any() and sorted(shuffled[3].flat) == sorted(plain[3].flat)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"images": np.zeros((2, 4, 4))}, "x_train"),
        ({"x": np.zeros((2, 4, 4)), "y": np.eye(2)}, "one-hot"),
        ({"x": np.full((2, 4, 4), -1.0), "y": [0, 1]}, "plain pixels"),
        ({"x": np.zeros((2, 16)), "y": [0, 1]}, "Reshape"),
        ({"x": np.zeros((2, 4, 4)), "y": np.array([{}, {}])}, "not of objects"),
    ],
)
def test_bad_arrays_get_one_message(tmp_path, cli, arrays, words):
    np.savez(tmp_path / "bad.npz", **arrays)
    result = cli("train", "--data", tmp_path / "bad.npz", "--out", tmp_path / "run")
    assert result.refused("bad.npz", words)


def test_a_broken_image_and_a_missing_path_are_named(tmp_path, cli):
    (write_images(tmp_path, ["a"]) / "train/a/3.png").write_bytes(b"not a picture")
    assert cli("inspect", tmp_path).refused("3.png")
    assert cli("inspect", tmp_path / "nowhere").refused("nowhere", "mnist")
