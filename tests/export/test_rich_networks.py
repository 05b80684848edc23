"""Graphs with cycles, delays and every kind of neuron compute what a plain numpy loop does."""

import tracemalloc
import weakref
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from networks import random_network, samples_for
from runtimes import on_onnx
from staer_datasets.frames import to_steps
from staer_export.backends import onnx as writer
from staer_export.graph import INPUT, Delay, Graph, Lif, LinearHead, Neurons, Pool
from staer_export.passes import lower
from staer_export.storage import load_graph, save_graph
from staer_hardware.runtime import CHUNK_STEPS
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.runtime import TorchRuntime
from stepwise import simulate

LONG = 2 * CHUNK_STEPS + 1


def on_torch(graph):
    return TorchRuntime(on_norse(graph))


def on_lowered_onnx(graph):
    return on_onnx(lower(graph))


def assert_as_in_numpy(graph, samples, *runtimes):
    """It returns the logits, and the samples in which fp32 can't have moved a spike."""
    logits, spikes, margin = simulate(graph, to_steps(samples, graph.steps))
    clear = margin > 1e-5
    assert clear.any() and logits[clear].any()
    for runtime in runtimes:
        output = runtime.run(samples, spikes=True)
        assert list(output.spikes) == list(spikes)
        for name, counts in spikes.items():
            found = output.spikes[name]
            assert found.dtype == (np.uint8 if graph.neurons[name].max_spikes > 1 else bool)
            np.testing.assert_array_equal(found[clear], counts[clear], f"{runtime.name}: {name}")
        np.testing.assert_allclose(output.logits[clear], logits[clear], rtol=1e-4, atol=2e-4)
    return logits, clear


@pytest.mark.parametrize("seed", range(16))
def test_torch_and_the_lowered_graph_on_onnx_follow_the_definition(seed, tmp_path):
    graph = random_network(seed, rich=True)
    save_graph(lower(graph), tmp_path / "graph")
    samples, runtime = samples_for(graph, seed), on_onnx(load_graph(tmp_path / "graph", Graph))
    logits, clear = assert_as_in_numpy(graph, samples, on_torch(graph), runtime)

    state, frames = runtime.initial_state(len(samples)), to_steps(samples, graph.steps)
    for t in range(graph.steps):
        found, state = runtime.step(frames[:, t % frames.shape[1]], state)
        np.testing.assert_allclose(found[clear], logits[clear, t], rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("seed", range(1, 4))
def test_a_long_sample_gives_the_same_in_parts_and_through_the_file_as_it_is(seed):
    graph = replace(random_network(seed, rich=True), steps=LONG)
    samples = samples_for(graph, seed, 4)
    logits, clear = assert_as_in_numpy(graph, samples, on_torch(graph), on_lowered_onnx(graph))

    model = writer.sequence_model(lower(graph))
    onnx.checker.check_model(model, full_check=True)
    frames = to_steps(samples, LONG) * np.ones((LONG, 1, 1, 1), np.float32)
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"frames": frames})
    np.testing.assert_allclose(found[clear], logits[clear], rtol=1e-4, atol=2e-4)
    longest = writer.sequence_model(lower(replace(graph, steps=4096)))
    assert longest.ByteSize() == model.ByteSize()


def test_a_long_model_that_an_earlier_version_unrolled_still_runs(monkeypatch):
    graph = replace(random_network(1), steps=CHUNK_STEPS + 1)
    monkeypatch.setattr(writer, "CHUNK_STEPS", 64)
    assert_as_in_numpy(graph, samples_for(graph, 1, 2), on_lowered_onnx(graph))


def counting(shape, steps, *nodes):
    """Neurons that send what the last of `nodes` gives them, so each is right on a threshold."""
    cells = Neurons("cells", nodes[-1].name, Lif(1.0, 1.0, "subtract", max_spikes=255))
    return Graph(shape, steps, (*nodes, cells), LinearHead(np.ones((1, 1), "f4")), 1.0)


@pytest.mark.parametrize("runtime", [on_torch, on_lowered_onnx])
@pytest.mark.parametrize("size", [(2, 2), (1, 7), (7, 7), (1, 11)])
def test_a_sum_of_counts_is_a_whole_number(runtime, size):
    graph, counts = counting((1, *size), 1, Pool("sum", INPUT, "sum", size, size)), np.arange(256)
    samples = np.zeros((256, 1, 1, *size), np.uint8)
    samples[:, 0, 0, 0, 0] = counts
    assert runtime(graph).run(samples, spikes=True).spikes["cells"].ravel().tolist() == [*counts]


class LiveTensors(torch.overrides.TorchFunctionMode):
    """The most bytes that tensors held at once, which tracemalloc doesn't see."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakValueDictionary(), 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        if isinstance(result, torch.Tensor):
            self.live[id(result)] = result
            self.peak = max(self.peak, sum(each.nbytes for each in self.live.values()))
        return result


@pytest.mark.parametrize("runtime", [on_torch, on_lowered_onnx])
def test_memory_does_not_grow_with_the_steps(runtime):
    def peak(steps):
        running = runtime(counting((1, 32, 32), steps, Delay("late", INPUT, (1, 32, 32), 3)))
        samples = np.ones((4, 2 * steps, 1, 32, 32), np.uint8)
        running.run(samples[:1])
        with LiveTensors() as tensors:
            tracemalloc.start()
            running.run(samples)
            _, in_numpy = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return in_numpy + tensors.peak

    assert peak(8 * LONG) < 1.2 * peak(LONG)
