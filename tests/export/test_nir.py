from dataclasses import replace
from graphlib import TopologicalSorter

import nir
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import staer_neuro as staer
from graphs import STEM, UNUSUAL, drawn, graph_of, layer, small_counts, with_neurons
from manual import code_in
from networks import random_network, samples_for
from staer_datasets.frames import to_steps
from staer_export.graph import INPUT, Layer, Pool
from staer_export.passes import apply, lower, round_graph
from staer_export.writers.nir import PASSES, write_nir
from staer_hardware.runtimes.integer import IntegerRuntime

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
        frame = graph.quantise_input(sample[0]).astype(int) << graph.input_shift
        spikes, logits = in_norse(bundle / "model.nir", [frame] * graph.steps, 1e-3)
        expected = IntegerRuntime(graph).run(sample[None], spikes=True)
        for name, wanted in expected.spikes.items():
            np.testing.assert_array_equal(
                spikes[name][:, : wanted.shape[2]], wanted[0], err_msg=name
            )
        np.testing.assert_allclose(logits, expected.logits[0], atol=1e-3)


def as_the_manual_says(library, folder, frames, monkeypatch):
    common, *own = code_in("lava.md", "## NIR")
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


def euler_step(node, x, state, dt):
    """NIR's equations, as its paper gives them."""
    p = {k: torch.tensor(v).double() for k, v in vars(node).items() if isinstance(v, np.ndarray)}
    match node:
        case nir.Input() | nir.Output():
            return x
        case nir.Conv2d():
            geometry = (tuple(pair) for pair in (node.stride, node.padding, node.dilation))
            return F.conv2d(x, p["weight"], p["bias"], *geometry, int(node.groups))
        case nir.SumPool2d():
            window = (tuple(pair) for pair in (node.kernel_size, node.stride, node.padding))
            return F.avg_pool2d(x, *window, divisor_override=1)
        case nir.Flatten():
            return x.flatten(node.start_dim + 1)
        case nir.Affine() | nir.Linear():
            return F.linear(x, p["weight"], p.get("bias"))
        case nir.Threshold():
            return (x > p["threshold"]).double()
    i, v = state.get("i", 0), state.get("v", 0)
    if "tau_syn" in p:
        x = state["i"] = i + dt / p["tau_syn"] * (p["w_in"] * x - i)
    if isinstance(node, nir.I | nir.IF):
        v = v + dt * p["r"] * x
    else:
        v = v + dt / p.get("tau_mem", p.get("tau")) * (p["v_leak"] - v + p["r"] * x)
    fired = v > p.get("v_threshold", torch.inf)
    state["v"] = torch.where(fired, p.get("v_reset", 0.0), v)
    return fired.double() if "v_threshold" in p else v


def assert_eulers_steps_are_ours(graph, samples, folder, dt=2**-10):
    """It returns the kinds of node in the file."""
    write_nir(apply(PASSES, graph), folder, dt)
    read = nir.read(folder / "model.nir")
    expected = IntegerRuntime(graph).run(samples, spikes=True)
    frames = graph.quantise_input(to_steps(samples, graph.steps)).astype(int) << graph.input_shift
    sources = {name: [a for a, b in read.edges if b == name] for name in read.nodes}
    states = {name: {} for name in read.nodes}
    for t in range(graph.steps):
        values = {INPUT: torch.tensor(frames[:, t % frames.shape[1]]).double()}
        for name in list(TopologicalSorter(sources).static_order())[1:]:
            x = sum(values[source] for source in sources[name])
            values[name] = euler_step(read.nodes[name], x, states[name], dt)
        for name, spikes in expected.spikes.items():
            ours = spikes[:, t].reshape(len(samples), -1)
            np.testing.assert_array_equal(values[name].flatten(1)[:, : ours.shape[1]], ours, name)
        np.testing.assert_allclose(values["output"], expected.logits[:, t], atol=1e-4, rtol=1e-5)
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


def test_every_kind_of_node_follows_nirs_equations(tmp_path):
    kinds = set()
    for seed in range(40):
        graph = round_graph(lower(random_network(seed, resets=["hard"])))
        graph = untruncated(graph, leakless=seed % 3 == 0)
        kinds |= assert_eulers_steps_are_ours(graph, samples_for(graph, seed, 2), tmp_path)
    neurons = {"IF", "LIF", "CubaLIF", "I", "LI", "CubaLI"}
    assert kinds >= neurons | {"Conv2d", "SumPool2d", "Threshold", "Flatten", "Affine"}


@pytest.mark.parametrize("name", UNUSUAL)
def test_branches_and_vectors_follow_nirs_equations(name, tmp_path):
    assert_eulers_steps_are_ours(UNUSUAL[name], small_counts(UNUSUAL[name]), tmp_path)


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
