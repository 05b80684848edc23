from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import nir
import numpy as np
import pytest
import torch

import staer_neuro as staer
from euler import euler_steps
from graphs import STEM, UNUSUAL, drawn, graph_of, layer, small_counts, with_neurons
from manual import code_in
from networks import random_network, samples_for
from peers import run_in_sinabs
from staer_datasets.frames import to_steps
from staer_export.backends.nir import PASSES, write_nir
from staer_export.graph import INPUT, Delay, Flatten, Layer, Pool, Skip
from staer_export.passes import apply, lower, round_graph
from staer_export.quantize import QuantizationOptions
from staer_export.readers.nir import read_nir
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.runtime import TorchRuntime

pytestmark = pytest.mark.filterwarnings("ignore")


def in_norse(path, frames, dt):
    """Each LIF node's spikes, and the output, from Norse's importer."""
    from norse.torch import from_nir

    graph = nir.read(path)
    graph.check_types()
    model, spikes = from_nir(graph, dt=dt), {}
    for name, module in model.named_modules():
        if isinstance(graph.nodes.get(name), nir.LIF):
            found = spikes[name] = []
            module.register_forward_hook(lambda _, __, out, found=found: found.append(out[0]))
    state, outputs = None, []
    with torch.no_grad():
        for frame in frames:
            output, state = model(torch.tensor(frame, dtype=torch.float32), state)
            outputs.append(output.numpy())
    return {name: torch.stack(found).numpy() > 0 for name, found in spikes.items()}, np.array(
        outputs
    )


@pytest.mark.parametrize("dt", [1e-3, 5e-4])
def test_times_are_seconds_and_the_spikes_are_ours(tmp_path, dt):
    rng = np.random.default_rng(0)
    graph = graph_of((2, 5, 7), 4, layer("stem", INPUT, 2 * rng.integers(-5, 6, (8, 2, 3, 3)), 41))
    write_nir(graph, tmp_path, dt)
    tau = nir.read(tmp_path / "model.nir").nodes["stem"].tau
    assert tau.shape == (8, 5, 7) and tau == pytest.approx(2 * dt)
    sample = rng.integers(0, 4, (1, 8, 2, 5, 7))
    spikes, _ = in_norse(tmp_path / "model.nir", sample[0].reshape(4, 2, 2, 5, 7).sum(axis=1), dt)
    expected = IntegerRuntime(graph).run(sample, spikes=True).spikes["stem"][0]
    assert 0.1 < expected.mean() < 0.9
    np.testing.assert_array_equal(spikes["stem"], expected)


def test_norse_runs_the_whole_resnet_spike_for_spike(bundle):
    graph = staer.open_bundle(bundle).integer_graph
    for sample in staer.load_dataset("digits").test.spread(3).read():
        frame = graph.quantize_input(sample[0]).astype(int) << graph.input_shift
        spikes, logits = in_norse(bundle / "model.nir", [frame] * graph.steps, 1e-3)
        expected = IntegerRuntime(graph).run(sample[None], spikes=True)
        for name, wanted in expected.spikes.items():
            np.testing.assert_array_equal(
                spikes[name][:, : wanted.shape[2]], wanted[0], err_msg=name
            )
        np.testing.assert_allclose(logits, expected.logits[0], atol=1e-3)


def as_the_manual_says(library, folder, frames, monkeypatch):
    common, *own = code_in("nir.md", "## Exporting")
    (lines,) = (code for code in own if f"from {library}" in code)
    monkeypatch.chdir(folder)
    np.save("frames.npy", frames)
    exec(common + lines, names := {})
    return names["logits"].numpy()


@pytest.mark.parametrize("library", ["norse", "snntorch"])
def test_the_manuals_lines_give_our_logits_from_the_default_file(bundle_copy, library, monkeypatch):
    samples = staer.load_dataset("digits").test.spread(4).read()
    logits = as_the_manual_says(library, bundle_copy, samples.repeat(2, axis=1), monkeypatch)
    expected = staer.load_runtime(bundle_copy, "integer").run(samples).logits
    np.testing.assert_allclose(logits, expected, atol=1e-3)


@pytest.mark.parametrize("library", ["norse", "snntorch"])
@pytest.mark.parametrize("dt", [1e-4, 0.007, 0.1 / 3])
def test_the_manuals_lines_hold_at_any_step_and_on_the_threshold(
    tmp_path, library, dt, monkeypatch
):
    rng = np.random.default_rng(0)
    # Even sums and a low, even threshold: potentials often land on it exactly.
    graph = graph_of((2, 5, 7), 4, layer("stem", INPUT, 2 * rng.integers(-2, 3, (8, 2, 3, 3)), 6))
    graph = replace(graph, input_limit=5, input_shift=1)
    write_nir(graph, tmp_path, dt)
    (tmp_path / "manifest.json").write_text('{"loihi": {"input_limit": 5, "input_shift": 1}}')
    samples = rng.integers(0, 4, (3, 8, 2, 5, 7))
    frames = samples.reshape(3, 4, 2, 2, 5, 7).sum(axis=2)
    logits = as_the_manual_says(library, tmp_path, frames, monkeypatch)
    np.testing.assert_array_equal(logits, IntegerRuntime(graph).run(samples).logits)


def test_sinabs_cant_read_the_file_and_the_manual_says_which_it_can(tmp_path):
    write_nir(drawn((2, 5, 7), STEM), tmp_path, 1e-3)
    with pytest.raises(AssertionError, match="v_reset"):
        run_in_sinabs("import sys, nir; nir.read(sys.argv[1])", tmp_path / "model.nir")
    manual = (Path(__file__).parents[2] / "docs/nir.md").read_text(encoding="utf-8")
    assert "Sinabs can't read `model.nir`" in manual and "--to speck" in manual


def assert_comes_back(path, graph, frames, expected):
    """`read_nir` gives the `expected` output in floats, and once it is rounded again."""
    model = read_nir(path)
    assert model.assumed == [] and model.stated.get("steps") in (None, frames.shape[1])
    model = replace(model, graph=replace(model.graph, steps=frames.shape[1]))
    frames = frames.clip(max=255)
    output = TorchRuntime(on_norse(model.graph)).run(frames, spikes=True)
    assert set(output.spikes) == set(expected.spikes)
    for name, spikes in expected.spikes.items():
        np.testing.assert_array_equal(output.spikes[name][:, :, : spikes.shape[2]], spikes, name)
    np.testing.assert_allclose(output.logits, expected.logits, atol=1e-4, rtol=1e-4)
    options = QuantizationOptions(input=(graph.input_limit, graph.input_shift))
    again = IntegerRuntime(round_graph(lower(model.graph), options)).run(frames, spikes=True)
    for name, spikes in output.spikes.items():
        np.testing.assert_array_equal(again.spikes[name], spikes, name)
    np.testing.assert_allclose(again.logits, expected.logits, atol=1e-4, rtol=1e-4)


def assert_eulers_steps_are_ours(graph, samples, folder, dt=2**-10):
    """And that the file comes back. It returns the kinds of node in it."""
    write_nir(apply(PASSES, graph), folder, dt)
    read = nir.read(folder / "model.nir")
    expected = IntegerRuntime(graph).run(samples, spikes=True)
    frames = graph.quantize_input(to_steps(samples, graph.steps)).astype(int) << graph.input_shift
    frames = np.broadcast_to(frames, (len(samples), graph.steps, *graph.input_shape))
    values = euler_steps(read, frames, dt)
    for name, spikes in expected.spikes.items():
        ours, theirs = (each.reshape(*frames.shape[:2], -1) for each in (spikes, values[name]))
        np.testing.assert_array_equal(theirs[..., : ours.shape[2]], ours, name)
    np.testing.assert_allclose(values["output"], expected.logits, atol=1e-4, rtol=1e-5)
    assert_comes_back(folder / "model.nir", graph, frames, expected)
    return {type(node).__name__ for node in read.nodes.values()}


def untruncated(graph, leakless):
    """With leaks and steps at which Loihi's 64ths hold every potential exactly."""

    def exact(node, _):
        if not isinstance(node, Layer):
            return node
        leak = 0 if leakless or not node.neuron.leak else 1024
        current_leak = 4096 if node.neuron.current_leak == 4096 else 2048
        return replace(node, neuron=replace(node.neuron, leak=leak, current_leak=current_leak))

    return replace(graph.rewritten(exact), steps=min(graph.steps, 4))


def test_every_kind_of_node_follows_nirs_equations_and_comes_back(tmp_path):
    kinds = set()
    for seed in range(40):
        graph = round_graph(lower(random_network(seed, resets=["hard"])))
        graph = untruncated(graph, leakless=seed % 3 == 0)
        kinds |= assert_eulers_steps_are_ours(graph, samples_for(graph, seed, 2), tmp_path)
    neurons = {"IF", "LIF", "CubaLIF", "I", "LI", "CubaLI"}
    assert kinds >= neurons | {"Conv2d", "SumPool2d", "Threshold", "Flatten", "Affine"}


@pytest.mark.parametrize("name", UNUSUAL)
def test_branches_and_vectors_follow_nirs_equations_and_come_back(name, tmp_path):
    assert_eulers_steps_are_ours(UNUSUAL[name], small_counts(UNUSUAL[name]), tmp_path)


def with_delays(*nodes):
    """On an input of (2, 3, 4). `drawn` takes no cycle, so a layer stands in for each delay."""
    delays = {node.name: node for node in nodes if isinstance(node, Delay)}
    layers = {
        name: (name, (INPUT, (delay.shape[0], 2, 4 - delay.shape[1], 5 - delay.shape[2])))
        for name, delay in delays.items()
    }
    graph = drawn((2, 3, 4), *(layers[n.name] if isinstance(n, Delay) else n for n in nodes))
    return replace(graph, nodes=tuple((graph.by_name | delays).values()), input_shift=1)


BACK = Delay("back", "a", (6, 1, 1))
DELAYED = {
    "a recurrent vector": [STEM, BACK, ("a", ("stem", (6, 4, 3, 4)), ("back", (6, 6, 1, 1)))],
    "a recurrent map": [
        Delay("back", "a", (4, 3, 4)),
        ("a", ("back", (4, 4, 3, 3), 1, 1), (INPUT, (4, 2, 1, 1)), Skip("back", -6)),
    ],
    "a cycle of two layers and two steps": [
        replace(BACK, source="b", steps=2),
        ("a", (INPUT, (6, 2, 3, 4)), ("back", (6, 6, 1, 1))),
        ("b", ("a", (6, 6, 1, 1))),
        ("c", ("a", (5, 6, 1, 1)), ("back", (5, 6, 1, 1))),
    ],
    "a late input and a late output": [
        Delay("late", INPUT, (2, 3, 4)),
        ("a", ("late", (4, 2, 1, 1)), (INPUT, (4, 2, 1, 1))),
        Flatten("flat", "a"),
        Delay("later", "flat", (48, 1, 1), 2),
    ],
}


@pytest.mark.parametrize("name", DELAYED)
def test_delays_and_cycles_follow_nirs_equations_and_come_back(name, tmp_path):
    graph = with_delays(*DELAYED[name])
    kinds = assert_eulers_steps_are_ours(graph, small_counts(graph), tmp_path)
    assert ("Delay" in kinds) == ("recurrent" not in name)


def test_norse_runs_a_recurrent_layer_spike_for_spike(tmp_path):
    graph = replace(with_delays(*DELAYED["a recurrent vector"]), input_shift=0)
    write_nir(graph, tmp_path, 2**-10)
    frames = to_steps(small_counts(graph, 1), graph.steps)
    spikes, _ = in_norse(tmp_path / "model.nir", frames[0], 2**-10)
    expected = IntegerRuntime(graph).run(frames, spikes=True).spikes["a"][0, ..., 0, 0]
    assert expected[:-1].any()
    np.testing.assert_array_equal(spikes["a"], expected)


@pytest.mark.parametrize("current_leaks", [[4096], [2048, 4096]])
@pytest.mark.parametrize("leaks", [[0], [1024, 2048], [0, 1024]])
def test_constants_by_channel_and_by_neuron_come_back(leaks, current_leaks, tmp_path):
    graph, rng = drawn((2, 3, 4), STEM, ("dense", ("stem", (7, 4, 3, 4)))), np.random.default_rng(0)

    def varied(node, _):
        shape = graph.shapes[node.name]
        constants = {
            "leak": rng.choice(leaks, shape),
            "current_leak": rng.choice(current_leaks, (shape[0], 1, 1)),
            "threshold": rng.integers(10, 30, shape),
            "reset_to": rng.integers(-9, 9, (shape[0], 1, 1)),
        }
        return replace(node, neuron=replace(node.neuron, **constants))

    assert_eulers_steps_are_ours(graph.rewritten(varied), small_counts(graph), tmp_path)


def test_names_that_hdf5_would_take_for_paths_are_written_without_slashes(tmp_path):
    names = [INPUT, "a/b", "a_b", ".", "metadata", "größe.1"]
    write_nir(drawn((2, 1, 1), *((b, (a, (2, 2, 1, 1))) for a, b in pairwise(names))), tmp_path, 1)
    assert nir.read(tmp_path / "model.nir").nodes
    assert read_nir(tmp_path / "model.nir").graph.firing == ["a_b_", "a_b", "_", *names[4:]]


def test_a_head_that_pools_more_than_255_positions_comes_back(tmp_path):
    graph = drawn((2, 17, 16), STEM)
    assert_eulers_steps_are_ours(graph, small_counts(graph), tmp_path)


@pytest.mark.parametrize("only", [(), ("dt", "steps"), ("dt",)])
def test_a_bundles_file_comes_back_whatever_is_left_of_its_metadata(bundle_copy, only):
    opened, path = staer.open_bundle(bundle_copy), bundle_copy / "model.nir"
    graph, manifest = opened.integer_graph, opened.manifest
    stated = {"steps": graph.steps, "input_scale": 1.0}
    if only:
        old = nir.read(path)
        old.metadata = {key: old.metadata[key] for key in only}
        nir.write(path, old)
        stated = {key: stated[key] for key in stated if key in (*only, "input_scale")}
    else:
        rms = pytest.approx(opened.graph.input_rms)
        stated |= {"classes": manifest.classes, "input": manifest.input, "input_rms": rms}
        stated |= {"input_limit": graph.input_limit, "input_shift": graph.input_shift}
    model = read_nir(path)
    assert model.stated == stated
    assert model.settings == {"dt": 1e-3, "reset": "hard", "max_spikes": 1, "floor": None}
    assert all(0.7 < neuron.threshold < 1.42 for neuron in model.graph.neurons.values())
    samples = staer.load_dataset("digits").test.spread(3).read().clip(max=240)  # not rounded to 256
    frames = graph.quantize_input(samples).astype(int) << graph.input_shift
    expected = IntegerRuntime(graph).run(samples, spikes=True)
    assert_comes_back(path, graph, frames.repeat(graph.steps, axis=1), expected)


@pytest.mark.parametrize(
    ("library", "neuron"),
    [
        ("norse", {"leak": 2048}),
        ("norse", {"leak": 0}),
        ("norse", {"leak": 2048, "current_leak": 3072}),
        ("snntorch", {"leak": 2048}),
        ("snntorch", {"leak": 2048, "current_leak": 3072}),
    ],
)
def test_the_manuals_lines_run_pools_and_dense_layers(tmp_path, library, neuron, monkeypatch):
    graph = drawn(
        (2, 9, 8),
        STEM,
        Pool("pool", "stem", "sum", 2, 2),
        ("grouped", ("pool", (6, 2, 3, 2), 1, (1, 0), 2)),
        ("hidden", ("grouped", (8, 6, 4, 3))),
    )
    graph, samples = with_neurons(graph, **neuron), small_counts(graph)
    write_nir(graph, tmp_path, 0.007)
    (tmp_path / "manifest.json").write_text('{"loihi": {"input_limit": 255, "input_shift": 0}}')
    logits = as_the_manual_says(library, tmp_path, to_steps(samples, 4), monkeypatch)
    expected = IntegerRuntime(graph).run(samples).logits
    assert len(np.unique(expected)) > 3
    np.testing.assert_array_equal(logits, expected)
