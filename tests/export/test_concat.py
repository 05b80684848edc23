"""`torch.cat` along the channels, from a Norse module to the C library."""

from dataclasses import replace

import norse.torch as snn
import numpy as np
import pytest
import torch
from torch import nn

import staer_neuro as staer
from firmware import WARNINGS, model_of
from graphs import assert_same
from own_modules import Net
from runtimes import assert_kernels_agree, on_onnx
from staer_export import ExportError
from staer_export.graph import INPUT, Concat, Conv, Delay, Graph, Lif, LinearHead, Neurons, Pool
from staer_export.passes import lower, round_graph
from staer_hardware.backends.c.build import Machine
from staer_hardware.backends.c.runtime import CRuntime
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.exporting import lower_for_targets
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.runtime import TorchRuntime
from staer_neuro.networks.tracing import trace

SHAPE, STEPS = (2, 4, 5), 4
SANITISED = Machine("sanitised", ("cc", *WARNINGS, "-fsanitize=address,undefined"), ())


def layer(name, source, inputs, outputs, max_spikes=1):
    """Its weights are whole numbers and it has no leak, so floats and integers agree exactly."""
    rng = np.random.default_rng([inputs, outputs])
    weight = rng.integers(-2, 4, (outputs, inputs, 3, 3)).astype("f4")
    neuron = Lif(1.0, 6.5, "subtract", max_spikes=max_spikes)
    return Conv(f"{name}_conv", source, weight, padding=1), Neurons(name, f"{name}_conv", neuron)


def graph_of(*nodes, channels):
    head = LinearHead(np.random.default_rng(0).integers(-3, 4, (3, channels)).astype("f4"))
    return Graph(SHAPE, STEPS, nodes, head, 1.0)


BRANCHES = *layer("a", INPUT, 2, 3), *layer("b", INPUT, 2, 10)
GRAPHS = {
    "spikes, one part twice": graph_of(
        *BRANCHES, Concat("cat", ("a", "b", "a")), *layer("c", "cat", 16, 4), channels=4
    ),
    "spikes with bursts, read by the head": graph_of(
        *BRANCHES, *layer("c", "b", 10, 4, 3), Concat("cat", ("a", "c")), channels=7
    ),
    "the input with its own past": graph_of(
        Delay("past", INPUT, SHAPE),
        Concat("cat", (INPUT, "past")),
        *layer("a", "cat", 4, 5),
        channels=5,
    ),
    "in a cycle": graph_of(
        *BRANCHES[:2],
        Delay("back", "c", (4, *SHAPE[1:])),
        Concat("cat", ("a", "back")),
        *layer("c", "cat", 7, 4),
        channels=4,
    ),
}


@pytest.mark.parametrize("frames", [1, STEPS])
@pytest.mark.parametrize("name", GRAPHS)
def test_torch_onnx_integer_and_c_give_the_same_spikes(name, frames):
    graph = GRAPHS[name]
    samples = np.random.default_rng(0).poisson(0.3, (3, frames, *SHAPE)).astype(np.uint8)
    expected = TorchRuntime(on_norse(graph)).run(samples, spikes=True)
    assert all(0 < (spikes > 0).mean() < 1 for spikes in expected.spikes.values())
    integer = round_graph(lower(graph))
    for runtime in (on_onnx(lower(graph)), IntegerRuntime(integer)):
        output = runtime.run(samples, spikes=True)
        np.testing.assert_equal(output.spikes, expected.spikes)
        np.testing.assert_allclose(output.logits, expected.logits, atol=1e-4)
    assert_kernels_agree(integer, samples)
    assert_same(CRuntime(model_of(integer), SANITISED).run(samples, spikes=True), output)


@pytest.mark.parametrize("target", ["lava", "netx", "nir", "speck"])
def test_the_other_targets_refuse_it_by_name(target):
    hard = GRAPHS["spikes, one part twice"].rewritten(
        lambda node, _: (
            replace(node, neuron=Lif(1.0, 6.5, "hard")) if isinstance(node, Neurons) else node
        )
    )
    with pytest.raises(ExportError, match=r"cat(:| is) a Concat node, which .* doesn't take"):
        lower_for_targets(lower(hard), [target])


@pytest.mark.parametrize("other", [INPUT, "mean"])
def test_parts_of_different_scales_run_only_in_floats(other):
    mean = Pool("mean", "b", "average", 3, 1, 1)
    channels = 3 + (2 if other == INPUT else 10)
    graph = lower(graph_of(*BRANCHES, mean, Concat("cat", ("a", other)), channels=channels))
    assert list(lower_for_targets(graph, []).by_target) == ["onnx"]
    with pytest.raises(ExportError, match="cat concatenates values of different scales"):
        round_graph(graph)


def two_branches(join):
    def step(m, x):
        return join(m.fire("lif", m.narrow(x), "a"), m.fire("lif", m.wide(x), "b"))

    with torch.random.fork_rng():
        torch.manual_seed(0)
        convs = {"narrow": nn.Conv2d(1, 3, 1), "wide": nn.Conv2d(1, 5, 3, padding=1)}
    return Net(step, lif=snn.LIFBoxCell(snn.LIFBoxParameters(tau_mem_inv=500.0)), **convs)


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: torch.cat([a, b], 1),
        lambda a, b: torch.concatenate((b, a), axis=-3),
        lambda a, b: torch.concat([a.flatten(1), b.mean((2, 3))], dim=1),
    ],
)
def test_a_traced_module_gives_the_values_of_torch_cat(join):
    module = two_branches(join)
    graph = trace(module, (1, 4, 4), STEPS)
    frames = 8 * torch.rand(2, STEPS, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = torch.stack([module(frame) for frame in frames.transpose(0, 1)])
        found = dict(on_norse(graph).responses(frames, STEPS))[graph.output]
    assert expected.std() > 0
    torch.testing.assert_close(found.reshape(expected.shape), expected)


def test_a_module_with_torch_cat_learns_and_verifies_as_c(tmp_path):
    def step(m, x):
        parts = [m.fire("lif", branch(x), str(i)) for i, branch in enumerate(m.branches)]
        return m.fire("lif", m.mix(torch.cat(parts, dim=1)))

    def conv(*sizes, **options):
        return nn.Sequential(nn.Conv2d(*sizes, **options), nn.BatchNorm2d(sizes[1]))

    with torch.random.fork_rng():
        torch.manual_seed(0)
        branches = nn.ModuleList([conv(1, 6, 3), conv(1, 6, 3)])
        lif = snn.LIFBoxCell(snn.LIFBoxParameters(tau_mem_inv=500.0, v_th=0.5))
        module = Net(step, branches=branches, mix=conv(12, 32, 6), lif=lif)
    settings = {"tasks": [[0, 1], [2, 3]], "epochs": 3, "method": "er", "deploy": "integer,c"}
    metrics = staer.train("digits", tmp_path / "run", network=module, **settings)
    assert metrics["runtimes"]["c"]["class_il"]["faa"] > 80
    assert staer.verify(tmp_path / "run", "digits", "c", samples=8).passed
    assert not staer.fit(tmp_path / "run", "loihi2", "digits", samples=2).fits
    assert "Concat node" in staer.report(tmp_path / "run").read_text()
