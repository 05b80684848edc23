"""Adaptive neurons, from a float graph to ONNX, to integers and to the targets that refuse them."""

from dataclasses import replace

import numpy as np
import pytest

from graphs import assert_same
from runtimes import assert_kernels_agree, on_onnx
from staer_export import ExportError
from staer_export.backends.lava.support import LOIHI_FORMAT
from staer_export.graph import (
    INPUT,
    AdaptiveLif,
    Add,
    Conv,
    Dense,
    Graph,
    LinearHead,
    Neurons,
    Residual,
)
from staer_export.integer import MAX_BIAS, IntegerGraph
from staer_export.passes import lower, round_graph
from staer_export.quantize import QuantizationOptions, quantize
from staer_export.storage import load_graph, save_graph
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.backends.lava.fit import fit_on_loihi
from staer_hardware.backends.lava.runtime import LavaRuntime
from staer_hardware.calibration import quantize_on_samples, with_corrected_biases
from staer_hardware.calibration.statistics import input_statistics
from staer_hardware.exporting import lower_for_targets
from temporal import DEVIATION, MEAN, adaptive, current_based, signals, temporal


def by_hand(neuron, currents):
    """The spikes `[N, T, C, H, W]`, and how near each neuron has come to its threshold so far."""
    v = w = 0.0
    spikes, gaps = [], []
    for current in currents.swapaxes(0, 1):
        u = neuron.decay * v + (1 - neuron.decay) * (current - w)
        fired = u > neuron.threshold
        v = np.where(fired, 0, u)
        target = neuron.coupling * v + neuron.jump * fired
        w = neuron.adaptation_decay * w + (1 - neuron.adaptation_decay) * target
        spikes.append(fired), gaps.append(np.abs(u - neuron.threshold))
    return np.stack(spikes, 1), np.minimum.accumulate(np.stack(gaps, 1), axis=1)


def first_layer(graph, samples):
    dense, norm, neurons = graph.nodes[1:4]
    standardised = (samples[..., 0, 0].astype(float) - MEAN) / DEVIATION
    currents = standardised @ dense.weight.T * norm.weight / np.sqrt(1 + norm.eps) + norm.bias
    return by_hand(neurons.neuron, currents[..., None, None])


def one_layer(neuron, weight, steps, bias=None):
    nodes = Dense("dense", INPUT, weight, bias), Neurons("a", "dense", neuron)
    head = LinearHead(np.eye(len(weight), dtype="f4"))
    return lower(Graph((weight.shape[1], 1, 1), steps, nodes, head, 50.0))


def calibrated(graph, samples, **options):
    return quantize_on_samples(graph, QuantizationOptions(**options), samples, on_onnx(graph))


def test_one_neuron_follows_a_trace_worked_out_on_paper():
    """Step by step, u is 1.5, 1, 1.5, 0.25 and 1.6875, and w is 1, 1, 1.5 and 0.875."""
    graph = one_layer(AdaptiveLif(0.5, 0.5, 1.0, 2.0), np.ones((1, 1), "f4"), steps=5)
    sample = np.array([3, 3, 3, 2, 4], np.uint8).reshape(1, 5, 1, 1, 1)
    for runtime in on_onnx(graph), IntegerRuntime(round_graph(graph)):
        assert runtime.run(sample, spikes=True).spikes["a"].ravel().tolist() == [1, 0, 1, 0, 1]


@pytest.mark.parametrize("steps", [12, 50])  # unrolled, and as a loop
def test_onnx_follows_the_equations_whole_and_step_by_step(steps):
    graph, samples = temporal(24, steps=steps), signals(4, steps)
    expected, gaps = first_layer(graph, samples)
    runtime = on_onnx(lower(graph))
    output, is_clear = runtime.run(samples, spikes=True), gaps > 1e-4
    assert is_clear.mean() > 0.95 and 0.03 < expected.mean() < 0.5
    np.testing.assert_array_equal(output.spikes["a"][is_clear], expected[is_clear])

    state = runtime.initial_state(len(samples))
    assert list(state) == ["a", "a.adaptation", "b", "b.adaptation", "c", "c.adaptation"]
    for step in range(steps):
        logits, state = runtime.step(samples[:, step], state)
        np.testing.assert_allclose(logits, output.logits[:, step], atol=1e-5)


def test_integers_follow_the_equations_where_weights_need_no_rounding():
    """Only the neurons' own arithmetic differs, with decays up to 0.99 and couplings near 0."""
    rng = np.random.default_rng(0)
    weight, neuron = rng.integers(-127, 128, (64, 32)) / 2**10, adaptive(rng, 64)
    weight[:, 0] = 127 / 2**10
    bias, samples = 3 - 12 * weight.sum(axis=1), signals(4, 200) // 8
    graph = round_graph(one_layer(neuron, weight.astype("f4"), 200, bias.astype("f4")))
    expected, gaps = by_hand(neuron, (samples[..., 0, 0] @ weight.T + bias)[..., None, None])
    found = IntegerRuntime(graph).run(samples, spikes=True).spikes["a"]
    is_clear = gaps > 1e-3
    assert is_clear.mean() > 0.6 and expected[is_clear].mean() > 0.03
    np.testing.assert_array_equal(found[is_clear], expected[is_clear])


def test_a_bright_input_costs_the_first_layer_no_weight_bits(tmp_path):
    graph, samples = temporal(24), signals(8)
    quantized = calibrated(lower(graph), samples)
    first = quantized.graph.layers[0]
    assert np.abs(first.bias).max() > 10 * MAX_BIAS and quantized.graph.input_shift == 0
    assert quantized.costs[0]["weight_error"] < 0.01
    spikes = IntegerRuntime(quantized.graph).run(samples, spikes=True).spikes["a"]
    assert (spikes != first_layer(graph, samples)[0]).mean() < 0.015

    save_graph(quantized.graph, tmp_path / "integer")
    stored = load_graph(tmp_path / "integer", IntegerGraph)
    assert (IntegerRuntime(stored).run(samples, spikes=True).spikes["a"] == spikes).all()
    assert_kernels_agree(stored, samples[:2])


def test_correcting_a_bias_keeps_its_wide_range():
    graph, samples = round_graph(lower(temporal(8))), signals(64)
    wanted = {"a": np.zeros((64, 50, 8, 1, 1), bool)}
    before, after = graph.layers[0], with_corrected_biases(graph, samples, wanted).layers[0]
    moved = before.bias - after.bias
    assert np.abs(before.bias).max() > MAX_BIAS and moved.any()
    assert (np.abs(moved) < before.neuron.threshold.ravel() / 64).all()


@pytest.mark.parametrize("options", [{}, {"by": "layer"}, {"bits": 6}])
def test_maps_shortcuts_and_residual_potentials_feed_adaptive_neurons(options):
    rng, shape = np.random.default_rng(1), (3, 4, 4)
    weights = rng.normal(0.1, 0.4, (2, 3, 3, 3, 3)).astype("f4")
    by_neuron = AdaptiveLif(rng.uniform(0.4, 0.9, shape), 0.9, 1.0, rng.uniform(0, 2, shape), 0.8)
    nodes = (
        Conv("stem", INPUT, weights[0] / 4, None, 1, 1),
        Neurons("stream", "stem", Residual()),
        Neurons("a", "stream", by_neuron),
        Conv("conv", "a", weights[1], None, 1, 1),
        Add("sum", ("conv", "a")),
        Neurons("b", "sum", AdaptiveLif(0.6, 0.8, 2.0, 1.0)),
    )
    graph = lower(Graph(shape, 12, nodes, LinearHead(np.eye(3, dtype="f4")), 5.0))
    samples = rng.integers(0, 8, (8, 12, *shape), np.uint8)
    expected = on_onnx(graph).run(samples, spikes=True).spikes
    found = IntegerRuntime(calibrated(graph, samples, **options).graph).run(samples, spikes=True)
    for name, spikes in expected.items():
        assert (found.spikes[name] != spikes).mean() < 0.25 * spikes.mean()


def test_a_coupling_that_no_integer_holds_is_refused():
    graph = one_layer(AdaptiveLif(0.1, 0.1, 6.0, 0.0), np.ones((1, 1), "f4"), steps=5)
    with pytest.raises(ExportError, match=r"Layer a .* unstable\. Deploy it on onnx"):
        round_graph(graph)


@pytest.mark.parametrize(
    "change", [{"decay": 2**29 + 1}, {"coupling": 2**31}, {"jump": 2**28}, {"threshold": 2**18}]
)
def test_constants_that_would_overflow_a_kernel_are_refused(change):
    graph = round_graph(one_layer(AdaptiveLif(0.5, 0.5, 1.0, 2.0), np.ones((1, 1), "f4"), 5))
    (layer,) = graph.nodes
    with pytest.raises(ValueError, match=f"integer range for {next(iter(change))}"):
        replace(graph, nodes=(replace(layer, neuron=replace(layer.neuron, **change)),))


@pytest.mark.parametrize("target", ["lava", "netx", "nir", "speck"])
def test_other_targets_refuse_adaptive_neurons_by_name(target):
    remedy = "Train with `--neuron lif`, or deploy on integer, c or onnx"
    with pytest.raises(ExportError, match=rf"(?s)\ba\b.* adaptive neurons.*{remedy}"):
        lower_for_targets(lower(temporal(4)), [target])


def test_no_loihi_fits_adaptive_neurons():
    fit = fit_on_loihi(round_graph(lower(temporal(4))), "loihi2")
    assert not fit.fits and "a, b, c: has adaptive neurons" in fit.problems[0]


def test_shifting_a_signal_leaves_the_first_layers_mean_input_as_it_was():
    """Each median lies midway between two shifted values, but the other values round both ways."""
    graph, samples = lower(temporal(24, current_based)), signals(64)
    stats = input_statistics(samples, graph.steps)
    quantization = quantize(graph, [LOIHI_FORMAT], QuantizationOptions(input=(255, 3)), stats)
    floats, integers = graph.layers[0], quantization.layers["a"]

    def mean_input(layer, values):
        return layer.conv.weight[..., 0, 0] @ values.mean(axis=(0, 1)).ravel() + layer.bias

    found = mean_input(integers.layer, quantization.graph.quantize_input(samples)) / integers.scale
    np.testing.assert_allclose(found, mean_input(floats, samples), atol=0.05)


def test_the_same_network_with_current_based_neurons_goes_to_nir_and_runs_on_lava():
    graph, samples = lower(temporal(24, current_based)), signals(8)
    quantized = calibrated(graph, samples)
    assert {"nir", "lava"} <= set(lower_for_targets(graph, ["nir", "lava"], quantized).by_target)
    expected = IntegerRuntime(quantized.graph).run(samples[:2], spikes=True)
    assert all(0.03 < spikes.mean() < 0.7 for spikes in expected.spikes.values())
    assert_same(LavaRuntime(quantized.graph).run(samples[:2], spikes=True), expected)
