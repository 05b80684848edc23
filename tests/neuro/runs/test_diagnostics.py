"""What `train` says of its data, and of a network that can't be working."""

import numpy as np
import pytest

import staer_neuro as staer
from samples import patterns, write_npz

QUICK = ["--width", 2, "--epochs", 1, "--deploy", "none"]
SAMPLES, LABELS = np.concatenate([patterns(10, kind) for kind in (0, 1)]), np.repeat([0, 1], 10)


@pytest.fixture
def train(tmp_path, cli):
    def call(*flags, **arrays):
        np.savez(tmp_path / "data.npz", **{"x_train": SAMPLES, "y_train": LABELS} | arrays)
        return cli(
            "train", "--data", tmp_path / "data.npz", "--out", tmp_path / "run", *QUICK, *flags
        )

    return call


def test_classes_and_splits_are_announced_first_and_sound_data_gets_no_warning(tmp_path, cli):
    data = write_npz(tmp_path / "data.npz")
    first, *rest = cli("train", "--data", data, "--out", tmp_path / "run", *QUICK).err.splitlines()
    assert "4 classes ('0', '1', '2', '3') in 2 tasks, with 48 samples to learn from" in first
    assert "20 test samples" in first
    starts = ["Each sample", "With so few", "Training on", "Task 1 of 2", "Task 2 of 2"]
    assert [line[:11] for line in rest] == starts


def test_what_is_done_to_the_input_is_said(train):
    said = train("--set", "image_size=4x5", "--set", "augment.flip=true").err
    assert "grey image, resized to 4×5" in said and "rotates by up to 10°" in said
    assert "flips left and right" in said and "events" not in said


@pytest.mark.parametrize(("tested", "kinds"), [(0, "5 test and held-out"), (9, "4 held-out")])
def test_a_class_that_the_test_split_lacks_is_held_out(train, tmp_path, tested, kinds):
    result = train("--json", x_test=patterns(3, 0, seed=1), y_test=np.full(3, tested))
    assert f"{kinds} samples to score on" in result.err
    assert np.sum(result.json["runtimes"]["torch"]["confusion"], axis=1)[1] == 2
    scores = staer.evaluate(tmp_path / "run/bundles/task-01", tmp_path / "data.npz")
    assert scores.samples == int(kinds[0])


def test_a_class_that_cannot_be_scored_is_refused_before_training(train, tmp_path):
    labels = np.array([*LABELS[:-1], 7])
    assert train(y_train=labels).refused("'7' could not be scored", "`tasks`")
    assert not (tmp_path / "run").exists()
    assert train("--set", "tasks=[[0, 1]]", y_train=labels).status == 0


@pytest.mark.parametrize(
    ("flags", "arrays", "words"),
    [
        ([], {"x_train": SAMPLES * LABELS[:, None, None]}, "most samples of '0' are blank"),
        ([], {"x_train": SAMPLES[[0] * 20]}, "most samples of '0', '1' are identical"),
        ([], {"y_train": ["cat"] * 20}, "only one class, 'cat'"),
        (["--set", "threshold=1000", "--set", "init=plain"], {}, "no spike in any layer"),
        (["--buffer", 3, "--set", "head=balanced"], {}, "too few samples of"),
    ],
)
def test_training_that_cannot_work_names_its_cause(train, flags, arrays, words):
    result = train(*flags, **arrays)
    assert result.status == 0 and words in result.err


def test_a_recipe_saved_on_windows_is_the_same_and_an_empty_one_is_named(tmp_path, caplog):
    recipe = tmp_path / "recipe.toml"
    recipe.write_bytes('tasks = [["Été"]]\r\n[augment]\r\nflip = true\r\n'.encode("utf-8-sig"))
    assert staer.Recipe.load(recipe).stated() == {"tasks": [["Été"]], "augment.flip": True}
    recipe.write_bytes('tasks = [["Été"]]'.encode("cp1252"))
    with pytest.raises(staer.RecipeError, match="UTF-8"):
        staer.Recipe.load(recipe)
    recipe.write_bytes(b"")
    staer.Recipe.load(recipe)
    assert "holds no settings" in caplog.text
