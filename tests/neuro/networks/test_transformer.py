"""The spiking transformer, from its definition to the C library."""

from dataclasses import replace

import norse.torch as norse
import numpy as np
import pytest
import torch
from torch.nn import functional

import staer_neuro as staer
from learners import new_learner
from networks import samples_for
from runtimes import on_onnx
from samples import TINY, write_npz
from staer_datasets import Split
from staer_datasets.frames import to_steps
from staer_export.graph import LinearHead
from staer_export.passes import lower, round_graph
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_neuro.learning.learner import learn_task
from staer_neuro.methods import METHODS
from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.build import estimate_norms, on_norse, weights_of
from staer_neuro.networks.executor import Network, frozen_nodes
from staer_neuro.networks.kernels.fused import NativeKernel
from staer_neuro.networks.kernels.neuron import Neuron
from staer_neuro.networks.runtime import TorchRuntime
from staer_neuro.recipe import NetworkSettings
from unrounded import unrounded

SMALL = {"network": "transformer", "width": 2, "depth": 1}


def awake(seed, **settings):
    """With BN that has seen `samples_for`, so that every layer fires."""
    settings = NetworkSettings(**SMALL | {"depth": 2, "steps": 4} | settings)
    graph, rng = graph_for(settings, (2, 18, 12), seed), np.random.default_rng(seed)
    head = LinearHead(rng.normal(size=(3, 4 * settings.width)).astype("f4"))
    estimate_norms(
        network := on_norse(replace(graph, head=head)), samples_for(graph, seed, 32), rng
    )
    return network.graph()


def by_the_paper(graph, frames):
    """On `[T, B, C, H, W]`, with Norse's own cell, and the tokens in a row."""

    def lif(x, threshold=1.0):
        half, threshold = torch.tensor(0.5), torch.tensor(threshold)
        cell, state, spikes = (
            norse.LIFBoxCell(norse.LIFBoxParameters(half, v_th=threshold), 1.0),
            None,
            [],
        )
        for step in x:
            fired, state = cell(2 * step, state)  # Norse scales the input by the leak
            spikes.append(fired)
        return torch.stack(spikes)

    def conv_bn(name, x):
        weight, norm = (
            torch.tensor(graph.by_name[f"{name}_conv"].weight),
            graph.by_name[f"{name}_norm"],
        )
        arrays = norm.running_mean, norm.running_var, norm.weight, norm.bias
        if x.ndim == 4:  # [T, B, tokens, channels]
            y = (x @ weight[..., 0, 0].T).flatten(0, 2)
            return functional.batch_norm(y, *map(torch.tensor, arrays)).unflatten(0, x.shape[:3])
        y = functional.conv2d(x.flatten(0, 1), weight, padding=1)
        return functional.batch_norm(y, *map(torch.tensor, arrays)).unflatten(0, x.shape[:2])

    def pooled(x):
        return functional.max_pool3d(x, (1, 2, 2))

    u = conv_bn("tokens", pooled(lif(conv_bn("stem2", pooled(lif(conv_bn("stem", frames / 255)))))))
    u = (u + conv_bn("position", lif(u))).flatten(3).mT
    for block in ("block1", "block2"):
        q, k, v = (lif(conv_bn(f"{block}_{each}", lif(u))) for each in "qkv")
        u = u + conv_bn(f"{block}_attention", q * lif((k * v).sum(2, keepdim=True), 0.5))
        u = u + conv_bn(f"{block}_mlp", lif(conv_bn(f"{block}_hidden", lif(u))))
    return lif(u).mean(2) @ torch.tensor(graph.head.weight).T


@pytest.mark.parametrize("seed", [0, 1], ids=["images", "events"])
def test_torch_and_onnx_compute_the_papers_network(seed):
    graph = awake(seed)
    samples = samples_for(graph, seed)
    frames = torch.tensor(to_steps(samples, 4)).float().expand(-1, 4, -1, -1, -1)
    expected = by_the_paper(graph, frames.transpose(0, 1)).transpose(0, 1).detach()
    for runtime in (TorchRuntime(on_norse(graph)), on_onnx(lower(graph))):
        output = runtime.run(samples, spikes=True)
        np.testing.assert_allclose(output.logits, expected, atol=1e-4)
        assert all(0.02 < spikes.mean() < 0.9 for spikes in output.spikes.values())


def test_the_c_kernels_give_norses_gradients_to_every_weight():
    graph = awake(1, width=4, depth=1)

    def gradients(network):
        network.train()(samples_for(graph, 1)).square().sum().backward()
        return {name: parameter.grad for name, parameter in network.named_parameters()}

    def kernel(lif, _):
        return NativeKernel(Neuron.of(lif, "arctan", 2.0, lif.threshold))

    expected = gradients(on_norse(graph))
    largest = max(gradient.abs().max() for gradient in expected.values())
    found = gradients(Network(graph, kernel, compiled=True))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * largest)
    assert all(gradient.any() for gradient in expected.values())


@pytest.mark.parametrize("reset", ["hard", "soft"])
def test_integer_differs_from_torch_by_its_rounding_alone(reset):
    graph = round_graph(lowered := lower(awake(0, reset=reset)))
    samples = samples_for(graph, 0) >> graph.input_shift << graph.input_shift
    expected = TorchRuntime(on_norse(unrounded(graph, lowered))).run(samples, spikes=True)
    output = IntegerRuntime(graph).run(samples, spikes=True)
    np.testing.assert_equal(output.spikes, expected.spikes)
    np.testing.assert_allclose(output.logits, expected.logits, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "tokens"),
    [((1, 28, 28), (8, 7, 7)), ((2, 128, 128), (8, 8, 8)), ((3, 1, 2), (8, 1, 1))],
)
def test_any_input_becomes_few_enough_tokens_for_a_byte_to_count(shape, tokens):
    graph = graph_for(NetworkSettings(**SMALL), shape)
    assert graph.shapes[graph.output] == tokens
    assert round_graph(lower(replace(graph, head=LinearHead(np.ones((2, 8)))))).residuals


def test_freezing_counts_neurons_and_not_the_stream():
    frozen = frozen_nodes(graph_for(NetworkSettings(**SMALL), (1, 8, 8)), 3)
    assert {"stem_conv", "tokens_conv", "position_conv", "block1_in"} <= frozen
    assert "block1_q_conv" not in frozen


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].trains_weights])
def test_every_method_trains_it(method):
    quick = {"aligner.iterations": 2} | ({"hal.anchor_steps": 2} if method == "hal" else {})
    learner = new_learner(**SMALL, **quick, method=method, steps=2, batch_size=4, buffer=8)
    samples = np.random.default_rng(0).integers(0, 256, (8, 1, 1, 8, 8), np.uint8)
    for labels in ("ab", "cd"):
        before = weights_of(learner.network)
        list(learn_task(learner, Split.of(samples, list(labels) * 4), list(labels)))
    after = weights_of(learner.network)["nodes.block1_k_conv.weight"]
    assert np.isfinite(after).all() and (after != before["nodes.block1_k_conv.weight"]).any()


def test_it_learns_recordings_and_runs_as_c(recordings, tmp_path, cli):
    run = tmp_path / "run"
    settings = TINY | SMALL | {"width": 4, "epochs": 12, "to": "c", "augment.shift": 0}
    scores = staer.train(recordings, run, **settings)["runtimes"]
    assert scores["integer"]["class_il"]["faa"] >= 75 and scores["onnx"]["agreement"][-1] == 100
    verdict = staer.verify(run, recordings, "c")
    assert verdict.passed and verdict.spike_mismatches == 0

    assert staer.fit(run, "nrf52840").fits
    found = staer.fit(run, "loihi2", recordings)
    assert not found.fits and "block1_kv, block1_masked: is a product" in " ".join(found.problems)
    assert found.activity.operations["block1_mlp_stream"] > 0 < found.activity.mask_operations
    assert "spikes that meet a mask" in (run / "report.html").read_text()
    assert cli("export", run, "--to", "nir", "--out", tmp_path / "nir").refused("tokens_stream")


@pytest.mark.parametrize("target", ["lava", "netx", "nir", "speck"])
def test_targets_without_its_nodes_refuse_it_before_training(target, tmp_path, cli):
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    result = cli("train", "--data", data, "--out", run, "--network=transformer", "--to", target)
    assert result.refused("tokens_stream", "residual stream of potentials") and not run.exists()


def test_depth_has_no_effect_on_another_network_and_says_so(tmp_path, caplog):
    settings = TINY | {"network": "convnet", "depth": 3, "deploy": "none", "tasks": [[0, 1]]}
    staer.train(write_npz(tmp_path / "data.npz"), tmp_path / "run", **settings)
    assert "`depth`: no effect on convnet" in caplog.text
    assert "depth" not in staer.open_bundle(tmp_path / "run/bundles/task-01").manifest.network
