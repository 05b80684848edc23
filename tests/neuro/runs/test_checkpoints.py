"""A stored run can be trusted, and its size follows its tasks."""

import shutil

import numpy as np
import pytest

import staer_neuro as staer
from processes import contents
from samples import TINY, write_npz
from staer_neuro.learning.learner import Learner

SETTINGS = TINY | {"classes_per_task": 1, "deploy": "none"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    staer.train(write_npz(folder / "old.npz", [0, 1, 2]), folder / "run", **SETTINGS)
    write_npz(folder / "new.npz", [4], first=4)
    return folder


@pytest.fixture
def tiny(trained, tmp_path):
    return shutil.copytree(trained / "run", tmp_path / "run")


def zero_second_half(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def empty(path):
    path.write_bytes(b"")


def delete(path):
    path.unlink()


@pytest.mark.parametrize("harm", [zero_second_half, flip_a_bit, empty, delete])
def test_a_bad_checkpoint_is_named_before_any_work(trained, tiny, tmp_path, cli, harm):
    harm(tiny / "checkpoints/task-03.safetensors")
    flip_a_bit(tiny / "checkpoints/task-02.safetensors")
    before, learn = contents(tmp_path), ["learn", tiny, "--data", trained / "new.npz"]
    words = ["task-03.safetensors", "missing" if harm is delete else "damaged", "--from-task 1"]
    assert cli("export", tiny, "--out", tmp_path / "bundle").refused(*words)
    assert cli(*learn).refused(*words)
    assert cli(*learn, "--out", tmp_path / "copy").refused(*words)
    assert contents(tmp_path) == before
    assert cli(*learn, "--from-task", 1, "--json").json["tasks"] == [["0"], ["4"]]


def test_learn_restores_its_checkpoint_once(trained, tiny, monkeypatch):
    restored, restore = [], Learner.restore
    monkeypatch.setattr(Learner, "restore", lambda *given: restored.append(restore(*given)))
    staer.learn(tiny, trained / "new.npz")
    assert len(restored) == 1


def test_damaged_kept_samples_are_named_before_any_work(trained, tiny, cli):
    flip_a_bit(tiny / "kept/task-01.safetensors")
    before = contents(tiny)
    assert cli("learn", tiny, "--data", trained / "new.npz").refused("kept/task-01", "damaged")
    assert contents(tiny) == before


def test_train_learns_again_a_task_whose_checkpoint_is_gone(trained, tiny):
    delete(tiny / "checkpoints/task-03.safetensors")
    staer.train(trained / "old.npz", tiny, **SETTINGS)
    assert contents(tiny) == contents(trained / "run")


def test_going_back_mends_the_last_learn_with_its_own_settings(trained, tiny):
    staer.learn(tiny, trained / "new.npz")
    whole = contents(tiny / "checkpoints")
    zero_second_half(tiny / "checkpoints/task-04.safetensors")
    staer.learn(tiny, trained / "new.npz", from_task=3)
    assert contents(tiny / "checkpoints") == whole


@pytest.mark.parametrize(("key", "was", "now"), [("width", 2, 4), ("threshold", 1.0, 0.5)])
def test_an_edited_network_is_refused_by_every_command(trained, tiny, tmp_path, cli, key, was, now):
    recipe = tiny / "recipe.toml"
    recipe.write_text(recipe.read_text().replace(f"\n{key} = {was}\n", f"\n{key} = {now}\n"))
    for command in (
        ["export", tiny, "--out", tmp_path / "bundle"],
        ["learn", tiny, "--data", trained / "new.npz"],
        ["report", tiny],
    ):
        assert cli(*command).refused("doesn't fit the run's recipe.toml", f"`{key}` was {was}")


def test_dropped_checkpoints_leave_every_task_exportable(trained, tmp_path):
    run = tmp_path / "run"
    staer.train(trained / "old.npz", run, **SETTINGS, keep_checkpoints=1)
    assert list(contents(run / "checkpoints")) == ["task-03.safetensors"]
    staer.export(run, tmp_path / "first", task=1)
    assert contents(tmp_path / "first") == contents(trained / "run/bundles/task-01")
    staer.learn(run, trained / "new.npz")
    staer.learn(run, write_npz(tmp_path / "more.npz", [5, 6]))
    # The end of `train`, the start of the last `learn`, and the latest.
    assert sorted(contents(run / "checkpoints")) == [f"task-0{k}.safetensors" for k in (3, 4, 6)]


def test_a_long_run_keeps_ten_checkpoints(tmp_path):
    samples = np.random.default_rng(0).integers(0, 255, (24, 4, 4), np.uint8)
    np.savez(tmp_path / "data.npz", x_train=samples, y_train=np.arange(24) // 2)
    staer.train(tmp_path / "data.npz", tmp_path / "run", **SETTINGS | {"width": 1})
    kept = sorted(contents(tmp_path / "run/checkpoints"))
    assert kept == [f"task-{task:02}.safetensors" for task in range(3, 13)]
