"""Arrays work wherever a path does."""

import numpy as np
import pytest
import torch
from PIL import Image

import staer_neuro as staer
from samples import TINY, gesture, write_npz
from staer_datasets import DataError, load_dataset

FORMS = {
    "pairs": lambda x, y, u, v: ((x, y), (u, v)),
    "lists": lambda x, y, u, v: [[x.tolist(), y.tolist()], [list(u), list(map(str, v))]],
    "dict": lambda x, y, u, v: {"X_train": x, "y_train": y, "X_test": u, "y_test": v},
    "dict of pairs": lambda x, y, u, v: {"train": (x, y), "test": (u, v)},
    "tensors": lambda x, y, u, v: tuple(
        (torch.tensor(a, dtype=torch.float32, requires_grad=True), torch.tensor(b))
        for a, b in ((x, y), (u, v))
    ),
    "items": lambda x, y, u, v: (
        torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y)),
        list(zip(u, v, strict=True)),
    ),
}


def arrays_of(path):
    return [np.load(path)[key] for key in ("x_train", "y_train", "x_test", "y_test")]


@pytest.mark.parametrize("shape", [(6, 6), (5, 2, 6, 6)])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_data_set_of_the_file(tmp_path, form, shape):
    path = write_npz(tmp_path / "data.npz", shape=shape)
    given, saved = load_dataset(FORMS[form](*arrays_of(path))), load_dataset(path)
    assert (given.fingerprint(), given.preprocessing) == (saved.fingerprint(), saved.preprocessing)


def test_one_pair_is_divided_as_its_file_is(tmp_path):
    x, y, *_ = arrays_of(write_npz(tmp_path / "data.npz"))
    np.savez(tmp_path / "pair.npz", x=x, y=y)
    pictures = [Image.fromarray(image) for image in x]
    for given in ((x, y), {"x": x, "y": y}, (x / 255, y[:, None]), (pictures, y)):
        assert (
            load_dataset(given).fingerprint() == load_dataset(tmp_path / "pair.npz").fingerprint()
        )


@pytest.mark.parametrize(
    "form",
    [
        lambda events: events,
        lambda events: {key: events[key] for key in "txyp"},
        lambda events: np.stack([events[key] for key in "txyp"], 1),
    ],
)
def test_a_list_of_recordings_is_binned_as_their_files_are(recordings, form):
    kinds = {"down": 3, "left": 0, "right": 1, "up": 2}
    x = [form(gesture(kind, seed)) for kind in kinds.values() for seed in range(6)]
    pair = x, np.repeat(list(kinds), 6)
    given = load_dataset((pair, pair)).train
    assert given.fingerprint() == load_dataset(recordings).train.fingerprint()


X, Y = np.arange(144, dtype=np.uint8).reshape(4, 6, 6), np.array([0, 0, 1, 1])


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (X, "Give .x, y."),
        (None, "Give .x, y."),
        ((X, Y, X, Y), "Give .x, y."),
        ((Y, X), "one label a sample"),
        ((X, Y[:3]), "4 samples have labels of shape"),
        ((X, np.eye(4).tolist()), "one-hot"),
        ((X, [0, 1, None, 1]), "None"),
        ((X.reshape(4, -1), Y), "Reshape"),
        (([X[0], X[1, :, :3]], Y[1:3]), "sample 1 has shape"),
        ((X[:0], Y[:0]), "no samples"),
        ({"pixels": X, "y": Y}, "x_train"),
        ((np.ones((4, 5, 6, 6, 2)), Y), "channels last"),
    ],
)
def test_what_is_no_data_set_gets_one_message(given, words):
    with pytest.raises(DataError, match=words):
        load_dataset(given)


def test_a_blank_sample_is_named_by_its_number(caplog):
    load_dataset((X * np.uint8([1, 1, 0, 1])[:, None, None], Y))
    assert "1 of 4 samples, such as number 2" in caplog.text


def test_arrays_go_through_the_whole_loop(tmp_path):
    old, new = write_npz(tmp_path / "old.npz", [0, 1]), write_npz(tmp_path / "new.npz", [2, 3])
    run, data = tmp_path / "run", FORMS["pairs"](*arrays_of(old))
    assert staer.train(data, run, **TINY) == staer.train(old, run, **TINY)  # the same data: done
    assert staer.learn(run, FORMS["dict"](*arrays_of(new)), epochs=1)["tasks"][1] == ["2", "3"]
    bundle = run / "bundles/task-02"
    assert staer.evaluate(bundle, data) == staer.evaluate(bundle, old)
    assert staer.verify(bundle, data).samples == 10
    assert staer.fit(bundle, data=data) == staer.fit(bundle, data=old)
    assert [entry["samples"] for entry in staer.watch(run, data).look()] == [10, 10]


@pytest.mark.parametrize(
    "shape", [(6, 100), (128, 3), (9, 128), (1, 200), (1, 6, 100), (50, 3, 1), (64, 1000)]
)
def test_a_sensors_readings_are_not_taken_for_pictures(shape):
    x = np.random.default_rng(0).normal(size=(20, *shape))
    for values in (x, (x * 20 + 128).astype(np.uint8)):
        with pytest.raises(DataError, match=r"sensor's channels.*image_size="):
            load_dataset((values, np.arange(20) % 2))


@pytest.mark.parametrize("shape", [(7, 5), (8, 16), (16, 48), (32, 200), (40, 101), (3, 20, 60)])
def test_small_glyphs_and_lines_of_text_are_pictures(shape):
    x = np.random.default_rng(0).integers(0, 255, (20, *shape), np.uint8)
    assert load_dataset((x, np.arange(20) % 2)).preprocessing.kind == "image"


def test_the_setting_that_the_refusal_names_keeps_every_reading(tmp_path, cli):
    x = np.random.default_rng(0).integers(0, 255, (40, 6, 100), np.uint8)
    path, y = tmp_path / "imu.npz", [0, 1] * 20
    np.savez(path, x_train=x, y_train=y, x_test=x, y_test=y)
    refusal = cli("train", "--data", path, "--out", tmp_path / "run")
    assert refusal.refused(path, "--set image_size=100x6") and not (tmp_path / "run").exists()
    prepared = cli("inspect", path, "--set", "image_size=100x6", "--json").json["input"]
    assert (prepared["height"], prepared["width"]) == (6, 100)
    assert (load_dataset(path, staer.Recipe(image_size="100x6")).test.read()[:, 0, 0] == x).all()
