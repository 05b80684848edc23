"""Methods of another package, found as pip would have installed them."""

import sys
from functools import partial
from pathlib import Path

import pytest

import staer_neuro as staer
from manual import code_in
from processes import contents
from samples import write_npz
from staer_export.formats import read_tensors
from staer_neuro.learning.learner import Learner
from staer_neuro.runs.store import CHECKPOINT_FORMAT

SMALL = ["--width=2", "--epochs=1", "--deploy=none", "--buffer=12", "--method=projected"]


@pytest.fixture
def install(install_package):
    return partial(install_package, "staer_neuro.methods")


@pytest.fixture
def projected(install):
    (code,) = code_in("adding-a-method.md", "## Settings, state and the update")
    return install("projected", code, "projected = projected:Projected")


@pytest.fixture
def train(tmp_path, cli):
    data = write_npz(tmp_path / "data.npz")
    return lambda name, *flags: cli("train", "--data", data, "--out", tmp_path / name, *flags)


def state_of(run, task):
    return read_tensors(run / f"checkpoints/task-0{task}.safetensors", CHECKPOINT_FORMAT)[0]


def test_an_outside_method_trains_resumes_and_learns_on_with_its_settings(
    projected, train, tmp_path, cli, monkeypatch
):
    run, flags = tmp_path / "run", [*SMALL, "--set", "projected.reference_size=3"]
    assert "projected" in cli("train", "--help").out
    assert train("unbroken", *flags).status == 0
    with monkeypatch.context() as patch:  # stopped within the second task
        saved, state = Learner.state, run / "checkpoints/partial.safetensors"
        patch.setattr(
            Learner, "state", lambda s: sys.exit(9) if s.step == s.task == 2 else saved(s)
        )
        assert train("run", *flags, "--set", "checkpoint_minutes=0").status == 9 and state.exists()
    assert train("run", *SMALL, "--set", "projected.reference_size=4").refused("was 3 and is now 4")
    assert train("run", *flags).status == 0
    assert contents(run / "checkpoints") == contents(tmp_path / "unbroken/checkpoints")
    before = state_of(run, 2)
    assert before["method/references"] == 3 * before["position/step"]

    new = write_npz(tmp_path / "new.npz", [7, 8])
    cli("learn", run, "--data", new, "--epochs=1", "--set", "projected.reference_size=5")
    after = state_of(run, 3)
    assert after["method/references"] - before["method/references"] == 5 * after["position/step"]


def test_a_run_outlives_its_methods_package(projected, train, tmp_path, cli):
    run = tmp_path / "run"
    assert train("run", *SMALL).status == 0
    assert train("other", *SMALL[:-1], "--set", "projected.reference_size=3").status == 0
    (projected / "entry_points.txt").unlink()
    for path, method in ((run, "projected"), (tmp_path / "other", "staer")):
        assert cli("inspect", path, "--json").json["method"] == method
    assert "reference_size = 32" in Path(cli("report", run, "--json").json["report"]).read_text()
    assert cli("export", run, "--out", tmp_path / "bundle").status == 0
    assert cli("learn", run, "--data", tmp_path / "data.npz").refused("'projected'", "install")


def test_a_sweep_varies_an_outside_setting(projected, tmp_path, monkeypatch):
    write_npz(tmp_path / "data.npz")
    (tmp_path / "grid.toml").write_text(
        'data = "data.npz"\ngrid = {"projected.reference_size" = [2]}\n'
        'settings = {method = "projected", width = 2, epochs = 1, deploy = "none"}'
    )
    summary = staer.sweep(tmp_path / "grid.toml", tmp_path / "out")
    assert [entry["variant"] for entry in summary["table"]] == ["projected.reference_size=2"]
    state = state_of(next(tmp_path.glob("out/runs/*")), 2)
    assert state["method/references"] == 2 * state["position/step"]
    assert '"projected.reference_size": 2' in (tmp_path / "out/rows.jsonl").read_text()


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        ("projected.reference_size=0", "`projected.reference_size` can't be 0"),
        ("projected.size=3", "has reference_size"),
        ("derpp.alpha=3", "Did you mean `der.alpha`"),
    ],
)
def test_a_mistake_in_a_methods_table_leaves_no_folder(projected, train, tmp_path, pair, words):
    assert train("run", *SMALL, "--set", pair).refused(words)
    assert not (tmp_path / "run").exists()


def test_a_broken_method_is_refused_by_name_and_breaks_no_other(projected, install, train, cli):
    install("broken", "import absent", "broken = broken:Broken", "er = broken:Broken")
    install(
        "odd", "value = 3", "odd = odd:value", "head = projected:Projected", "projected = odd:x"
    )
    assert train("a", "--method=broken").refused("`broken`", "absent", "uninstall")
    assert train("a", "--method=odd").refused("`odd`", "subclass")
    assert train("a", "--method=head").refused("`head`", "table")
    assert train("a", "--method=projected").refused("odd and projected")
    assert cli("train", "--help").status == train("a", *SMALL[:-1], "--method=er").status == 0
