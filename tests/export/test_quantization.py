"""Rounding without data, against a float64 loop over the network as it was before lowering."""

from dataclasses import replace

import numpy as np
import pytest

from staer_export import ExportError
from staer_export.graph import (
    INPUT,
    Add,
    Conv,
    Delay,
    Dense,
    Graph,
    Lif,
    LinearHead,
    Neurons,
    Pool,
    Readout,
    Scale,
)
from staer_export.passes import lower, round_graph
from staer_export.quantize import QuantizationOptions
from staer_export.readers.nir import read_nir
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.exporting import lower_for_targets
from stepwise import simulate
from unrounded import quantization_of

LIF, IF = Lif(0.5, 1.0, "hard"), Lif(1.0, 1.0, "subtract")
BY_LAYER, BY_CHANNEL = QuantizationOptions(by="layer"), QuantizationOptions(by="channel")
EACH = np.linspace(0.6, 0.9, 12).reshape(12, 1, 1)


def dense(weight, neuron=LIF, bias=None, steps=20, rms=0.5):
    weight = np.array(weight, np.float32, ndmin=2)
    nodes = Dense("dense", INPUT, weight, bias), Neurons("a", "dense", neuron)
    return Graph((weight.shape[1], 1, 1), steps, nodes, LinearHead(np.eye(len(weight))), rms)


def events(graph, rate=0.3, count=16):
    shape = count, graph.steps, *graph.input_shape
    return (np.random.default_rng(1).random(shape) < rate).astype(np.uint8)


def both(graph, options=None, frames=None):
    """The last layer's spikes in floats and in integers."""
    frames = events(graph) if frames is None else frames
    runtime = IntegerRuntime(round_graph(lower(graph), options), compiled=False)
    name = graph.firing[-1]
    return simulate(graph, frames)[1][name], runtime.run(frames, spikes=True).spikes[name]


def recurrent(neuron, gain):
    """With a cycle, and a shortcut of that gain."""
    rng = np.random.default_rng(0)

    def weights(name, source, inputs, mean):
        return Dense(name, source, rng.normal(mean, 0.3, (12, inputs)), rng.normal(0, 0.05, 12))

    first = weights("first", INPUT, 8, 0.2)  # on a grid, so that no flipped spike comes from it
    nodes = (
        replace(first, weight=np.rint(32 * first.weight) / 32, bias=None),
        Neurons("a", "first", LIF),
        Delay("late", "b", (12, 1, 1), 2),
        weights("forth", "a", 12, 0.2),
        weights("back", "late", 12, -0.05),
        Scale("shortcut", "a", gain),
        Add("sum", ("forth", "back", "shortcut")),
        Neurons("b", "sum", neuron),
    )
    return Graph((8, 1, 1), 8, nodes, LinearHead(np.eye(12)), 0.5)


@pytest.mark.parametrize("options", [BY_LAYER, BY_CHANNEL])
@pytest.mark.parametrize(
    ("neuron", "gain"),
    [
        (Lif(0.0, 0.7, "hard"), 1.0),
        (Lif(0.9, 1.3, "soft"), -0.7),
        (Lif(1.0, 0.6, "subtract", max_spikes=3), 0.0),
        (Lif(0.9, 1.0, "hard", floor=-0.1, reset_to=-0.6), -2.0),
        (Lif(EACH, 2 * EACH, "soft", EACH / 2, 2, -EACH), 1e-5),
    ],
)
def test_every_kind_of_neuron_keeps_its_spikes(neuron, gain, options):
    floats, integers = both(recurrent(neuron, gain), options)
    # A weight's error of under 1% moves a few spikes by a step, and the count hardly at all.
    assert floats.mean() > 0.08 and np.mean(floats != integers) < 0.03
    assert integers.mean() == pytest.approx(floats.mean(), rel=0.02)


def test_a_readout_keeps_its_potentials():
    graph = dense(np.random.default_rng(0).normal(0, 1, (5, 20)), Readout(0.8, 0.5))
    logits = IntegerRuntime(round_graph(lower(graph)), compiled=False).run(events(graph)).logits
    expected = simulate(graph, events(graph))[0]
    assert np.abs(logits - expected).max() < 0.01 * np.abs(expected).max()


def test_left_open_it_is_by_layer_only_where_lava_takes_the_network():
    weight = np.random.default_rng(0).normal(0, 0.3, (4, 9))
    assert not round_graph(lower(dense(weight))).layers[0].neuron.varies
    assert round_graph(lower(dense(weight, IF))).layers[0].neuron.varies


@pytest.mark.parametrize("target", ["lava", "netx"])
def test_lava_refuses_a_scale_for_each_channel(target):
    graph = lower(dense(np.random.default_rng(0).normal(0, 0.3, (4, 9))))
    assert target in lower_for_targets(graph, [target]).by_target
    with pytest.raises(ExportError, match=r'Layer a .*round_by = "layer"'):
        lower_for_targets(graph, [target], BY_CHANNEL)


def test_a_dead_channel_and_an_outlier_cost_the_others_nothing():
    weight = np.random.default_rng(0).normal(0.1, 0.3, (6, 20))
    weight[0], weight[1, 3], weight[2] = 0, -5000, weight[2] * 1e-9
    graph = dense(weight, bias=np.array([0, 0, 0, -1e6, 0, 0]))
    with pytest.raises(ExportError, match=r"Layer a .* leave out `round_by"):
        round_graph(lower(graph), BY_LAYER)
    floats, integers = both(graph)
    wrong = np.mean(floats != integers, axis=(0, 1, 3, 4))
    assert floats[:, :, 1].mean() > 0.04 and wrong[1] < 0.06 and np.delete(wrong, 1).max() < 0.02


def test_weights_that_are_not_finite_are_refused():
    with pytest.raises(ExportError, match=r"Layer a .*NaN"):
        round_graph(lower(dense([[1, np.nan]])))


@pytest.mark.parametrize("bits", [2, 4, 6])
@pytest.mark.parametrize("by", ["layer", "channel"])
def test_weights_take_all_their_bits_and_no_more(bits, by):
    graph = lower(dense(np.random.default_rng(0).normal(0, 0.3, (4, 50))))
    rounding = quantization_of(graph, QuantizationOptions(bits, by))
    weight = rounding.graph.layers[0].conv.weight.reshape(4 if by == "channel" else 1, -1)
    levels = weight // np.gcd.reduce(weight, axis=1, keepdims=True)
    assert (np.abs(levels).max(axis=1) == 2 ** (bits - 1) - 1).all()
    assert 0.2 < rounding.layers["a"].weight_error * 2 ** (bits - 2) < 1


@pytest.mark.parametrize("options", [BY_LAYER, BY_CHANNEL])
@pytest.mark.parametrize("neuron", [replace(IF, reset="hard"), replace(IF, max_spikes=4)])
def test_weights_on_a_grid_keep_every_tie(neuron, options):
    weight = np.random.default_rng(0).integers(-4, 7, (6, 10)) / 8
    floats, integers = both(dense(weight, neuron, np.arange(-3, 3) / 8), options)
    assert floats.mean() > 0.1 and (floats == integers).all()


def test_a_bias_does_not_drift_over_many_steps():
    rng = np.random.default_rng(0)
    graph = dense(rng.normal(0, 1, (30, 4)), IF, rng.uniform(0.05, 0.2, 30), steps=1000)
    silence = events(graph, rate=0, count=1)
    drift = [
        np.abs(np.subtract(*(each.sum(axis=1) for each in both(graph, by, silence)))).mean()
        for by in (BY_LAYER, BY_CHANNEL)
    ]
    assert drift[0] > 1.5 and drift[1] < 0.4


@pytest.mark.parametrize("options", [BY_LAYER, BY_CHANNEL])
@pytest.mark.parametrize("reset", ["hard", "soft"])
def test_a_blank_input_at_the_threshold_fires_as_in_floats(reset, options):
    # At these biases the first spike moves between the first step, the second, and neither.
    bias = np.add.outer([1, 2 / 3], np.linspace(-2e-3, 2e-3, 20)).ravel()
    weight = np.random.default_rng(0).normal(0, 0.3, (len(bias), 5))
    graph = dense(weight, Lif(0.5, 1.0, reset), bias, steps=2)
    trains = both(graph, options, events(graph, rate=0, count=1))
    floats, integers = (each.cumsum(axis=1) > 0 for each in trains)
    np.testing.assert_array_equal(floats, integers)
    assert floats.sum(axis=(0, 2, 3, 4)).tolist() == [10, 30]


def test_rare_events_are_not_shifted_away_to_fit_a_pool():
    weight = np.random.default_rng(0).normal(0.2, 0.3, (4, 2, 1, 1))
    nodes = Pool("pool", INPUT, "sum", 4, 4), Conv("conv", "pool", weight), Neurons("a", "conv", IF)
    graph = Graph((2, 8, 8), 20, nodes, LinearHead(np.eye(4)), 0.2)
    floats, integers = both(graph, frames=events(graph, rate=0.04))
    assert integers.mean() == pytest.approx(floats.mean(), rel=0.02) and floats.any()


def test_the_braille_model_fires_nearly_as_in_floats(real_data):
    graph = read_nir(real_data / "nir/braille_noDelay_bias_zero.nir").graph
    graph = replace(graph, steps=256, input_rms=0.3)
    floats, integers = (each.sum(axis=1) for each in both(graph, frames=events(graph, 0.1)))
    assert np.abs(floats - integers).sum() < 0.15 * floats.sum()
