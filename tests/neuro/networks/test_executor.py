"""One executor for any graph, held to Norse's own cells and to plain torch modules."""

import norse.torch as norse
import numpy as np
import pytest
import torch
from torch import nn

from networks import random_network, samples_for
from staer_export.graph import (
    INPUT,
    Add,
    Conv,
    Delay,
    Dense,
    Dropout,
    Flatten,
    Graph,
    Lif,
    LinearHead,
    Neurons,
    Norm,
    Pool,
    Readout,
    Scale,
    Standardise,
)
from staer_neuro.networks.architectures import NETWORKS, graph_for
from staer_neuro.networks.build import frozen, on_norse, weights_of
from staer_neuro.networks.executor import Network
from staer_neuro.networks.kernels.fused import FusedKernel, NativeKernel
from staer_neuro.networks.kernels.neuron import Neuron
from staer_neuro.networks.runtime import trained_runtime
from staer_neuro.networks.schedule import Cycle, schedule
from staer_neuro.recipe import NetworkSettings

STEPS = 12
HALF, QUARTER = torch.tensor(0.5), torch.tensor(0.25)


def outputs(input_shape, channels, frames, *nodes):
    """The last node's mean over positions, `[T, B, channels]`, for `frames` at each step."""
    graph = Graph(input_shape, STEPS, nodes, LinearHead(np.eye(channels, dtype="f4")), 1.0)
    halves = np.stack([frames, 0 * frames], axis=1).reshape(2 * STEPS, *frames.shape[1:])
    return on_norse(graph)(halves.swapaxes(0, 1)).detach().transpose(0, 1)


def stepped(module, inputs):
    state, results = None, []
    for step in inputs:
        result, state = module(step, state)
        results.append(result)
    return torch.stack(results).detach()


@pytest.mark.parametrize(
    ("neuron", "cell", "gain"),  # Norse scales a leaky neuron's input by its leak
    [
        (Lif(1.0, 1.0, "hard"), norse.IAFCell(dt=1.0), 1),
        (Lif(0.75, 1.0, "hard"), norse.LIFBoxCell(norse.LIFBoxParameters(QUARTER), dt=1.0), 4),
        (Lif(0.75, 1.0, "hard", 0.5), norse.LIFCell(norse.LIFParameters(HALF, QUARTER), dt=1.0), 4),
        (Readout(0.75), norse.LIBoxCell(norse.LIBoxParameters(QUARTER), dt=1.0), 4),
        (Readout(0.75, 0.5), norse.LICell(norse.LIParameters(HALF, QUARTER), dt=1.0), 4),
    ],
    ids=["if", "lif", "current-based", "readout", "current-based readout"],
)
def test_each_neuron_is_norses_cell(neuron, cell, gain):
    frames = np.random.default_rng(0).integers(0, 24, (STEPS, 3, 50, 1, 1), np.uint8)
    scaled = Standardise("scaled", INPUT, np.full(50, 8, "f4"), np.full(50, 16, "f4"))
    found = outputs((50, 1, 1), 50, frames, scaled, Neurons("cells", "scaled", neuron))
    expected = stepped(cell, (torch.tensor(frames[..., 0, 0]).float() - 8) / 16 * gain)
    torch.testing.assert_close(found, expected)
    assert expected.std() > 0.2


def test_a_graph_computes_what_the_same_torch_modules_do():
    torch.manual_seed(0)
    conv, dense = nn.Conv2d(4, 6, (2, 3), (1, 2), (1, 0), groups=2), nn.Linear(6 * 2 * 2, 5)
    peer = norse.SequentialState(
        conv,
        norse.IAFCell(dt=1.0),
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d((2, 1)),
        nn.Flatten(),
        dense,
    )
    frames = np.random.default_rng(0).integers(0, 2, (STEPS, 3, 4, 7, 9), np.uint8)
    conv_arrays, dense_arrays = (
        [p.detach().numpy() for p in m.parameters()] for m in (conv, dense)
    )
    found = outputs(
        (4, 7, 9),
        5,
        frames,
        Conv("conv", INPUT, *conv_arrays, (1, 2), (1, 0), 2),
        Neurons("cells", "conv", Lif(1.0, 1.0, "hard")),
        Pool("max", "cells", "max", 3, 2, 1),
        Pool("mean", "max", "average", (2, 1), (2, 1)),
        Flatten("flat", "mean"),
        Dense("dense", "flat", *dense_arrays),
    )
    expected = stepped(peer, torch.tensor(frames).float())
    torch.testing.assert_close(found, expected)
    assert expected.std(dim=0).min() > 0


@pytest.mark.parametrize("kernel", [FusedKernel, NativeKernel])
@pytest.mark.parametrize("seed", range(12))
def test_any_graph_trains_on_the_fast_kernels_as_on_norse(kernel, seed):
    graph = random_network(seed, rich=seed >= 8)

    def gradients(network):
        network.train()(samples_for(graph, seed)).square().sum().backward()
        return {name: parameter.grad for name, parameter in network.named_parameters()}

    fast = Network(graph, lambda lif, _: kernel(Neuron.of(lif, "arctan", 2.0, lif.threshold)))
    expected = gradients(on_norse(graph))
    largest = max(gradient.abs().max() for gradient in expected.values())
    torch.testing.assert_close(gradients(fast), expected, rtol=1e-3, atol=1e-4 * largest)
    assert next(g for name, g in expected.items() if name != "head").any()


# One's norm is not plain BN, and the other's sums are read twice.
@pytest.mark.parametrize("network", sorted({*NETWORKS} - {"speck", "transformer"}))
def test_every_layer_of_a_built_in_network_goes_to_the_fused_kernel(network):
    operations = schedule(graph_for(NetworkSettings(network=network, width=2), (1, 28, 28)))
    assert all(each.norm for each in operations if isinstance(each.node, Neurons))
    assert not any(isinstance(each.node, Add) for each in operations)


def test_a_norm_that_is_read_twice_is_not_fused_away():
    ones, lif = np.ones(1, "f4"), Lif(0.5, 1.0, "hard")
    nodes = (
        Norm("norm", INPUT, ones, ones, 0 * ones, 0.75 * ones, 0.25),
        Neurons("cells", "norm", lif),
    )
    frames = np.full((STEPS, 1, 1, 1, 1), 2, np.uint8)
    assert (outputs((1, 1, 1), 1, frames, *nodes, Add("sum", ("norm", "cells"))) == 3 + 1).all()


@pytest.mark.parametrize(
    ("shape", "read"),
    [((1, 28, 28), (4, 7, 7)), ((2, 128, 128), (8, 8, 8)), ((3, 1, 5), (4, 1, 1))],
)
def test_convnet_pools_until_its_dense_layer_is_small(shape, read):
    graph = graph_for(NetworkSettings(network="convnet", width=2), shape)
    assert graph.shapes[graph.by_name["flat"].source] == read


def recurrent(threshold=1.0, norm=False):
    """Its delay comes first, as a front end may put it, though `forward` needn't wait for it."""
    forward, back = np.random.default_rng(0).normal(0, threshold, (2, 6, 6)).astype("f4")
    ones = np.ones(6, "f4")
    nodes = (
        Delay("past", "cells", (6, 1, 1), 2),
        Dense("forward", INPUT, forward),
        Dense("back", "past", back),
        Norm("scaled", "back", ones, 0 * ones, ones, 4 * ones)
        if norm
        else Scale("scaled", "back", 1),
        Add("sum", ("forward", "scaled")),
        Neurons("cells", "sum", Lif(0.75, threshold, "subtract")),
    )
    graph = Graph((6, 1, 1), STEPS, nodes, LinearHead(np.eye(6, dtype="f4")), 1.0)
    return on_norse(graph), np.random.default_rng(1).integers(0, 2, (5, 1, 6, 1, 1), np.uint8)


@pytest.mark.parametrize("threshold", [1.0, 0.1, 100.0])
def test_gradients_flow_through_a_cycle_in_units_of_the_threshold(threshold):
    network, samples = recurrent(threshold)
    network.train()(samples)[:, -1].sum().backward()

    layers = [network.by_name[name].weight for name in ("forward", "back")]
    forward, back = ((weight.detach() / threshold).requires_grad_() for weight in layers)
    x, v, train = torch.tensor(samples).float().flatten(1), 0, [torch.zeros(5, 6)] * 2
    for _ in range(STEPS):
        u = 0.75 * v + x @ forward.T + train[-2] @ back.T
        smooth = torch.atan(torch.pi * (u - 1)) / torch.pi
        train.append(smooth - smooth.detach() + (u > 1))
        v = u - train[-1].detach()
    train[-1].sum().backward()
    found = [weight.grad * threshold for weight in layers]
    torch.testing.assert_close(found, [forward.grad, back.grad], rtol=1e-3, atol=1e-4)
    assert back.grad.abs().max() > 0.5


def test_only_what_waits_for_a_later_node_goes_step_by_step():
    first, cycle = schedule(recurrent()[0].graph())
    assert first.node.name == "forward" and isinstance(cycle, Cycle)
    assert [each.node.name for each in cycle.operations] == ["back", "scaled", "sum", "cells"]


def test_a_norm_in_a_cycle_learns_with_its_stored_statistics():
    network, samples = recurrent(norm=True)
    expected, norm = network(samples), network.by_name["scaled"]
    (found := network.train()(samples)).sum().backward()
    assert torch.equal(found, expected) and (norm.running_var == 4).all()
    assert norm.weight.grad.any()


@pytest.mark.parametrize("whole_channels", [False, True])
def test_dropout_is_new_at_every_step_and_only_where_it_is_asked_for(whole_channels):
    nodes = (Dropout("dropped", INPUT, 0.25, whole_channels),)
    network = on_norse(Graph((50, 2, 3), 40, nodes, LinearHead(np.ones((1, 50), "f4")), 1.0))

    def values():
        return dict(network.activations(np.full((1, 1, 50, 2, 3), 3, np.uint8)))["dropped"]

    with network.train().dropping_out(np.random.default_rng(0)):
        dropped = values()
        with frozen(network):
            assert (values() == 3).all()
    assert (values() == 3).all()
    assert dropped.unique().tolist() == [0, 4] and dropped.mean() == pytest.approx(3, abs=0.1)
    assert not torch.equal(dropped[0], dropped[1])
    assert (dropped == dropped[..., :1, :1]).all() == whole_channels


def test_weights_go_back_to_their_nodes_whatever_those_are_called():
    names = ["fc_1", "0", "keys", "training", "lif1.lif", "a/b c", "a%2Fb%20c", ""]

    def chain(gains):
        links = zip(names, [INPUT, *names], gains, strict=False)
        nodes = tuple(Dense(name, x, np.full((1, 1), gain, "f4")) for name, x, gain in links)
        return Graph((1, 1, 1), 1, nodes, LinearHead(np.ones((1, 1), "f4")), 1.0)

    weights = weights_of(on_norse(chain(range(1, 9))))
    loaded = trained_runtime(chain([0] * 8), weights).network.graph()
    assert {n.name: n.weight.item() for n in loaded.nodes} == {n: i for i, n in enumerate(names, 1)}
    assert "nodes.fc_1.weight" in weights
