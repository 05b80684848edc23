"""The manual's programs, which use nothing of ours, give what we give."""

import json

import numpy as np
import pytest

import staer_neuro as staer
from manual import code_in
from samples import events_of, gesture, random_events
from staer_datasets.frames import to_steps
from staer_datasets.preprocessing import EventInput
from staer_datasets.samples import read_samples


def run_in(folder, code, monkeypatch):
    assert "staer" not in code
    monkeypatch.chdir(folder)
    exec(code, names := {})
    return names


def test_images_get_our_accuracy(bundle_copy, monkeypatch):
    test = staer.load_dataset("digits").test.of_classes("012345")
    np.save(bundle_copy / "images.npy", test.read()[:, 0])
    labels = run_in(bundle_copy, *code_in("onnx.md", "## Images"), monkeypatch)["labels"]
    accuracy = 100 * (labels == test.labels).mean()
    assert accuracy == pytest.approx(staer.evaluate(bundle_copy, "digits").accuracy)


def test_events_get_the_label_and_confidence_of_predict(windowed_run, tmp_path, monkeypatch):
    bundle = windowed_run / "bundles/task-02"
    for name in ("manifest.json", "model.onnx"):
        (tmp_path / name).write_bytes((bundle / name).read_bytes())
    paused = gesture(1, 7)
    paused["t"][len(paused) // 2 :] += 500_000  # with empty windows in between
    gestures = (gesture(kind, 7) for kind in range(4))
    for events in (*gestures, random_events(duration=200_000), paused):
        np.save(tmp_path / "events.npy", events)
        found = run_in(tmp_path, *code_in("onnx.md", "## Events"), monkeypatch)
        (expected,) = staer.predict(bundle, tmp_path / "events.npy")
        assert found["label"] == expected.label
        assert found["confidence"] == pytest.approx(expected.confidence, abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"source_bins": 10},
        {"window": 10},
        {"window": 10, "stride": 3.5},
        {"window": 4, "stride": 9},
        {"crop": (2, 1, 6, 4), "downscale": 2, "hot_pixels": [(3, 2)], "width": 3, "height": 2},
    ],
)
def test_the_binning_is_ours_for_every_preprocessing(settings, tmp_path, monkeypatch):
    how = EventInput(**{"width": 8, "height": 6, "bins": 6, "sensor_size": (8, 6)} | settings)
    (tmp_path / "manifest.json").write_text(json.dumps({"steps": 3, "input": how.model_dump()}))
    (code,) = code_in("onnx.md", "## Events")
    for duration in (1, 7, 9_000, 9_001, 10_000, 10_001, 14_999, 15_000, 31_234):
        burst = events_of(np.full(300, duration // 2), 4, 3)  # more than a count can hold
        events = np.concatenate([random_events(duration, duration=duration), burst])
        events["t"] += 5_000_123
        np.save(tmp_path / "events.npy", events)
        samples = run_in(tmp_path, code.partition("(logits,)")[0], monkeypatch)["samples"]
        expected = to_steps(read_samples(tmp_path / "events.npy", how).frames, 3)
        np.testing.assert_array_equal(samples, expected)
