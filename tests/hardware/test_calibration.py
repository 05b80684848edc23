"""Rounding with samples, judged on other samples, and its table."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from staer_datasets import Split
from staer_export import CheckFailed, ExportError
from staer_export.graph import INPUT, Conv, Dense, Graph, Layer, Lif, LinearHead, Neurons, Readout
from staer_export.passes import lower, round_graph
from staer_export.quantize import NumberFormat, QuantizationOptions, quantize
from staer_hardware import Output, Runtime
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.calibration import quantize_on_samples, with_corrected_biases
from staer_hardware.calibration.accuracy import AccuracyCheck, quantize_and_check
from staer_hardware.calibration.report import quantization_report
from staer_hardware.calibration.statistics import activation_statistics
from stepwise import simulate
from unrounded import quantization_of

IF = Lif(1.0, 1.0, "subtract")


class Floats(Runtime):
    batch_size = 256

    def __init__(self, graph):
        self.graph, self.steps, self.input_shape = graph, graph.steps, graph.input_shape

    def _run(self, samples, spikes):
        return Output(*simulate(self.graph, samples)[:2])


def chain(*layers, steps=16):
    """Of dense layers, each given as its count of inputs, its weights' spread and its neuron."""
    rng, nodes, source = np.random.default_rng(0), [], INPUT
    for name, (inputs, spread, neuron) in zip("ab", layers, strict=False):
        weight = rng.normal(spread / inputs**0.5, spread, (24, inputs))
        nodes += Dense(f"{name}_dense", source, weight), Neurons(name, f"{name}_dense", neuron)
        source = name
    return Graph((layers[0][0], 1, 1), steps, tuple(nodes), LinearHead(np.eye(24)), 1.0)


def samples_of(graph, seed, count=32):
    """Counts of 0 or 1. Inputs fire together, as three causes decide."""
    causes = np.random.default_rng(9).random((3, *graph.input_shape)) ** 3
    rng = np.random.default_rng(seed)
    rates = np.tensordot(rng.random((count, 1, 3)), causes, 1)
    return (rng.random((count, graph.steps, *graph.input_shape)) < rates).astype(np.uint8)


def rounded(graph, options, samples):
    return quantize_on_samples(lower(graph), options, samples, Floats(graph))


def blind_costs(graph, options, samples=None):
    """Of rounding that has seen no samples, measured on some."""
    rounding = quantization_of(lower(graph), options)
    measured = samples is not None and (rounding.graph, samples, simulate(graph, samples)[1])
    return quantization_report(rounding, lower(graph), measured)


def logit_error(graph, integer, samples):
    expected = simulate(graph, samples)[0].sum(axis=1)
    logits = IntegerRuntime(integer, compiled=False).run(samples).logits.sum(axis=1)
    return np.abs(logits - expected).sum() / np.abs(expected).sum()


def errors(graph, options):
    """Of the summed logits on new samples, without and with calibration."""
    both = round_graph(lower(graph), options), rounded(graph, options, samples_of(graph, 0)).graph
    return [logit_error(graph, integer, samples_of(graph, 1, 8)) for integer in both]


def grouped():
    weight = np.random.default_rng(0).normal(0.02, 0.1, (8, 3, 3, 3))
    nodes = Conv("conv", INPUT, weight, None, (2, 1), 1, 2), Neurons("a", "conv", IF)
    return Graph((6, 5, 4), 16, nodes, LinearHead(np.eye(8)), 1.0)


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        pytest.param(chain((64, 0.1, IF)), QuantizationOptions(3), id="few bits"),
        pytest.param(grouped(), QuantizationOptions(3, "layer"), id="groups"),
        pytest.param(chain((600, 0.03, IF)), QuantizationOptions(by="layer"), id="input limit"),
        pytest.param(
            chain((16, 0.3, replace(IF, max_spikes=255)), (24, 0.2, IF)),
            QuantizationOptions(by="layer"),
            id="bursts",
        ),
        pytest.param(chain((64, 1, Readout(1.0)), steps=100), QuantizationOptions(), id="readout"),
    ],
)
def test_calibration_at_least_halves_the_error(graph, options):
    plain, tuned = errors(graph, options)
    assert tuned < plain / 2 and tuned < 0.1


@pytest.mark.parametrize(("channels", "groups", "peak"), [(115, 1, 1), (6, 2, 255)])
def test_second_moments_are_exact_and_in_the_order_of_the_weights(channels, groups, peak):
    """1,035 inputs make three blocks that split channels, and 255 is too much for float32."""
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(2, channels // groups, 3, 3))
    synapses = Conv("conv", INPUT, weight, groups=groups)
    layer = Layer("a", (synapses,), np.zeros(2), Lif(0.0, 99.0, "hard"))
    graph = Graph((channels, 20, 20), 1, (layer,), LinearHead(np.eye(2)), 1.0)
    samples = rng.integers(0, peak + 1, (4, 1, *graph.input_shape), np.uint8)
    quantization = quantize(graph, [NumberFormat()], QuantizationOptions(input=(peak, 0)))
    moments, _ = activation_statistics(quantization, graph, samples, np.zeros(channels, int))

    windows = sliding_window_view(samples[:, 0].astype(np.float64), (3, 3), axis=(2, 3))
    patches = windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, groups, weight[0].size)
    blocks = np.array_split(patches.swapaxes(0, 1), len(moments["a"][0]), axis=2)
    for found, block in zip(moments["a"][0], blocks, strict=True):
        np.testing.assert_array_equal(found, block.swapaxes(1, 2) @ block / len(patches))


def test_calibration_is_repeatable():
    graph, options = chain((64, 0.1, IF)), QuantizationOptions(4)
    first, second = (rounded(graph, options, samples_of(graph, 0)).graph for _ in range(2))
    assert (first.layers[0].conv.weight == second.layers[0].conv.weight).all()


def test_samples_with_no_events_do_no_harm():
    graph = chain((16, 0.3, IF), (24, 0.2, Readout(0.5)))
    samples = samples_of(graph, 0, 8)
    integer = rounded(graph, QuantizationOptions(), 0 * samples).graph
    assert logit_error(graph, integer, samples) < 0.05


def test_the_table_gives_rates_errors_and_what_was_clipped():
    weight = np.array([[0.3, 0.7], [0.0, 0.04]])
    nodes = Dense("dense", INPUT, weight), Neurons("a", "dense", Lif(0.0, 1.0, "hard"))
    graph = Graph((2, 1, 1), 4, nodes, LinearHead(np.eye(2)), 1.0)
    # The second neuron fires for 40 only, and in integers it has lost its weight.
    samples = np.array([[0, 1], [1, 2], [0, 40], [0, 0]], np.uint8).reshape(1, 4, 2, 1, 1)
    options = QuantizationOptions(4, "layer")
    error = pytest.approx(0.04 / np.linalg.norm(weight), rel=1e-3)
    row = {"layer": "a", "weights_clipped": 0, "weight_error": error}
    measured = {"rate_float": 3 / 8, "rate_integer": 2 / 8, "values_clipped": 1 / 4}
    assert blind_costs(graph, options, samples) == [row | measured]
    assert blind_costs(graph, options) == [row | dict.fromkeys(measured)]


def test_saturated_potentials_are_counted():
    nodes = Dense("dense", INPUT, np.array([[-1.0]])), Neurons("a", "dense", IF)
    graph = Graph((1, 1, 1), 10, nodes, LinearHead(np.eye(1)), 50.0)
    samples = np.full((1, 1, 1, 1, 1), 100, np.uint8)
    (row,) = blind_costs(graph, QuantizationOptions(), samples)
    assert row["values_clipped"] == 0.5  # 100 × 254 a step passes 2¹⁷ in the sixth


@pytest.mark.parametrize("background", [(200, 200, 200), (240, 20, 120)])
def test_a_faint_picture_on_a_bright_background_keeps_its_spikes(background):
    rng, level = np.random.default_rng(0), np.reshape(background, (3, 1, 1))
    weight = rng.normal(0, 0.04, (8, 3, 3, 3))
    bias = 0.3 - (weight * level).sum(axis=(1, 2, 3))
    nodes = Conv("conv", INPUT, weight, bias), Neurons("a", "conv", Lif(0.5, 1.0, "hard"))
    graph = Graph((3, 8, 8), 2, nodes, LinearHead(np.eye(8)), 200.0)
    ink = rng.integers(0, 16, (64, 1, 3, 8, 8)) * (rng.random((64, 1, 3, 8, 8)) < 0.3)
    seen, others = np.split((level - ink).astype(np.uint8), 2)
    assert logit_error(graph, round_graph(lower(graph)), others) > 0.5
    assert logit_error(graph, rounded(graph, QuantizationOptions(), seen).graph, others) < 0.1


def test_a_later_layer_that_the_background_leaves_at_its_threshold_is_corrected():
    lif, bias = Lif(0.0, 1.0, "hard"), np.array([1.001, 0.5])  # the first fires, but only just
    nodes = (
        *(Conv("a_conv", INPUT, np.ones((1, 1, 1, 1))), Neurons("a", "a_conv", lif)),
        *(Conv("b_conv", "a", np.full((2, 1, 1, 1), 3.0), bias), Neurons("b", "b_conv", lif)),
    )
    graph = Graph((1, 8, 8), 2, nodes, LinearHead(np.eye(2)), 1.0)
    samples = 2 * (np.random.default_rng(0).random((4, 1, 1, 8, 8)) < 0.1).astype(np.uint8)
    plain = round_graph(lower(graph))
    corrected = with_corrected_biases(plain, samples, simulate(graph, samples)[1])
    assert logit_error(graph, plain, samples) > 0.3
    assert logit_error(graph, corrected, samples) < 1e-6


def test_without_samples_no_count_is_cut_off():
    graph = chain((64, 0.001, replace(IF, reset="hard")))
    samples = 200 * samples_of(graph, 1, 8)  # far above what its `input_rms` suggests
    assert logit_error(graph, round_graph(lower(graph)), samples) > 0.3
    assert logit_error(graph, rounded(graph, QuantizationOptions(), None).graph, samples) < 0.05


@pytest.mark.parametrize("options", [QuantizationOptions(by="layer"), QuantizationOptions(3)])
def test_without_samples_coarse_weights_are_refused(options):
    with pytest.raises(ExportError, match="Give --data"):
        rounded(chain((600, 0.03, IF)), options, None)


def lopsided():
    """One neuron with huge weights leaves no precision for the others at a shared scale."""
    graph = chain((64, 0.1, replace(IF, reset="hard")))
    dense, neurons = graph.nodes
    weight = dense.weight - dense.weight.mean()
    weight[0] = -8
    graph = replace(graph, nodes=(replace(dense, weight=weight), neurons))
    samples = samples_of(graph, 0, 64) * np.random.default_rng(0).integers(0, 2, (64, 1, 64, 1, 1))
    unlabelled = Split.of(samples.astype(np.uint8), [""] * 64)
    return graph, AccuracyCheck.on(unlabelled, [], Floats(graph), lower(graph), 3.0)


def test_a_network_that_one_scale_would_harm_gets_one_for_each_channel():
    graph, check = lopsided()
    by_layer = rounded(graph, QuantizationOptions(), check.samples).graph
    chosen = quantize_and_check(lower(graph), QuantizationOptions(), check, lambda _: True).graph
    assert (
        logit_error(graph, chosen, check.samples)
        < 0.03
        < logit_error(graph, by_layer, check.samples)
    )


def test_a_loss_on_only_the_very_samples_that_a_head_has_memorised_does_not_count():
    _, check = lopsided()
    memorised = {sample.tobytes() for sample in check.samples}

    def wrong_where(is_wrong):
        def logits_of(samples):
            signs = [-1 if is_wrong(sample.tobytes()) else 1 for sample in samples]
            return check.reference.run(samples).logits * np.reshape(signs, (-1, 1, 1))

        return check.loss(logits_of)

    seeming, real = wrong_where(memorised.__contains__), wrong_where(lambda _: True)
    assert seeming.points == real.points > 50 and real.exceeds(3) and not seeming.exceeds(3)


def test_stored_integers_that_lose_accuracy_give_way_only_to_some_that_lose_none():
    graph, check = lopsided()
    stored = rounded(graph, QuantizationOptions(), check.samples)
    arguments = lower(graph), QuantizationOptions(), replace(check, max_loss=100)
    better = quantize_and_check(*arguments, lambda _: True, stored)
    assert better is not stored and quantize_and_check(*arguments, lambda _: True, better) is better
    assert quantize_and_check(*arguments, lambda _: False, stored) is stored


@pytest.mark.parametrize(("by", "is_taken"), [("layer", True), (None, False)])
def test_where_the_user_or_a_target_forbids_that_the_export_fails_with_the_cause(
    by, is_taken, caplog
):
    graph, check = lopsided()
    arguments = lower(graph), QuantizationOptions(by=by)
    with pytest.raises(CheckFailed, match=r"weights of layer a .*round_by.*max_quantization_loss"):
        quantize_and_check(*arguments, check, lambda _: is_taken)
    quantize_and_check(*arguments, replace(check, max_loss=100), lambda _: is_taken)
    assert "points of accuracy" in caplog.text
