"""Graphs of every kind of node are the same network on each runtime."""

import numpy as np
import pytest

from networks import random_network, samples_for
from runtimes import on_onnx
from staer_datasets.frames import to_steps
from staer_export.graph import Graph
from staer_export.integer import IntegerGraph
from staer_export.passes import lower, round_graph
from staer_export.storage import load_graph, save_graph
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.runtime import TorchRuntime
from unrounded import unrounded

SEEDS = range(30)


@pytest.mark.parametrize("seed", SEEDS)
def test_onnx_gives_torchs_spikes_and_logits(seed, tmp_path):
    save_graph(graph := random_network(seed), tmp_path / "graph")
    samples, onnx = samples_for(graph, seed), on_onnx(lower(load_graph(tmp_path / "graph", Graph)))
    expected = TorchRuntime(on_norse(graph)).run(samples, spikes=True)
    output = onnx.run(samples, spikes=True)
    assert list(output.spikes) == list(expected.spikes) == graph.firing
    for name, spikes in expected.spikes.items():
        assert 0.01 < spikes.mean() < 0.9
        np.testing.assert_array_equal(output.spikes[name], spikes, err_msg=name)
    np.testing.assert_allclose(output.logits, expected.logits, atol=1e-4)

    state, frames = onnx.initial_state(len(samples)), to_steps(samples, graph.steps)
    for t in range(graph.steps):
        logits, state = onnx.step(frames[:, t % frames.shape[1]], state)
        np.testing.assert_allclose(logits, expected.logits[:, t], atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_onnx_keeps_the_order_of_a_batch_that_its_threads_share(seed):
    samples = samples_for(graph := random_network(seed), seed, 14)
    expected = TorchRuntime(on_norse(graph)).run(samples).logits
    found = on_onnx(lower(graph), threads=3).run(samples).logits
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_integer_differs_from_torch_by_its_rounding_alone(seed, tmp_path):
    lowered = lower(random_network(seed))
    save_graph(round_graph(lowered), tmp_path / "graph")
    graph = load_graph(tmp_path / "graph", IntegerGraph)
    samples = samples_for(lowered, seed, 16) >> graph.input_shift << graph.input_shift
    expected = TorchRuntime(on_norse(unrounded(graph, lowered))).run(samples, spikes=True)
    output = IntegerRuntime(graph).run(samples, spikes=True)
    assert list(output.spikes) == list(expected.spikes)
    # Leaks drop what is under a 64th of a weight. That moves a rare spike, which moves others.
    same = np.all(
        [(s == expected.spikes[n]).all((1, 2, 3, 4)) for n, s in output.spikes.items()], 0
    )
    assert same.mean() >= 0.75
    near = 1e-3 * np.abs(expected.logits).max()
    np.testing.assert_allclose(output.logits[same], expected.logits[same], atol=near)
