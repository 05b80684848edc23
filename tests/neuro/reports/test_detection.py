"""A detector's scores on a stream, in a run's metrics, its summary and its report."""

import json
import re
import shutil
from dataclasses import asdict

import numpy as np
import pytest

import staer_neuro as staer
from samples import TINY
from staer_neuro.cli import show
from staer_neuro.reports.charts import BOTTOM, TOP
from staer_neuro.reports.detection import detector_view
from staer_neuro.runs.checkpoints import forget_scores
from staer_neuro.runs.store import Run

LABEL = "<b>&"


def write_swings(root, axes):
    """Clips without a rate. A class swings on its own axis."""
    rng = np.random.default_rng(0)
    for label, axis in axes.items():
        for take, split in enumerate(["train"] * 8 + ["test"] * 2):
            (folder := root / split / label).mkdir(parents=True, exist_ok=True)
            rows = rng.normal(0, 0.02, (12, 3))
            rows[2:10, axis] += np.hanning(8)
            np.savetxt(folder / f"{take}.csv", rows, "%.3f", ",", header="x,y,z", comments="")
    return root


@pytest.fixture(scope="module")
def rateless_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rateless")
    data = write_swings(folder / "data", {"x": 0, LABEL: 1})
    staer.train(data, folder / "run", **TINY, deploy="none")
    return folder / "run"


def section_of(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    return re.search("<h3>The detector.*?</section>", page, re.S)[0]


def test_a_run_stores_what_eval_gives_for_its_test_clips(windowed_run, recordings):
    stream = Run(windowed_run).metrics["stream"]
    expected = asdict(staer.evaluate(windowed_run, recordings, stream=True))
    assert stream["recall"] > 75 and stream["classes"] == ["down", "left", "right", "up"]
    assert all(stream[key] == value for key, value in expected.items() if key != "curve")
    # One window of 30 ms is played from each recording.
    played = sum(path.is_file() for path in (recordings / "test").rglob("*"))
    assert stream["events"] == played
    assert stream["hours"] - stream["pause_hours"] == pytest.approx(played * 0.03 / 3600)


def test_a_run_without_a_detector_has_no_stream(run, cli):
    assert "stream" not in Run(run).metrics
    assert "detector" not in (run / "report.html").read_text(encoding="utf-8")
    assert "detector" not in cli("inspect", run / "bundles/task-01").out


def test_the_summary_the_report_and_inspect_show_the_detector(windowed_run, cli):
    stream, section = Run(windowed_run).metrics["stream"], section_of(windowed_run)
    assert f"recall, %</th><td>{stream['recall']:.2f}<" in section and "✓" in section
    assert "hours of pauses" in section and "No threshold gives a false alarm" in section
    assert "hours of pauses" in cli("inspect", windowed_run).out
    bundle = Run(windowed_run).bundle(Run(windowed_run).tasks_scored)
    assert "set for 1 false alarm an hour" in cli("inspect", bundle).out


def test_rows_are_not_shown_as_times_and_labels_stay_text(rateless_run, capsys):
    metrics, section = Run(rateless_run).metrics, section_of(rateless_run)
    stream = metrics["stream"]
    assert stream["hours"] is stream["false_alarms_per_hour"] is stream["latency_ms"] is None
    assert 5 * 12 <= stream["pause_rows"] <= 5 * 36 and "start_s" not in json.dumps(stream)
    show.metrics(metrics)
    for text in (capsys.readouterr().out, section):
        assert "rows of pauses" in text and not re.search(r"\bhours?\b|\bms\b|\d s<", text)
    assert "<span>&lt;b&gt;&amp;</span>" in section and LABEL not in section


def test_a_learn_plays_its_own_classes_and_going_back_drops_the_scores(rateless_run, tmp_path):
    run = shutil.copytree(rateless_run, tmp_path / "run")
    metrics = staer.learn(run, write_swings(tmp_path / "more", {"z": 2}))
    assert metrics["stream"]["classes"] == ["z"] and "only of z," in section_of(run)
    forget_scores(Run(run), 1)
    assert "stream" not in Run(run).metrics


def test_a_stream_that_fails_leaves_the_other_scores(rateless_run, tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("staer_neuro.runs.stream_scoring.score_detector", fail)
    run = shutil.copytree(rateless_run, tmp_path / "run")
    metrics = staer.learn(run, write_swings(tmp_path / "more", {"z": 2}))
    assert "stream" not in metrics and len(metrics["tasks"]) == 2
    assert "detector was not scored: MemoryError" in caplog.text


def test_the_timeline_calls_right_only_an_events_single_right_answer(windowed_run):
    def spans(*events):
        return [{"start_s": at, "end_s": at + 4, "label": label} for at, label in events]

    truth = spans((0, "a"), (20, "a"), (40, "a"), (60, "a"))
    answers = spans((1, "a"), (10, "a"), (20, "b"), (38, "a"), (42, "a"), (60, "unknown"))
    timeline = {"start_s": 0, "end_s": 80, "truth": truth, "answers": answers}
    bars = detector_view(Run(windowed_run).metrics["stream"] | {"timeline": timeline}).answers
    assert [bar.kind for bar in bars] == ["right", *["wrong"] * 4, "unknown"]
    assert [bar.lane for bar in bars] == [0, 0, 0, 0, 1, 0]
    assert (bars[2].left, bars[2].width) == (25, 5)


def test_the_curve_marks_the_threshold_at_its_measured_and_its_expected_rate(windowed_run):
    keys = "threshold", "misses", "false_alarms_per_hour", "false_alarms", "others_accepted"
    points = (1, 0, 100, 10, 100), (2, 50, 10, 1, 25), (3, 100, 0, 0, 0)
    changes = {"threshold": 2, "other_events": 4, "set_for_per_hour": 1}
    changes["curve"] = [dict(zip(keys, point, strict=True)) for point in points]
    changes["calibration"] = [{"false_alarms_per_hour": 0.1, "threshold": 9}]
    view = detector_view(Run(windowed_run).metrics["stream"] | changes)
    x, half = {text: at for at, text in view.curve.x_ticks}, (TOP + BOTTOM) / 2
    measured, expected, others = (line.points for line in view.curve.lines)
    assert measured == [(x["0"], TOP), (x["10"], half), (x["100"], BOTTOM)]
    assert expected == [(x["0.1"], TOP), (x["1"], half)] and others[0] == (x["0.1"], BOTTOM)
    assert view.curve.rings == (measured[1], expected[1]) and not view.is_always_quiet
