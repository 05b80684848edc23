"""The watcher's verdicts on bundles that have a detector."""

import json
import shutil

import numpy as np
import pytest

import staer_neuro as staer
from samples import gesture
from staer_datasets.settings import ReadingSettings
from staer_export.bundle.manifest import write_manifest
from staer_hardware.evaluate import load_test_split
from staer_hardware.watch import Watcher, load_streams
from staer_neuro.cli.show import log_line

DEAF = {"calibration": [[1, 2**50]]}


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "inbox"


@pytest.fixture
def deliver(windowed_run, inbox):
    def copy(name, detector=None, **changes):
        """Put the run's last bundle in the inbox, with changes to its detector and manifest."""
        target = shutil.copytree(max((windowed_run / "bundles").glob("task-*")), inbox / name)
        manifest = json.loads((target / "manifest.json").read_text())
        manifest["detector"] = (
            None if detector is False else manifest["detector"] | (detector or {})
        )
        write_manifest(target, manifest | changes)
        return target

    return copy


@pytest.fixture
def long_recording(tmp_path):
    """Four gestures, a second apart. The last has no label, so its answer is a false alarm."""
    parts = [gesture(kind, 200) for kind in range(4)]
    for second, part in enumerate(parts):
        part["t"] = part["t"] // 3 + second * 10**6
    (folder := tmp_path / "long/test").mkdir(parents=True)
    np.save(folder / "walk.npy", np.concatenate(parts))
    spans = "label,start_ms,end_ms\nleft,0,30\nright,1000,1030\nup,2000,2030\n"
    (folder / "walk_labels.csv").write_text(spans)
    shutil.copytree(folder, folder.with_name("train"))
    return folder.parent


def test_a_threshold_far_too_high_keeps_its_accuracy_and_loses_on_recall(
    deliver, inbox, recordings
):
    deliver("1"), deliver("2", DEAF)
    good, deaf = staer.watch(inbox, recordings, max_drop=5).look()
    assert (good["status"], good["stream"]["runtime"]) == ("accepted", "onnx")
    assert good["stream"]["recall"] > 75 and good["stream"]["latency_ms"] > 0
    assert (deaf["accuracy"], deaf["drop"], deaf["stream"]["recall"]) == (good["accuracy"], 0, 0)
    assert deaf["stream"]["drop"] == pytest.approx(good["stream"]["recall"])
    assert deaf["status"] == "rejected" and "points of recall" in deaf["reason"]
    assert "stream.recall 0.00; " in log_line(deaf)


@pytest.mark.parametrize("change", ["an old log", "a removed bundle"])
def test_recall_is_still_compared_after(change, deliver, inbox, recordings):
    first = deliver("1")
    (entry,) = staer.watch(inbox, recordings).look()
    if change == "an old log":
        del entry["stream"]
        (inbox / "watch.jsonl").write_text(f"{json.dumps(entry)}\n")
    else:
        shutil.rmtree(first)
    deliver("2", DEAF)
    (deaf,) = staer.watch(inbox, recordings, max_drop=5, noise=0).look()
    assert "points of recall" in deaf["reason"]


def test_both_bundles_are_compared_in_the_same_noise(deliver, inbox, recordings):
    deliver("1")
    (quiet,) = staer.watch(inbox, recordings, "integer", samples=8).look()
    deliver("2", method="the same again")
    (noisy,) = staer.watch(inbox, recordings, "integer", samples=8, max_drop=0, noise=2000).look()
    assert noisy["stream"]["recall"] < quiet["stream"]["recall"]
    assert (noisy["status"], noisy["stream"]["drop"]) == ("accepted", 0)


def test_the_drop_counts_only_the_events_of_classes_that_should_have_stayed(
    long_recording, deliver
):

    streams = load_streams(staer.open_bundle(deliver("1")), None, long_recording, ReadingSettings())
    before, after = {"left": 100, "right": 100}, {"left": 80, "up": 0}
    assert streams.drop(before, after, []) == 60 and streams.drop(before, after, ["right"]) == 20


def test_false_alarms_in_a_long_recording_reject_a_bundle(deliver, inbox, long_recording):
    deliver("1"), deliver("2", DEAF)
    loud, deaf = staer.watch(inbox, long_recording, max_false_alarms=10, samples=2).look()
    assert (loud["stream"]["events"], loud["stream"]["false_alarms"]) == (3, 1)
    assert loud["stream"]["false_alarms_per_hour"] == pytest.approx(3600 / 2.94, rel=0.01)
    assert "false alarms an hour, and the limit is 10." in loud["reason"]
    assert deaf["status"] == "accepted"


def test_without_a_detector_or_raw_recordings_only_accuracy_counts(
    deliver, inbox, recordings, tmp_path
):
    first, limits = deliver("1"), {"max_drop": 0, "max_false_alarms": 0}
    deliver("2", False)
    _, plain = staer.watch(inbox, recordings, **limits).look()
    assert plain["status"] == "accepted" and "stream" not in plain

    test = load_test_split(staer.open_bundle(first), recordings)
    frames = {"x": test.read(), "y": test.labels}
    arrays = {f"{key}_{split}": frames[key] for key in frames for split in ("train", "test")}
    np.savez(tmp_path / "frames.npz", **arrays)
    deliver("3", DEAF)
    found = list(staer.watch(inbox, tmp_path / "frames.npz", log=tmp_path / "log", **limits).look())
    assert [(entry["status"], "stream" in entry) for entry in found] == [("accepted", False)] * 3


def test_a_slow_runtime_leaves_the_stream_to_integer(deliver, inbox, recordings, monkeypatch):
    monkeypatch.setattr("staer_hardware.watch.streams.is_slow", lambda name: name == "onnx")
    deliver("1")
    (entry,) = staer.watch(inbox, recordings, samples=4).look()
    assert (entry["runtime"], entry["stream"]["runtime"]) == ("onnx", "integer")


def test_the_command_passes_its_flags_on_and_refuses_those_that_cant_apply(
    deliver, inbox, recordings, long_recording, cli, monkeypatch
):
    monkeypatch.setattr(Watcher, "follow", lambda self, interval: self.look())
    first, watch = deliver("1"), ("eval", inbox, "--watch", "--json", "--data")
    assert cli(*watch, recordings, "--noise=-1").refused("`noise`")
    assert cli(*watch, long_recording, "--noise=1").refused("long recordings")
    assert cli(*watch, recordings, "--stream", "--noise=1").json["stream"]["noise"] == 1
    limited = cli(*watch, long_recording, "--max-false-alarms=3", "--log", inbox / "other")
    assert "limit is 3." in limited.json["reason"]
    assert cli("eval", first, "--data", recordings, "--noise=1").refused("`stream`")
    assert cli("eval", first, "--data", recordings, "--max-false-alarms=1").status == 2
