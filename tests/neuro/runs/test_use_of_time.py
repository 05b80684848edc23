"""Accuracy by step and by playback, in `eval`, a run's metrics, its report and a sweep."""

import json
import shutil

import numpy as np
import pytest

import staer_neuro as staer
from conftest import made_once
from samples import write_npz
from staer_hardware.evaluate import settled_step
from staer_neuro.reports.tables import readable
from staer_neuro.runs.checkpoints import forget_scores
from staer_neuro.runs.store import Run
from staer_neuro.sweeps.grid import read_grid
from staer_neuro.sweeps.rows import scores_of, summarise

SETTINGS = {"width": 16, "depth": 2, "epochs": 12, "max_quantization_loss": 100}


def write_swings(root):
    """At 50 Hz, 4 readings of rest, and then a swing on each axis. Only their order differs."""
    rng = np.random.default_rng(0)
    for split, count in {"train": 40, "test": 10}.items():
        for label, first in {"xy": 0, "yx": 1}.items():
            (root / split / label).mkdir(parents=True)
            for take in range(count):
                rows = rng.normal(0, 0.02, (20, 2))
                rows[4:10, first] += np.hanning(6)
                rows[10:16, 1 - first] += np.hanning(6)
                file = root / split / label / f"{take}.csv"
                np.savetxt(file, rows, "%.3f", ",", header="ax,ay", comments="")


@pytest.fixture(scope="module")
def swings(shared):
    return made_once(shared, "swings", write_swings)


@pytest.fixture(scope="module")
def trained(shared, swings):
    settings = {**SETTINGS, "rate": 50, "method": "er", "play": [0.8, "reversed"]}
    return made_once(shared, "swings-run", lambda out: staer.train(swings, out, **settings))


@pytest.mark.parametrize("runtime", ["torch", "onnx", "integer"])
def test_reversing_swaps_two_classes_that_differ_only_in_order(trained, swings, runtime):
    found = staer.evaluate(trained, swings, runtime, play=[1, "reversed"])
    assert found.accuracy == 100 and found.played == {"1": 100, "reversed": 0}


def test_accuracy_by_step_is_near_chance_until_the_first_swing(trained, swings):
    found = staer.evaluate(trained, swings, "integer")
    test = staer.load_dataset(swings).test
    logits = staer.load_runtime(trained, "integer").run(test.read()).logits
    answers = [logits[:, :step].sum(axis=1).argmax(axis=1) for step in range(1, 21)]
    assert found.by_step == [5 * (each == (test.labels == "yx")).sum() for each in answers]
    assert max(found.by_step[:4]) <= 75 and found.by_step[-1] == found.accuracy
    assert found.settled_step > 4 and found.step_ms == 20 and found.played == {}


@pytest.mark.parametrize(
    ("by_step", "step"), [([80], 1), ([10, 79, 80], 2), ([80, 50, 80], 3), ([10, 90, 80], 3)]
)
def test_accuracy_has_settled_once_it_stays_within_a_point(by_step, step):
    assert settled_step(by_step) == step


def test_eval_prints_a_few_steps_and_each_playback(trained, swings, cli):
    command = "eval", trained / "bundles/task-01", "--data", swings, "--play", "1,reversed"
    lines = [" ".join(line.split()) for line in cli(*command).out.splitlines()]
    assert {"played at 1× 100.00", "played reversed 0.00"} <= set(lines) and len(lines) == 9
    assert lines[-1].count(":") == 5 and lines[-2].endswith(" ms)")
    (listed,) = json.loads(cli("eval", trained, *command[2:], "--json").out)
    assert listed["played"] == {"1": 100, "reversed": 0} and len(listed["by_step"]) == 20
    assert cli(*command, "--watch").status == 2
    assert cli(*command[:-1], "0").refused("0.1 to 10")


def test_a_run_scores_its_playbacks_and_a_sweeps_row_has_them(trained):
    scores = scores_of(Run(trained).metrics)
    assert list(scores)[-2:] == ["integer at 0.8×", "integer reversed"]
    assert scores["integer reversed"] == {"faa": 0, "task_il_faa": 0, "samples": 20}


def test_the_report_draws_the_runs_playbacks_among_its_own(trained):
    page = (trained / "report.html").read_text(encoding="utf-8")
    places = [page.index(f"<th>{row}</th>") for row in ("at 0.7×", "at 0.8×", "as recorded")]
    assert places == sorted(places) and ">ms</text>" in page
    assert "<th>reversed</th><td>20</td><td>0.00</td><td>-100.00</td>" in page


def test_playback_scores_belong_only_to_the_last_task(trained, swings, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    for split in ("train", "test"):
        shutil.copytree(swings / split / "xy", tmp_path / "more" / split / "again")
    metrics = staer.learn(run, tmp_path / "more", epochs=1, min_steps=1, deploy="none")
    assert (metrics["played"]["runtime"], metrics["played"]["samples"]) == ("torch", 30)
    forget_scores(Run(run), 1)
    assert "played" not in Run(run).metrics


def test_images_are_refused_before_any_work(tmp_path, cli):
    write_npz(data := tmp_path / "data.npz", labels=(0, 1), count=4)
    command = "train", "--data", data, "--out", (run := tmp_path / "run")
    assert cli(*command, "--set", "play=0.7,1.4").refused("`play`", "no time")
    assert cli(*command, "--set", "play=fast").refused("`play`", "'fast'")
    assert not run.exists()
    staer.train(data, run, width=2, epochs=1, min_steps=1, deploy="none")
    assert "uses time" not in (run / "report.html").read_text(encoding="utf-8")
    assert cli("eval", run, "--data", "missing", "--play", "2").refused("no time")
    assert cli("learn", run, "--data", data, "--set", "play=2").refused("no time")


def test_a_grid_gives_the_gain_over_each_of_its_baselines(tmp_path):
    grid = tmp_path / "grid.toml"
    variants = "data = 'digits'\nvariants = { a = {}, b = {}, c = {} }\n"
    rows = [{"seconds": 1, "scores": {"integer at 2×": {"faa": faa}}} for faa in (50, 60, 75)]

    def table(baseline):
        grid.write_text(f"{variants}baseline = {baseline}")
        return readable(summarise(list(zip(read_grid(grid)[1], rows, strict=True))))

    gains = [(row["baseline"], row["gain ± 95% CI"]) for row in table(["a", "b"])[-2:]]
    assert gains == [("a", "+25.00"), ("b", "+15.00")]
    assert len(single := table("'b'")) == 3 and "baseline" not in single[0]
    with pytest.raises(staer.RecipeError, match="`baseline` must be one of"):
        table(["a", "d"])
