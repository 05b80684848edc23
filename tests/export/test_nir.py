from dataclasses import replace

import nir
import numpy as np
import pytest
import torch

import staer_neuro as staer
from graphs import graph_of, layer
from manual import code_in
from staer_export.graph import INPUT
from staer_export.writers.nir import write_nir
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
