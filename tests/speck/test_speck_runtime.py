"""Both forms of the `speck` runtime, held to real Sinabs."""

from dataclasses import replace

import numpy as np
import pytest

from chains import core, counts_for, random_network
from peers import run_in_sinabs
from staer_datasets import DataError
from staer_export import BundleError
from staer_export.backends.speck import SPECK_MODEL, read_speck, write_speck
from staer_export.backends.speck.cores import Chain
from staer_export.backends.speck.passes import onto_cores, quantize_cores
from staer_hardware import RuntimeFailure
from staer_hardware.backends.speck.runtime import SpeckRuntime
from staer_hardware.backends.speck.sinabs import SinabsRuntime

# Each layer by itself, with one event a step. Spikes of one event go on by row, column and channel.
IN_SINABS = """
import json, pathlib, sys, nir, numpy as np, sinabs, torch
from sinabs.activation import MembraneReset, SingleSpike
torch.set_grad_enabled(False)
for folder in pathlib.Path(sys.argv[1]).iterdir():
    graph, given = nir.read(folder / "model.speck.nir"), np.load(folder / "given.npz")
    model, found = sinabs.from_nir(graph, batch_size=1), {}
    layers = [(getattr(model, b), graph.nodes[b]) for _, b in graph.edges[:-1]]
    for layer, node in layers:
        if isinstance(node, nir.IF):
            layer.min_v_mem.fill_(node.metadata["min_v_mem"])
            layer.reset_fn = MembraneReset() if node.metadata["return_to_zero"] else layer.reset_fn
    for form in ("frames", "events"):
        x = torch.tensor(given[form]).float()
        sinabs.reset_states(model)
        for layer, node in layers:
            x = layer(x)
            if isinstance(node, nir.SumPool2d) and form == "events":
                x = x[x.flatten(1).any(1)]
            if isinstance(node, nir.IF):
                key = form + json.loads(node.metadata["layer"])
                found[key] = x.sum(0) if form == "events" else x
                layer.spike_fn = SingleSpike
            if isinstance(node, nir.IF) and form == "events":
                _, row, column, channel = x.permute(0, 2, 3, 1).nonzero(as_tuple=True)
                x = torch.zeros(len(row), *x.shape[1:])
                x[torch.arange(len(row)), channel, row, column] = 1
    np.savez(folder / "found.npz", **found)
"""


def test_sinabs_gives_the_same_spikes_step_by_step_and_event_by_event(tmp_path):
    cases = []
    for seed in range(9):
        (folder := tmp_path / str(seed)).mkdir()
        graph = random_network(seed)
        write_speck(quantize_cores(onto_cores(graph)), folder)
        frames, size = counts_for(graph, 1), np.prod(graph.input_shape)
        events = np.random.default_rng(seed).integers(0, size, 150)
        one_a_step = np.eye(size)[events].reshape(-1, *graph.input_shape)
        np.savez(folder / "given.npz", frames=frames[0], events=one_a_step)
        runtime = SpeckRuntime(read_speck(folder / SPECK_MODEL))
        cases.append((folder, runtime.run(frames, True).spikes, runtime.run_events(events).spikes))
    run_in_sinabs(IN_SINABS, tmp_path)
    for folder, stepped, unclocked in cases:
        theirs = np.load(folder / "found.npz")
        for name in stepped:
            np.testing.assert_array_equal(stepped[name][0], theirs[f"frames{name}"])
            np.testing.assert_array_equal(unclocked[name][0, 0], theirs[f"events{name}"])
    assert all(stepped["head"].any() and unclocked["head"].any() for _, stepped, unclocked in cases)


def one_neuron(weights, threshold, **more):
    """It has an input for each weight."""
    only = core("a", (len(weights), 1, 1), 1, threshold=threshold, **more)
    only = replace(only, weight=np.int8(weights).reshape(only.weight.shape))
    return SpeckRuntime(Chain(only.source, 1, (only,), 1.0))


@pytest.mark.parametrize(
    ("events", "spikes"),
    [([], 0), ([0, 1], 1), ([1, 0], 0), ([1, 1, 1, 0, 0], 1), ([2], 1), ([2, 3, 3, 3], 3)],
)
def test_the_order_of_events_counts_and_each_gives_one_spike_at_most(events, spikes):
    runtime = one_neuron([10, -10, 35, 0], 10)
    assert runtime.run_events(np.array(events, int)).logits.item() == spikes


def test_a_potential_stops_at_16_bits():
    up, down = [0] * 1000, [1] * 300
    # From 32,766, each event takes 128 and each spike 1: that is 254 more spikes.
    assert one_neuron([127, -128], 1).run_events(np.array(up + down)).logits.item() == 1000 + 254


@pytest.mark.parametrize("events", [[2], [-1], [[0]], [0.5]])
def test_events_outside_the_input_are_refused(events):
    with pytest.raises(DataError, match="from 0 to 1"):
        one_neuron([1, 1], 1).run_events(np.array(events))


def test_an_image_stands_for_every_step_and_long_samples_keep_their_potentials():
    runtime = SpeckRuntime(replace(one_neuron([3], 100).chain, steps=70))
    logits = runtime.run(np.ones((1, 1, 1, 1, 1))).logits
    assert np.flatnonzero(logits).tolist() == [33, 66]


def test_a_file_that_is_not_valid_is_named(tmp_path):
    (path := tmp_path / SPECK_MODEL).write_bytes(b"no HDF5")
    with pytest.raises(BundleError, match=SPECK_MODEL):
        read_speck(path)


def test_a_failure_in_sinabss_process_gives_its_last_words(tmp_path, monkeypatch):
    write_speck(one_neuron([1], 1).chain, tmp_path)
    (tmp_path / "torch.py").write_text("raise ImportError('a broken torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(RuntimeFailure, match="a broken torch"):
        SinabsRuntime(tmp_path / SPECK_MODEL).run(np.ones((1, 1, 1, 1, 1)))
