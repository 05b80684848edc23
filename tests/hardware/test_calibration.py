"""Rounding with samples, judged on other samples, and its table."""

from dataclasses import replace

import numpy as np
import pytest

from staer_export.graph import INPUT, Conv, Dense, Graph, Lif, LinearHead, Neurons, Readout
from staer_export.passes import lower, round_graph
from staer_export.passes.rounding import RoundingOptions
from staer_hardware import Output, Runtime
from staer_hardware.calibration import calibrated
from staer_hardware.runtimes.integer import IntegerRuntime
from stepwise import simulate

IF = Lif(1.0, 1.0, "subtract")


class Floats(Runtime):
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


def rounded(graph, options, samples, **more):
    return calibrated(lower(graph), options, samples, Floats(graph), **more)


def errors(graph, options):
    """Of the summed logits on new samples, without and with calibration."""
    others = samples_of(graph, 1, 8)
    expected = simulate(graph, others)[0].sum(axis=1)
    for samples in (None, samples_of(graph, 0)):
        runtime = IntegerRuntime(rounded(graph, options, samples).graph, compiled=False)
        yield np.abs(runtime.run(others).logits.sum(axis=1) - expected).sum() / abs(expected).sum()


def grouped():
    weight = np.random.default_rng(0).normal(0.02, 0.1, (8, 3, 3, 3))
    nodes = Conv("conv", INPUT, weight, None, (2, 1), 1, 2), Neurons("a", "conv", IF)
    return Graph((6, 5, 4), 16, nodes, LinearHead(np.eye(8)), 1.0)


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        pytest.param(chain((64, 0.1, IF)), RoundingOptions(3), id="few bits"),
        pytest.param(grouped(), RoundingOptions(3, "layer"), id="groups"),
        pytest.param(chain((600, 0.03, IF)), RoundingOptions(by="layer"), id="input limit"),
        pytest.param(
            chain((16, 0.3, replace(IF, max_spikes=255)), (24, 0.2, IF)),
            RoundingOptions(by="layer"),
            id="bursts",
        ),
        pytest.param(chain((64, 1, Readout(1.0)), steps=100), RoundingOptions(), id="readout"),
    ],
)
def test_calibration_at_least_halves_the_error(graph, options):
    plain, tuned = errors(graph, options)
    assert tuned < plain / 2 and tuned < 0.1


def test_it_is_repeatable_and_changes_nothing_unless_asked_to_tune():
    graph, options = chain((64, 0.1, IF)), RoundingOptions(4)
    first, second, untuned = (
        rounded(graph, options, samples_of(graph, 0), tune=tune).graph.layers[0].conv.weight
        for tune in (True, True, False)
    )
    assert (first == second).all() and (first != untuned).any()
    assert (untuned == round_graph(lower(graph), options).layers[0].conv.weight).all()


def test_samples_with_no_events_do_no_harm():
    graph = chain((16, 0.3, IF), (24, 0.2, Readout(0.5)))
    samples = samples_of(graph, 0, 8)
    integer = rounded(graph, RoundingOptions(), 0 * samples).graph
    logits = IntegerRuntime(integer, compiled=False).run(samples).logits.sum(axis=1)
    expected = simulate(graph, samples)[0].sum(axis=1)
    assert np.abs(logits - expected).sum() < 0.05 * np.abs(expected).sum()


def test_the_table_gives_rates_errors_and_what_was_clipped(caplog):
    weight = np.array([[0.3, 0.7], [0.0, 0.04]])
    nodes = Dense("dense", INPUT, weight), Neurons("a", "dense", Lif(0.0, 1.0, "hard"))
    graph = Graph((2, 1, 1), 4, nodes, LinearHead(np.eye(2)), 1.0)
    # The second neuron fires for 40 only, and in integers it has lost its weight.
    samples = np.array([[0, 1], [1, 2], [0, 40], [0, 0]], np.uint8).reshape(1, 4, 2, 1, 1)
    options = RoundingOptions(4, "layer")
    error = pytest.approx(0.04 / np.linalg.norm(weight), rel=1e-3)
    row = {"layer": "a", "weights_clipped": 0, "weight_error": error}
    measured = {"rate_float": 3 / 8, "rate_integer": 2 / 8, "values_clipped": 1 / 4}
    assert rounded(graph, options, samples, tune=False).costs == [row | measured]
    assert rounded(graph, options, None).costs == [row | dict.fromkeys(measured)]
    assert not caplog.records


def test_saturated_potentials_are_counted():
    nodes = Dense("dense", INPUT, np.array([[-1.0]])), Neurons("a", "dense", IF)
    graph = Graph((1, 1, 1), 10, nodes, LinearHead(np.eye(1)), 50.0)
    samples = np.full((1, 1, 1, 1, 1), 100, np.uint8)
    (row,) = rounded(graph, RoundingOptions(), samples, tune=False).costs
    assert row["values_clipped"] == 0.5  # 100 × 254 a step passes 2¹⁷ in the sixth


def test_a_high_cost_is_warned_of_once_with_the_remedy(caplog):
    graph = chain((64, 0.1, IF), (24, 0.3, IF))
    rounded(graph, RoundingOptions(), samples_of(graph, 0))
    assert not caplog.records
    rounded(graph, RoundingOptions(2, "layer"), None)
    rounded(graph, RoundingOptions(2, "layer"), samples_of(graph, 0), tune=False)
    blind, seen = caplog.messages
    assert "weights of layer a" in blind and "give data" in blind
    assert "firing rate of layer a" in seen and "give data" not in seen
    assert all(word in seen for word in ("round_by", "weight_bits", "train_rounded"))
