"""Folders as people download them."""

import gzip
import logging
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from idx_files import write_idx
from samples import gesture, patterns, random_events, write_images, write_npz
from staer_datasets import DataError, DataSettings, load_dataset

CLASSES = ["background", "cars"]


def lay_out(root, *places):
    """Three images in each place, unlike those of any other."""
    for kind, place in enumerate(places):
        (root / place).mkdir(parents=True)
        for i, image in enumerate(patterns(3, kind)):
            Image.fromarray(image).save(root / place / f"{kind}_{i}.png")
    return root


@pytest.mark.parametrize(
    "splits",
    [
        ("n-cars_train", "n-cars_test"),
        ("data/train", "data/test"),
        ("archive/cars/TrainingSet", "archive/cars/TestSet"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/images", "test/images"),
        ("Training", "Testing"),
        ("train2017", "test2017"),
    ],
)
def test_splits_are_found_by_their_usual_names_and_through_wrappers(tmp_path, caplog, splits):
    clean = load_dataset(write_images(tmp_path / "clean", CLASSES))
    with caplog.at_level(logging.INFO, "staer"):
        dataset = load_dataset(write_images(tmp_path / "given", CLASSES, splits))
    assert (dataset.fingerprint(), dataset.scored_on) == (clean.fingerprint(), "test")
    assert "is the training split" in caplog.text and "is the test split" in caplog.text


@pytest.mark.parametrize(
    ("places", "classes"),
    [
        (["NCALTECH101/Caltech101/ant", "NCALTECH101/Caltech101/bass"], ["ant", "bass"]),
        (["bus", "test_tube", "train"], ["bus", "test_tube", "train"]),
        (["bullet_train/images", "car/images"], ["bullet_train", "car"]),
        (["clap/user01", "clap/user02", "wave/user01", "wave/user02"], ["clap", "wave"]),
        (["cat/persian", "cat/tabby", "dog/collie", "dog/pug"], ["cat", "dog"]),
        (["train/cat/day", "train/cat/night", "train/dog/day", "train/dog/night"], ["cat", "dog"]),
        (["new/wave"], ["wave"]),
        (["wave/images"], ["wave"]),
    ],
)
def test_classes_are_told_from_splits_and_wrappers(tmp_path, places, classes):
    dataset = load_dataset(lay_out(tmp_path, *places))
    assert (dataset.train.classes, dataset.scored_on) == (classes, "held-out")
    assert len(dataset.train) + len(dataset.test) == 3 * len(places)


def test_a_class_that_may_be_a_wrapper_is_named(tmp_path, caplog):
    load_dataset(lay_out(tmp_path, "photos/cat", "photos/dog", "figures"))
    assert "photos is taken as one class" in caplog.text and "(cat, dog)" in caplog.text


def test_splits_may_lie_inside_the_classes(tmp_path):
    dataset = load_dataset(lay_out(tmp_path, "a/train", "a/test", "b/train", "b/test"))
    assert dataset.test.labels.tolist() == [*"aaabbb"] and dataset.scored_on == "test"
    np.testing.assert_array_equal(dataset.test.read()[3:, 0, 0], patterns(3, 3))


@pytest.mark.parametrize(
    ("places", "words"),
    [
        (["one/a", "one/b", "two/a", "two/b"], ["one, two", "a, b", "name them train and test"]),
        (["x/train/a", "x/test/a", "y/train/a", "y/test/a"], ["several data sets: x, y"]),
        (["train_1/a", "train_2/a", "test/a"], ["train_1, train_2", "Merge"]),
        (["train", "test"], ["no labelled samples"]),
        (["images"], ["no labelled samples"]),
    ],
)
def test_a_layout_that_leaves_the_classes_open_is_refused(tmp_path, cli, places, words):
    assert cli("inspect", lay_out(tmp_path, *places)).refused(*words)


@pytest.mark.parametrize("name", ["val", "valid", "Validation"])
def test_a_validation_folder_is_scored_on_when_there_is_no_test(tmp_path, name):
    dataset = load_dataset(write_images(tmp_path, CLASSES, ["train", name]))
    assert (dataset.scored_on, len(dataset.train)) == ("validation", 12)
    np.testing.assert_array_equal(dataset.test.read()[:6, 0, 0], patterns(6, 0, seed=1))


def test_what_is_left_out_is_named_once(tmp_path, caplog):
    data = write_images(tmp_path / "data", CLASSES, ["train", "val", "test"])
    lay_out(tmp_path, "figures")
    for label in CLASSES:
        (data / "train" / label / "scan.heic").touch()
    assert load_dataset(tmp_path).scored_on == "test"
    assert "2 folders: figures, data/val" in caplog.text
    assert caplog.text.count("left out") == 2 and "cars/scan.heic" in caplog.text


def test_tiny_imagenet_is_scored_on_its_table_of_validation_labels(tmp_path, caplog):
    root = tmp_path / "tiny-imagenet-200"
    lay_out(root, "train/n01/images", "train/n02/images", "val/images", "test/images")
    (root / "wnids.txt").write_text("n01\nn02\n")
    for label in ("n01", "n02"):
        (root / f"train/{label}/{label}_boxes.txt").write_text("0_0.png\t0\t10\t63\t58\n")
    rows = [f"2_{i}.png\t{label}\t0\t32\t44\t62\n" for i, label in enumerate(["n02", "n01", "n02"])]
    (root / "val/val_annotations.txt").write_text("".join(reversed(rows)))
    dataset = load_dataset(tmp_path)
    assert (dataset.scored_on, len(dataset.train)) == ("validation", 6)
    assert dataset.test.labels.tolist() == ["n02", "n01", "n02"]
    np.testing.assert_array_equal(dataset.test.read()[:, 0, 0], patterns(3, 2))
    assert "test: has no labels" in caplog.text

    (root / "val/val_annotations.txt").unlink()
    dataset = load_dataset(root)
    assert (dataset.scored_on, dataset.test.classes) == ("held-out", ["n01", "n02"])


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Width,ClassId,Path\r\n", "6,{1},Test/2_{0}.png\r\n"),
        ("\ufeffid;label\n", "2_{0};{1}\n"),
        ("# Exported: 3 May\n# by hand\nlabel;id\n", "{1};2_{0}.png\n"),
        ("# file,label\n", "2_{0},{1}\0\n"),
    ],
)
def test_a_table_beside_a_split_labels_it(tmp_path, header, row):
    lay_out(tmp_path, "Train/a", "Train/b", "Test")
    (tmp_path / "Test.csv").write_text(header + "".join(row.format(*r) for r in enumerate("bab")))
    assert load_dataset(tmp_path).test.labels.tolist() == [*"bab"]


def test_dvs_gesture_keeps_its_published_split(tmp_path, caplog):
    root = tmp_path / "DvsGesture"
    root.mkdir()
    names = [f"user{user:02}_led" for user in range(1, 6)]
    for user, name in enumerate(names):
        np.save(root / f"{name}.npy", random_events(user, 100 * (user + 1)))
        spans = "class,startTime_usec,endTime_usec\r\n1,0,40000\r\n2,40000,90000\r\n"
        (root / f"{name}_labels.csv").write_text(spans)
    (root / "gesture_mapping.csv").write_text("action,label\nhand_clapping,1\n")
    (root / "trials_to_train.txt").write_text("".join(f"{n}.npy\r\n" for n in names[2:]) + "\r\n")
    (root / "trials_to_test.txt").write_text(f"{names[0]}.npy\n{names[1]}.npy\nuser09_led.npy")
    dataset = load_dataset(tmp_path)
    assert (dataset.scored_on, dataset.test.labels.tolist()) == ("test", [*"1212"])
    assert (dataset.train.read().sum(), dataset.test.read().sum()) == (1200, 300)
    assert "incomplete" in caplog.text and "user09_led.npy" in caplog.text
    (root / "trials_to_test.txt").write_text(f"{names[2]}.npy")
    with pytest.raises(DataError, match="one list"):
        load_dataset(root)


def write_frames(root, lengths, save):
    counts = {}
    for split in ("train", "test"):
        for label, length in enumerate(lengths):
            (root / split / str(label)).mkdir(parents=True)
            frames = np.random.default_rng([len(split), label]).poisson(1, (length, 2, 6, 8))
            save(root / split / str(label) / "user01_led_0", frames.astype(float))
            counts[split, label] = frames
    return counts


@pytest.mark.parametrize("save", [lambda path, a: np.savez_compressed(path, frames=a), np.save])
def test_files_of_frames_load_as_spikingjelly_caches_them(tmp_path, save):
    counts = write_frames(tmp_path, [16, 16], save)
    dataset = load_dataset(tmp_path)
    pairs = counts["test", 1].reshape(8, 2, 2, 6, 8).sum(axis=1)
    np.testing.assert_array_equal(dataset.test.read()[1], pairs)
    halved = load_dataset(tmp_path, DataSettings(downscale=2)).test.read()[1]
    np.testing.assert_array_equal(halved, pairs.reshape(8, 2, 3, 2, 4, 2).sum(axis=(3, 5)))


def test_files_of_frames_may_differ_in_length_but_not_in_kind(tmp_path):
    counts = write_frames(tmp_path, [5, 11], lambda path, a: np.savez(path, frames=a))
    totals = load_dataset(tmp_path).train.read().sum(axis=(1, 2, 3, 4))
    assert totals.tolist() == [counts["train", label].sum() for label in (0, 1)]
    np.save(tmp_path / "train/1/raw.npy", gesture(0, 0))
    with pytest.raises(DataError, match=r"raw\.npy: holds no frames"):
        load_dataset(tmp_path)


def test_mnist_loads_as_torchvision_saves_it(tmp_path, monkeypatch):
    from torchvision.datasets import MNIST

    raw = write_idx(tmp_path / "MNIST/raw")
    for path in list(raw.iterdir()):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
    theirs = MNIST(tmp_path, download=False)
    monkeypatch.setenv("STAER_DATA", str(tmp_path))
    monkeypatch.setattr("staer_datasets.sources.image_sets.MNIST_URLS", {})
    for source in (raw, raw.parent, tmp_path, "mnist", (theirs, MNIST(tmp_path, train=False))):
        train = load_dataset(source).train
        np.testing.assert_array_equal(train.read()[:, 0, 0], theirs.data)
        assert train.labels.astype(int).tolist() == theirs.targets.tolist()
    shutil.copytree(raw, tmp_path / "FashionMNIST/raw")
    with pytest.raises(DataError, match="FashionMNIST/raw, MNIST/raw"):
        load_dataset(tmp_path)
    assert load_dataset(write_images(tmp_path, CLASSES)).train.classes == CLASSES


def test_archives_that_are_still_packed_are_named(tmp_path, caplog):
    for name in ("bird", "cat", "dog", tmp_path.name):
        (lay_out(tmp_path) / f"{name}.zip").touch()
    load_dataset(lay_out(tmp_path, "bird", "cat"))
    assert "incomplete: unpack dog.zip too" in caplog.text


def test_a_name_that_is_not_utf8_is_refused_only_as_a_label(tmp_path, cli):
    name = os.fsdecode(b"\xe9t\xe9")
    try:
        lay_out(tmp_path, f"{name}/a", f"{name}/b", f"other/{name}", "other/b")
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    assert cli("inspect", tmp_path / "other").refused(r"other/\xe9t\xe9", "Rename")
    assert load_dataset(tmp_path / name).name.endswith(r"\xe9t\xe9")


def test_an_npz_may_have_a_validation_split_and_the_usual_other_names(tmp_path):
    arrays = np.load(write_npz(tmp_path / "plain.npz"))
    names = {"train_images": "x_train", "train_labels": "y_train", "X_val": "x_test"}
    np.savez(tmp_path / "other.npz", y_val=arrays["y_test"], **{k: arrays[names[k]] for k in names})
    dataset = load_dataset(tmp_path / "other.npz")
    assert dataset.scored_on == "validation"
    assert dataset.fingerprint() == load_dataset(tmp_path / "plain.npz").fingerprint()


def test_matlab_annotations_beside_images_are_not_recordings(tmp_path):
    for image in list(lay_out(tmp_path, "cat", "dog").rglob("*.png")):
        image.with_suffix(".mat").write_bytes(b"MATLAB 5.0")
    assert load_dataset(tmp_path).preprocessing.kind == "image"
