import numpy as np
import pytest
import torch

from staer_export.graph import AdaptiveLif
from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.build import on_norse, reference_network, training_network, weights_of
from staer_neuro.networks.executor import played_in
from staer_neuro.networks.kernels import dense
from staer_neuro.networks.kernels.adaptive import AdaptiveNeurons
from staer_neuro.networks.kernels.neuron import Neuron, NeuronState
from staer_neuro.networks.kernels.table import PLAIN, TORCH, C
from staer_neuro.recipe import Recipe

FORMS = {"plain": PLAIN, "torch": TORCH, "c": C}
DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available()


def temporal(device="cpu", **settings):
    usual = {"network": "temporal", "steps": 20, "mean": [128], "std": [70], "precision": "fp32"}
    recipe = Recipe.load(**usual | settings)
    network = training_network(recipe, graph_for(recipe, (6, 1, 1)), torch.device(device))
    network.grow_head(3, np.random.default_rng(0))
    return network.train()


def signals(count, steps=20):
    return np.random.default_rng(1).integers(256, size=(count, steps, 6, 1, 1), dtype=np.uint8)


@pytest.mark.parametrize("form", FORMS)
def test_a_steady_current_makes_a_neuron_fire_ever_more_slowly(form):
    # By hand: u is 1.5, 1.25, 1.0625, 0.921875, 1.373…, and w after them 0.5, 0.875, 1.156, 0.98.
    neurons = AdaptiveNeurons(AdaptiveLif(0.5, 0.75, 0.5, 2.0), 1, Neuron(), FORMS[form].adaptive)
    spikes = neurons(torch.full((5, 1, 1, 1), 3.0), None, None, 5, False)
    assert spikes.flatten().tolist() == [1, 1, 1, 0, 1]
    state = NeuronState()
    neurons(torch.full((4, 1, 1, 1), 3.0), None, None, 4, False, state)
    assert (state.potential.item(), state.current.item()) == pytest.approx((0.921875, 0.982421875))


@pytest.mark.parametrize("surrogate", ["arctan", "triangle"])
@pytest.mark.parametrize("width", [5, 32])
@pytest.mark.parametrize(("device", "compiled"), [(d, c) for d in DEVICES for c in (True, False)])
def test_the_fused_kernels_give_the_gradients_of_norses_cell(device, compiled, width, surrogate):
    def gradients(network):
        network(signals(32)).square().sum().backward()
        found = {name: parameter.grad.cpu() for name, parameter in network.named_parameters()}
        return found | {name: buffer.cpu() for name, buffer in network.named_buffers()}

    settings = {"width": width, "surrogate": surrogate, "threshold": 0.8}
    expected = gradients(temporal(kernel="plain", **settings))
    found = gradients(temporal(device, kernel="fast", compiled=compiled, **settings))
    for name, gradient in expected.items():
        torch.testing.assert_close(found[name], gradient, rtol=0, atol=1e-4 * gradient.abs().max())
    assert expected["nodes.layer1.decay_logits"].all() and expected["nodes.layer1.adaptation"].all()


@pytest.mark.parametrize("rate", [0.1, 0.6])
@pytest.mark.parametrize("rows", [640, 515])
def test_a_dense_layer_of_spikes_gives_torchs_products(rate, rows):
    generator = torch.Generator().manual_seed(0)
    spikes = (torch.rand(rows, 80, generator=generator) < rate).float().requires_grad_()
    weight = torch.randn(144, 80, generator=generator, requires_grad=True)

    def products(multiply):
        sums = multiply(spikes, weight)
        return sums, *torch.autograd.grad(sums.square().sum(), (spikes, weight))

    expected = products(torch.nn.functional.linear)
    torch.testing.assert_close(products(dense.multiply), expected, rtol=1e-4, atol=1e-2)


def test_learnt_constants_reach_the_graph_and_come_back_from_it():
    network = temporal(width=8)
    before = network.graph().neurons["layer2"]
    optimiser = torch.optim.Adam(network.parameters(), 0.1)
    network(signals(8)).square().sum().backward()
    optimiser.step()
    graph = network.graph()
    for name in ("decay", "adaptation_decay", "coupling", "jump"):
        assert (getattr(graph.neurons["layer2"], name) != getattr(before, name)).all()
    expected = reference_network(graph, weights_of(network)).train()(signals(4))
    torch.testing.assert_close(on_norse(graph).train()(signals(4)), expected)
    assert expected.any()


def test_freezing_a_layer_holds_its_constants_too():
    network = temporal(width=8)
    network.freeze(1)
    learnt = {name for name, _ in network.named_parameters() if "decay_logits" in name}
    assert learnt == {"nodes.layer2.decay_logits", "nodes.layer3.decay_logits"}


def test_a_signal_is_played_faster_or_slower_at_the_same_level():
    ramp = np.array([0, 40, 80, 120], np.uint8).reshape(1, 4, 1, 1, 1)
    assert played_in(ramp, 2).ravel().tolist() == [20, 100]
    assert played_in(ramp, 8).ravel().tolist() == [0, 10, 30, 50, 70, 90, 110, 120]
    network = temporal(steps=4, width=4)
    assert network.frames(ramp).ravel().tolist() == [0, 40, 80, 120]
    assert np.array_equal(network.frames(ramp, 8), played_in(ramp, 8))


@pytest.mark.parametrize("coupling", [-5.0, 40.0])
def test_gradients_stay_bounded_whatever_adaptation_is_learnt(coupling):
    neurons = AdaptiveNeurons(AdaptiveLif(0.3, 0.6, coupling, 30.0), 1, Neuron(), TORCH.adaptive)
    drive = torch.rand(200, 1, 1, 1, generator=torch.Generator().manual_seed(0)).requires_grad_()
    neurons(4 * drive, None, None, 200, False).sum().backward()
    assert 0 < drive.grad.abs().max() < 100
