"""`verify` and `eval` run a bundle's front end, from raw clips where there are any."""

from dataclasses import replace

import numpy as np
import pytest

from front_ends import MOTION, SPEECH, input_for
from manual import code_in
from runtimes import on_onnx
from staer_datasets import Split
from staer_export.backends.c import front_end as c_front_end
from staer_export.backends.onnx import front_end as onnx_front_end
from staer_export.bundle.manifest import Description
from staer_export.bundle.writing import BundleExtras
from staer_export.graph import INPUT, Dense, Graph, Lif, LinearHead, Neurons
from staer_export.passes import lower
from staer_hardware import RuntimeFailure, open_runtime
from staer_hardware.evaluate import mean_logits
from staer_hardware.exporting import lower_for_targets, write_bundle
from staer_hardware.self_check import passes_self_check, probes_for
from staer_hardware.signals import expected_frames, synthetic_clips
from staer_hardware.target import Mismatch
from staer_hardware.verify import compare

CLASSES = ["a", "b", "c"]
SOUND = input_for(SPEECH)


def bundle_for(how, path):
    rng = np.random.default_rng(0)
    weight = rng.normal(0, 0.005, (20, how.channels)).astype(np.float32)
    nodes = Dense("dense", INPUT, weight), Neurons("a", "dense", Lif(0.5, 1.0, "hard"))
    head = LinearHead(rng.normal(size=(3, 20)).astype(np.float32))
    graph = lower(Graph((how.channels, 1, 1), how.steps, nodes, head, 100.0))
    facts = {"classes": CLASSES, "tasks": [CLASSES], "domains": [""], "steps": how.steps}
    description = Description(
        **facts, input=how.model_dump(), split={}, network={}, method="er", previous=None
    )
    probes = probes_for(on_onnx(graph), how.sample_shape, 60, True)
    graphs = lower_for_targets(graph, ["c"])
    return write_bundle(path, graphs, description, probes=probes, kept=BundleExtras({}), dt=0.02)


def split_for(how):
    loud = synthetic_clips(how)[0][: how.length][::-1]
    clips = [loud[start:] // 64 for start in np.linspace(0, how.length - 1, 9, dtype=int)]
    split = Split.of(expected_frames(how, clips), CLASSES * 3)
    return replace(split, signals=lambda rows: (clips[row] for row in rows))


def verdict(bundle, name, split):
    reference = open_runtime("integer", bundle) if name == "c" else on_onnx(bundle.graph)
    runtime = open_runtime(name, bundle)
    runtime.batch_size = 4
    return compare(runtime, reference, split, CLASSES)[0]


@pytest.mark.parametrize("name", ["c", "onnx"])
@pytest.mark.parametrize("how", [SOUND, input_for(MOTION)], ids=["sound", "motion"])
def test_every_feature_is_compared_with_the_splits(how, name, tmp_path):
    bundle, split = bundle_for(how, tmp_path / "bundle"), split_for(how).select(slice(1, None))
    found = verdict(bundle, name, split)
    assert found.passed and found.feature_mismatches == found.spike_mismatches == 0
    runtime = open_runtime(name, bundle)
    assert passes_self_check(runtime, bundle)
    from_frames = runtime.run(split.read()).logits.mean(axis=1)
    np.testing.assert_array_equal(mean_logits(runtime, split), from_frames)

    split.frames[7, 5, 2] ^= 1
    found = verdict(bundle, name, split)
    assert not found.passed and "feature" in found.criterion
    assert (found.feature_mismatches, found.first_mismatch) == (1, Mismatch("front end", 5))
    with pytest.raises(RuntimeFailure, match="other features"):
        mean_logits(runtime, split)


@pytest.mark.parametrize("table", ["HANN", "SINES", "LEVELS"])
def test_a_wrong_table_in_c_fails_even_without_raw_clips(table, tmp_path, monkeypatch):
    def tampered(signal, arrays=c_front_end.arrays):
        found = {name: array.copy() for name, array in arrays(signal).items()}
        found[table][200] -= found[table][200] // 12
        return found

    monkeypatch.setattr(c_front_end, "arrays", tampered)
    bundle = bundle_for(SOUND, tmp_path / "bundle")
    found = verdict(bundle, "c", replace(split_for(SOUND), signals=None))
    assert not found.passed and found.feature_mismatches and "feature" in found.criterion


def test_a_wrong_front_end_in_onnx_fails_verify_and_the_self_check(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(onnx_front_end.mel, "POWER_SHIFT", 11)
        bundle = bundle_for(SOUND, tmp_path / "bundle")
    assert not verdict(bundle, "onnx", replace(split_for(SOUND), signals=None)).passed
    assert not passes_self_check(open_runtime("onnx", bundle), bundle)


def test_the_manuals_program_gives_our_logits(tmp_path, monkeypatch):
    bundle, split = bundle_for(SOUND, tmp_path / "bundle"), split_for(SOUND).select(slice(2, 3))
    np.save(bundle.path / "clip.npy", next(split.raw_signals()))
    monkeypatch.chdir(bundle.path)
    (code,) = code_in("onnx.md", "## Sound and motion")
    exec(code, found := {})
    np.testing.assert_array_equal(found["logits"], on_onnx(bundle.graph).run(split.read()).logits)
