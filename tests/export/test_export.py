import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import staer_neuro as staer
from processes import contents
from runtimes import on_onnx
from samples import TINY, write_npz
from staer_export.backends.lava.writer import write_netx
from staer_export.backends.nir import write_nir
from staer_export.graph import INPUT, Conv, Graph, Layer, Lif, LinearHead, Relu
from staer_export.passes import round_graph
from staer_export.quantize import QuantizationOptions
from staer_hardware.exporting import lower_for_targets
from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.build import training_network, weights_of
from staer_neuro.networks.runtime import trained_runtime


@pytest.fixture(scope="module")
def test():
    return staer.load_dataset("digits").test.of_classes("012345")


def test_onnx_is_valid_and_standard(bundle):
    for name in ("model.onnx", "step.onnx"):
        model = onnx.load(bundle / name)
        onnx.checker.check_model(model, full_check=True)
        assert {node.domain for node in model.graph.node} == {""}


def test_verify_holds_onnx_to_torch(bundle, cli):
    result = cli("verify", bundle, "--data", "digits", "--runtime", "onnx", "--json").json
    assert result["samples"] == 216 and result["agreement"] >= 99.5


@pytest.mark.parametrize("name", ["torch", "onnx", "integer"])
def test_a_sample_does_not_depend_on_its_company(bundle, test, name):
    runtime, samples = staer.load_runtime(bundle, name), test.spread(64).read()
    together = runtime.run(samples).logits
    alone = np.concatenate([runtime.run(samples[i : i + 1]).logits for i in range(64)])
    assert (alone.mean(1).argmax(1) == together.mean(1).argmax(1)).all()
    assert np.median(np.abs(alone - together)) < 1e-4


def test_single_steps_give_the_sequences_logits(bundle, test):
    frames = test.spread(8).read().astype(np.float32)
    whole = onnxruntime.InferenceSession(bundle / "model.onnx")
    expected = whole.run(None, {"frames": frames.repeat(2, axis=1)})[0]
    step = onnxruntime.InferenceSession(bundle / "step.onnx")
    state = {i.name: np.zeros((8, *i.shape[1:]), np.float32) for i in step.get_inputs()[1:]}
    for t in range(2):
        logits, *after = step.run(None, {"frame": frames[:, 0], **state})
        state = dict(zip(state, after, strict=True))
        np.testing.assert_allclose(logits, expected[:, t], atol=1e-4)


def test_a_whole_threshold_exports_as_a_decimal_one(tmp_path):
    data = write_npz(tmp_path / "data.npz", [0, 1])
    for text in ("1", "1.0"):
        (tmp_path / "recipe.toml").write_text(f"threshold = {text}")
        staer.train(data, tmp_path / text, tmp_path / "recipe.toml", **TINY)
    assert contents(tmp_path / "1/bundles") == contents(tmp_path / "1.0/bundles")


@pytest.mark.parametrize("reset", ["hard", "soft"])
def test_folding_is_exact_at_the_borders_too(reset):
    recipe = staer.Recipe.load(width=4, steps=3, mean=[127.5], std=[63.75], reset=reset)
    graph = graph_for(recipe, (1, 5, 7))
    network, rng = training_network(recipe, graph, "cpu"), np.random.default_rng(0)
    network.grow_head(2, rng)
    weights = weights_of(network)
    for name, value in weights.items():
        for ending, fill in {"mean": 3, "var": 4, "norm.weight": 5, "norm.bias": 8}.items():
            if name.endswith(ending):
                value[:] = fill
    reference = trained_runtime(graph, weights)
    samples = rng.integers(0, 256, (4, 1, 1, 5, 7))
    output = on_onnx(reference.graph).run(samples, spikes=True)
    for name, spikes in reference.run(samples, spikes=True).spikes.items():
        assert 0.05 < spikes.mean() < 0.95
        np.testing.assert_array_equal(output.spikes[name], spikes)


def test_a_damaged_bundle_is_refused_by_name(bundle_copy, cli):
    def refused(*words):
        return cli("eval", bundle_copy, "--data", "digits").refused(*words)

    model, manifest = bundle_copy / "model.onnx", bundle_copy / "manifest.json"
    content = bytearray(model.read_bytes())
    content[500] ^= 1
    model.write_bytes(content)
    assert refused("model.onnx", "hash")
    model.unlink()
    assert refused("model.onnx", "missing")
    stored = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(stored | {"classes": stored["classes"][::-1]}))
    assert refused("manifest.json", "hash")
    manifest.write_text(json.dumps(stored | {"format": 2}))
    assert refused("format 2", "Upgrade")


def test_a_soft_reset_is_refused_where_only_a_hard_one_exists(tmp_path, cli):
    staer.train(write_npz(tmp_path / "data.npz", [0, 1]), tmp_path / "run", **TINY, reset="soft")
    for target in ("nir", "netx"):
        result = cli("export", tmp_path / "run", "--to", target, "--out", tmp_path / "out")
        assert result.refused("soft reset", "--reset hard") and not (tmp_path / "out").exists()


def ending_in(neuron):
    ones = np.ones((1, 1, 1, 1), np.float32)
    stem = Layer("stem", (Conv("conv", INPUT, ones),), np.zeros(1), Lif(0.5, 1.0, "hard"))
    last = Layer("last", (Conv("conv", "stem", 3 * ones),), np.zeros(1), neuron)
    return Graph((1, 1, 1), 2, (stem, last), LinearHead(ones[0, 0]), 50.0)


@pytest.mark.parametrize(
    ("neuron", "target", "cause"),
    [
        (Lif(0.5, 1.0, "soft"), "nir", "soft reset"),
        (Lif(0.5, 1.0, "soft"), "netx", "soft reset"),
        (Lif(0.9, 1.0, "soft"), "lava", "decay of 0.9"),
        (Relu(), "integer", "no spikes"),
    ],
)
def test_a_later_layers_neuron_is_refused_by_name(neuron, target, cause):
    with pytest.raises(staer.ExportError, match=f"Layer last .*{cause}"):
        lower_for_targets(ending_in(neuron), [target])


def test_no_writer_turns_a_later_soft_reset_into_a_hard_one(tmp_path):
    graph = round_graph(ending_in(Lif(0.5, 1.0, "soft")))
    for write in (write_netx, lambda *given: write_nir(*given, dt=1e-3)):
        with pytest.raises(staer.ExportError, match="Layer last has a soft reset"):
            write(graph, tmp_path)
    assert not list(tmp_path.iterdir())


def test_onnx_takes_spiking_and_plain_layers_together():
    graph = ending_in(Relu())
    assert list(lower_for_targets(graph, ["onnx"]).by_target) == ["onnx"]
    output = on_onnx(graph).run(np.ones((1, 1, 1, 1, 1)), spikes=True)
    assert output.logits.ravel().tolist() == [0, 3] and list(output.spikes) == ["stem"]


def test_rounding_follows_the_float_network(bundle):
    graph, integer = staer.open_bundle(bundle).graph, staer.open_bundle(bundle).integer_graph
    # Weights are even. Calibration takes some past the nearest one, to compensate for the others.
    for rounding, summary in ((round_graph(graph), np.max), (integer, np.mean)):
        for layer, rounded in zip(graph.layers[1:], rounding.layers[1:], strict=True):
            scale = rounded.neuron.threshold
            errors = np.abs(rounded.conv.weight - layer.conv.weight * scale)
            assert scale > 100 and summary(errors) <= 1.001
    assert staer.verify(bundle, "digits", "integer").agreement > 90


def test_a_layer_that_cannot_fit_is_named():
    ones, neuron = np.ones((1, 1, 1, 1), np.float32), Lif(0.5, 1.0, "hard")
    stem = Layer("stem", (Conv("conv", INPUT, ones),), np.zeros(1), neuron)
    huge = replace(stem, name="huge", synapses=(Conv("conv", "stem", 1000 * ones),))
    with pytest.raises(staer.ExportError, match=r"Layer huge .* weights"):
        round_graph(
            Graph((1, 2, 2), 2, (stem, huge), LinearHead(ones[0, 0]), 50.0),
            QuantizationOptions(by="layer"),
        )


def test_a_manifest_has_the_key_loihi_without_an_integer_network_too(tmp_path):
    data = write_npz(tmp_path / "data.npz", labels=(0, 1))
    staer.train(data, tmp_path / "run", **TINY, ann=True, method="er")
    manifest = json.loads((tmp_path / "run/bundles/task-01/manifest.json").read_text())
    assert "integer" not in manifest["targets"] and manifest["loihi"] is None
