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
    Dense,
    Flatten,
    Graph,
    Lif,
    LinearHead,
    Neurons,
    Norm,
    Pool,
    Readout,
    Standardise,
)
from staer_neuro.networks.build import NETWORKS, graph_for, on_norse
from staer_neuro.networks.executor import Network
from staer_neuro.networks.kernels.fused import FusedKernel
from staer_neuro.networks.kernels.native import NativeKernel
from staer_neuro.networks.kernels.neuron import Neuron
from staer_neuro.networks.schedule import schedule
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
@pytest.mark.parametrize("seed", range(8))
def test_any_graph_trains_on_the_fast_kernels_as_on_norse(kernel, seed):
    graph = random_network(seed)

    def gradients(network):
        network.train()(samples_for(graph, seed)).square().sum().backward()
        return {name: parameter.grad for name, parameter in network.named_parameters()}

    fast = Network(graph, lambda lif: kernel(Neuron.of(lif, "arctan", 2.0, lif.threshold)))
    expected = gradients(on_norse(graph))
    largest = max(gradient.abs().max() for gradient in expected.values())
    torch.testing.assert_close(gradients(fast), expected, rtol=1e-3, atol=1e-4 * largest)
    assert next(g for name, g in expected.items() if name != "head").any()


@pytest.mark.parametrize("network", NETWORKS)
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
