"""What a released version stored must open, whole, in every later one.

`stored/format-1.tar.xz` is an ELASTIC run on `write_npz`'s default samples, stopped within its
third task, with a bundle of its second in every format. It is never made again.
"""

import tarfile
from pathlib import Path

import pytest

import staer_neuro as staer
from samples import write_npz


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "stored/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    write_npz(tmp_path / "data.npz")
    return tmp_path


def test_a_format_1_bundle_runs(stored):
    assert staer.inspect(stored / "bundle")["self_check"] == {"onnx": True, "integer": True}
    assert staer.verify(stored / "bundle", stored / "data.npz").agreement >= 90


def test_a_format_1_run_resumes_and_learns(stored):
    run = stored / "run"
    before = staer.inspect(run)["metrics"]["runtimes"]["integer"]["class_il"]["matrix"]
    staer.train(stored / "data.npz", run, run / "recipe.toml")
    metrics = staer.learn(
        run, write_npz(stored / "new.npz", [4, 5], first=4), classes_per_task=2, epochs=1
    )
    after = metrics["runtimes"]["integer"]["class_il"]["matrix"]
    assert (len(before), len(after), after[:2]) == (2, 4, before) and None not in after[-1]


def test_a_format_1_run_with_an_edited_width_is_refused(stored, cli):
    recipe = stored / "run/recipe.toml"
    recipe.write_text(recipe.read_text().replace("\nwidth = ", "\nwidth = 1"))
    assert cli("export", stored / "run", "--out", stored / "out").refused("doesn't fit the run's")


def test_a_format_1_run_goes_back_in_a_copy(stored):
    new = write_npz(stored / "new.npz", [4], first=4)
    metrics = staer.learn(stored / "run", new, out=stored / "copy", from_task=1, epochs=1)
    first = staer.inspect(stored / "run")["metrics"]["runtimes"]["torch"]["class_il"]["matrix"][0]
    assert metrics["tasks"] == [["0", "1"], ["4"]]
    assert [sum(metrics["classes"][label]["before"] for label in "01") / 2] == first
