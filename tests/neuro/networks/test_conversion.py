from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import anns
from anns import SHAPE, as_if_trained
from staer_export.backends.onnx import sequence_model
from staer_export.graph import Lif
from staer_export.passes.adapters import with_preprocessing
from staer_export.passes.ann import multiply_adds, simplified, split_classifier
from staer_export.quantize import QuantizationOptions
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.backends.onnx.runtime import OnnxRuntime
from staer_hardware.calibration import quantize_on_samples
from staer_neuro import RecipeError
from staer_neuro.networks.conversion import convert
from staer_neuro.networks.runtime import trained_runtime
from staer_neuro.networks.tracing import trace

MEAN, STD = 120.0, 60.0
_RNG = np.random.default_rng(0)
# Each image has a colour of its own, so that means over positions differ too.
_PIXELS = _RNG.integers(0, 128, (192, 1, *SHAPE)) + _RNG.integers(0, 128, (192, 1, 3, 1, 1))
CALIBRATION, UNSEEN = np.split(_PIXELS.astype(np.uint8), [128])


def scaled(samples):
    return (torch.tensor(samples[:, 0]) - MEAN) / STD


def prepared(model, mean=MEAN):
    graph = with_preprocessing(trace(model, SHAPE, 1), SHAPE, [mean], [STD])
    return split_classifier(simplified(replace(graph, input_rms=130.0)))


def converted(model, steps=1, most=63, reset="subtract", mean=MEAN):
    neuron = Lif(1.0, 1.0, reset, max_spikes=most)
    graph, layers = convert(*prepared(model, mean), CALIBRATION, neuron, steps)
    return trained_runtime(graph, {}), layers


@torch.no_grad()
def error_of(runtime, model):
    """The logits' error on unseen samples, relative to how much they differ between samples."""
    found, wanted = runtime.run(UNSEEN).logits.mean(axis=1), model(scaled(UNSEEN)).numpy()
    found, wanted = (each - each.mean(axis=1, keepdims=True) for each in (found, wanted))
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted - wanted.mean(axis=0))


@pytest.mark.parametrize("kind", anns.KINDS)
def test_the_integer_network_gives_the_logits_of_the_ann(kind):
    model = as_if_trained(kind, scaled(CALIBRATION))
    runtime, layers = converted(model)
    integer = quantize_on_samples(runtime.graph, QuantizationOptions(), CALIBRATION, runtime).graph
    assert error_of(IntegerRuntime(integer), model) < 0.2
    assert [row.layer for row in layers] == integer.firing
    assert max(row.error for row in layers) < 0.12


def test_more_spikes_cost_less_accuracy_and_the_table_says_so():
    model = as_if_trained(anns.tutorial, scaled(CALIBRATION))
    trades = [(2, 1), (8, 1), (2, 15), (1, 255)]
    runtimes, tables = zip(*(converted(model, *trade) for trade in trades), strict=True)
    for falling in [error_of(each, model) for each in runtimes], [t[-1].error for t in tables]:
        assert falling == sorted(falling, reverse=True) and falling[0] > 4 * falling[-1]
    for runtime, table, (steps, most) in zip(runtimes, tables, trades, strict=True):
        spikes = runtime.run(CALIBRATION, spikes=True).spikes[table[0].layer]
        assert spikes.shape[1] == steps and most / 2 < spikes.max() <= most
        assert spikes.sum(axis=1).mean() == pytest.approx(table[0].spikes, rel=0.02)


def test_the_head_takes_up_the_bias_of_the_classifier():
    model = as_if_trained(anns.residual, scaled(CALIBRATION))
    model.end[-1].bias.data = torch.tensor([-0.5, 0.5, 0, 0, 0])  # twice the logits' spread
    assert error_of(converted(model)[0], model) < 0.3


def test_onnx_runtime_adds_the_counts_exactly_as_torch_does():
    runtime, _ = converted(as_if_trained(anns.residual, scaled(CALIBRATION)), most=255)
    model = sequence_model(runtime.graph).SerializeToString()
    samples = np.random.default_rng(0).integers(0, 256, (2000, 1, *SHAPE), np.uint8)
    found = OnnxRuntime(model, b"", runtime.graph, 1).run(samples).logits
    np.testing.assert_allclose(found, runtime.run(samples).logits, atol=2e-6)


@pytest.mark.parametrize("most", [1, 63])
def test_an_ann_without_biases_gets_none(most):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.ReLU(), nn.Flatten(), nn.Linear(400, 9, False)
    runtime, _ = converted(nn.Sequential(*layers, nn.ReLU()), 4, most, mean=0)
    assert [layer.bias.any() for layer in runtime.graph.layers] == [False, False]
    assert runtime.run(UNSEEN).logits.any()


def test_dead_neurons_do_not_raise_the_thresholds_of_the_others():
    model = as_if_trained(anns.tutorial, scaled(CALIBRATION))
    model.hidden.weight.data *= 3
    model.hidden.bias.data += torch.tensor([-100] * 13 + [0.5] * 11)
    assert converted(model, 1, 1, "hard")[1][-1].error < 0.48


def test_a_silent_layer_converts_to_finite_weights():
    model = as_if_trained(anns.tutorial, scaled(CALIBRATION))
    model.first.bias.data -= 100
    assert np.isfinite(converted(model)[0].run(UNSEEN).logits).all()


def test_multiply_adds_are_counted_as_torch_counts_them():
    from torch.utils.flop_counter import FlopCounterMode

    model = as_if_trained(anns.bottleneck, scaled(CALIBRATION))
    with FlopCounterMode(display=False) as counter:
        model(scaled(UNSEEN[:1]))
    graph, _ = prepared(model)
    assert multiply_adds(graph) + graph.head.weight.size == counter.get_total_flops() // 2


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (nn.GELU(), "gelu"),
        (nn.SiLU(), "silu"),
        (nn.Hardtanh(), "hardtanh"),
        (nn.Softmax(1), "soft"),
    ],
)
def test_another_activation_is_refused_by_its_name_in_the_module(layer, words):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), layer, anns.ending(4))
    with pytest.raises(RecipeError, match=rf"Layer `3` \({type(layer).__name__}\) calls `{words}"):
        trace(model, SHAPE, 1)
