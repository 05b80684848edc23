"""NaN loses every comparison and wins every argmax, so each check must look for it."""

import json
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

import staer_neuro as staer
from runtimes import Altered
from staer_export.bundle.manifest import write_manifest
from staer_hardware.self_check import passes_self_check
from staer_hardware.verify import compare


def with_nan_head(source, target):
    """A bundle whose hashes hold, and whose ONNX models give NaN for the first class."""
    manifest = json.loads((shutil.copytree(source, target) / "manifest.json").read_text())
    for name in ("model.onnx", "step.onnx"):
        model = onnx.load(target / name)
        (head,) = (tensor for tensor in model.graph.initializer if tensor.name.startswith("head"))
        weight = onnx.numpy_helper.to_array(head).copy()
        weight[0, 0] = np.nan
        head.CopyFrom(onnx.numpy_helper.from_array(weight, head.name))
        onnx.save(model, target / name)
    write_manifest(target, manifest)
    return target


def spoilt(runtime, value, name):
    """It gives `value` for the last sample's own class, so that no prediction changes."""

    def alter(output):
        output.logits[-1, 0, output.logits[-1].mean(axis=0).argmax()] = value

    return Altered(runtime, name, alter)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("pair", [("onnx", "torch"), ("integer", "torch"), ("lava", "integer")])
def test_one_logit_that_is_not_finite_fails_every_criterion(bundle, pair, value):
    runtime, opened = staer.load_runtime(bundle, "integer"), staer.open_bundle(bundle)
    split = staer.load_dataset("digits").test.of_classes("012345").spread(6)

    def verdict(*values):
        both = (spoilt(runtime, *given) for given in zip(values, pair, strict=True))
        return compare(*both, split, opened.manifest.classes)[0]

    assert verdict(1e3, 1e3).passed
    for found in (verdict(value, 1e3), verdict(1e3, value), verdict(value, value)):
        assert found.agreement == 100 and not found.spike_mismatches
        assert not found.passed and found.max_logit_difference == np.inf


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["onnx", "integer"])
def test_one_logit_that_is_not_finite_fails_the_self_check(bundle, name, value):
    runtime, opened = staer.load_runtime(bundle, name), staer.open_bundle(bundle)
    assert passes_self_check(runtime, opened)
    assert not passes_self_check(spoilt(runtime, value, name), opened)


def test_no_command_takes_nan_for_a_prediction(bundle, tmp_path, cli):
    broken = with_nan_head(bundle, tmp_path / "broken")
    result = cli("verify", broken, "--data=digits", "--samples=6", "--json")
    verdict = json.loads(result.out, parse_constant=pytest.fail)
    assert (result.status, verdict["passed"], verdict["max_logit_difference"]) == (1, False, None)
    assert cli("inspect", broken).status == 1
    assert cli("eval", broken, "--data=digits").refused("NaN", "onnx")
    Image.new("L", (8, 8)).save(tmp_path / "digit.png")
    assert cli("predict", broken, tmp_path / "digit.png").refused("NaN")


def test_a_stream_stops_at_nan(windowed_run, tmp_path):
    stream = staer.stream(with_nan_head(windowed_run / "bundles/task-02", tmp_path / "b"), "onnx")
    with pytest.raises(staer.RuntimeFailure, match="NaN"):
        stream.feed_frame(stream.start(), stream.start().pending)


@pytest.mark.parametrize("cause", ["self-check", "NaN"])
def test_the_watcher_rejects_nan_and_goes_on(run, tmp_path, monkeypatch, cause):
    if cause == "NaN":  # as if the probes had not shown it
        monkeypatch.setattr("staer_hardware.watch.watcher.passes_self_check", lambda *_: True)
    with_nan_head(run / "bundles/task-01", tmp_path / "task-01")
    shutil.copytree(run / "bundles/task-02", tmp_path / "task-02")
    first, second = staer.watch(tmp_path, "digits", "onnx").look()
    assert (first["status"], second["status"]) == ("rejected", "accepted")
    assert cause in first["reason"]
