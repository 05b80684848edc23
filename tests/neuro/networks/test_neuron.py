import numpy as np
import pytest
import snntorch
import torch
from norse.torch import LIFBoxCell, LIFBoxParameters
from norse.torch.functional.reset import reset_value
from torch import nn

from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.kernels import fused, maps
from staer_neuro.networks.kernels.fused import FusedKernel
from staer_neuro.networks.kernels.neuron import SURROGATES, Neuron
from staer_neuro.networks.kernels.plain import LifCell, PlainKernel
from staer_neuro.recipe import NetworkSettings

FAST = [FusedKernel, fused.NativeKernel]


def spikes_of(cell, currents):
    state, train = None, []
    for current in currents:
        spikes, state = cell(current, state)
        train.append(spikes)
    return torch.stack(train)


def test_a_constant_input_gives_the_thesis_trace():
    cell, state, potentials, train = LifCell(Neuron(reset="soft")), None, [], []
    for _ in range(4):
        spikes, state = cell(torch.ones(1), state)
        potentials.append(state.v.item() + 2 * spikes.item())  # before the reset
        train.append(spikes.item())
    assert potentials == [1, 1.5, 0.75, 1.375]
    assert train == [0, 1, 0, 1]


def test_a_hard_reset_forgets_the_excess():
    currents = torch.tensor([[5.0], [0.0], [1.0], [0.6]])
    assert spikes_of(LifCell(Neuron(reset="hard")), currents).ravel().tolist() == [1, 0, 0, 1]


def test_the_soft_reset_gives_snntorchs_spikes():
    currents = torch.randn(8, 4000, generator=torch.Generator().manual_seed(0)) + 0.5
    peer = snntorch.Leaky(beta=0.5)
    expected = torch.stack([peer(current)[0] for current in currents])
    assert torch.equal(spikes_of(LifCell(Neuron(reset="soft")), currents), expected)


def test_the_c_kernel_compiles():
    assert maps.are_available(), "The tests need a C compiler."


@pytest.mark.parametrize("kernel", [PlainKernel, *FAST])
@pytest.mark.parametrize("reset", ["hard", "soft"])
@pytest.mark.parametrize(("decay", "threshold"), [(0.5, 1.0), (0.75, 0.625)])
def test_every_kernel_gives_the_spikes_of_norses_box_cell(kernel, reset, decay, threshold):
    def subtract(spikes, potential, *_):
        return potential - spikes * (threshold / decay)

    parameters = LIFBoxParameters(
        tau_mem_inv=torch.tensor(1 - decay),
        v_th=torch.tensor(threshold),
        reset_method=reset_value if reset == "hard" else subtract,
    )
    # Sixteenths add exactly, and often land on the threshold itself.
    currents = torch.randint(-8, 24, (6, 4, 5, 7, 3), generator=torch.Generator().manual_seed(0))
    expected = spikes_of(LIFBoxCell(parameters, dt=1.0), currents / 16 / (1 - decay))

    unchanged = nn.BatchNorm2d(5, eps=2**-10).eval()
    unchanged.running_var -= unchanged.eps
    ours = kernel(Neuron(decay, threshold, reset))
    spikes = ours(currents.flatten(0, 1) / 16, unchanged, None, 6, False)
    assert torch.equal(spikes, expected.flatten(0, 1)) and 0.1 < spikes.mean() < 0.9


@pytest.mark.parametrize(
    ("surrogate", "expected"),
    [
        ("arctan", 1 / (1 + (np.pi / 4) ** 2)),
        ("sigmoid", 4 * np.e / (1 + np.e) ** 2),
        ("triangle", 0.75),
        ("straight-through", 1),
    ],
)
def test_surrogates_at_a_quarter_above_the_threshold(surrogate, expected):
    current = torch.tensor([1.25], requires_grad=True)
    LifCell(Neuron(surrogate=surrogate, slope=SURROGATES[surrogate]))(current)[0].backward()
    assert current.grad.item() == pytest.approx(expected)


@pytest.mark.parametrize("kernel", FAST)
@pytest.mark.parametrize("reset", ["hard", "soft"])
@pytest.mark.parametrize("surrogate", SURROGATES)
@pytest.mark.parametrize("form", ["static", "shortcut", "spikes as shortcut", "frozen"])
def test_fast_kernels_give_the_plain_kernels_spikes_and_gradients(kernel, reset, surrogate, form):
    neuron, steps = Neuron(0.6, 0.8, reset, surrogate, SURROGATES[surrogate]), 3

    def results(kind):
        rng, shape = torch.Generator().manual_seed(1), (48 if "spikes" in form else 5, 7, 3)
        norm = nn.BatchNorm2d(shape[0]).train(form != "frozen")
        drive = torch.randn(2 if form == "static" else 6, *shape, generator=rng).requires_grad_()
        shortcut = torch.rand(6, *shape, generator=rng)
        shortcut = (shortcut.round() if "spikes" in form else shortcut).requires_grad_()
        given = shortcut if "shortcut" in form else None
        spikes = kind(neuron)(drive, norm, given, steps, form == "static")
        (spikes * torch.randn(spikes.shape, generator=rng)).sum().backward()
        return spikes, drive.grad, shortcut.grad, norm.weight.grad, norm.bias.grad, norm.running_var

    (spikes, *rest), (expected_spikes, *expected) = results(kernel), results(PlainKernel)
    assert torch.equal(spikes, expected_spikes) and 0.05 < spikes.mean() < 0.95
    torch.testing.assert_close(rest, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kernel", FAST)
@pytest.mark.parametrize("reset", ["hard", "subtract"])
@pytest.mark.parametrize("surrogate", SURROGATES)
@pytest.mark.parametrize("static", [False, True])
def test_fast_kernels_keep_a_current_and_need_no_norm(kernel, reset, surrogate, static):
    neuron = Neuron(0.9, 2.5, reset, surrogate, SURROGATES[surrogate], 2.5, current_decay=0.8)

    def results(kind):
        rng = torch.Generator().manual_seed(1)
        drive = torch.randn(2 if static else 12, 5, 7, 3, generator=rng).requires_grad_()
        spikes = kind(neuron)(drive, None, None, 6, static)
        (spikes * torch.randn(spikes.shape, generator=rng)).sum().backward()
        return spikes, drive.detach(), drive.grad

    found, expected = results(kernel), results(PlainKernel)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert 0.05 < expected[0].mean() < 0.95


def test_each_of_several_spikes_has_the_surrogate_around_it():
    current = torch.tensor([-1, 0.375, 0.5, 0.625, 1.125, 1.375, 1.75, 4], requires_grad=True)
    neuron = Neuron(1.0, 0.5, "subtract", "triangle", 1.0, unit=0.5, max_spikes=3)
    spikes, state = LifCell(neuron)(current)
    spikes.sum().backward()
    assert spikes.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert state.v.tolist() == [-1, 0.375, 0, 0.125, 0.125, 0.375, 0.25, 2.5]
    assert current.grad.tolist() == [0, 1.5, 2, 1.5, 1.5, 1.5, 1, 0]


@pytest.mark.parametrize("kernel", [PlainKernel, *FAST])
def test_small_inputs_in_bf16_still_add_up_to_a_spike(kernel):
    drive = torch.full((1, 1, 1, 1), 2**-9, dtype=torch.bfloat16)  # lost on 0.5, in bf16
    spikes = kernel(Neuron(decay=1.0))(drive, None, None, 520, True)
    assert spikes.dtype == drive.dtype and spikes.ravel().nonzero().tolist() == [[512]]


def test_a_built_in_network_takes_its_floor_in_thresholds():
    settings = NetworkSettings(width=1, threshold=0.5, floor=-2, max_spikes=4)
    neurons = graph_for(settings, (1, 8, 8)).neurons.values()
    assert {(each.floor, each.max_spikes) for each in neurons} == {(-1, 4)}


@pytest.mark.parametrize("kernel", FAST)
def test_bf16_stays_near_fp32(kernel):
    drive = torch.randn(8, 16, 6, 6, generator=torch.Generator().manual_seed(0)).bfloat16()
    answers = []
    for kind, given in ((kernel, drive.clone()), (PlainKernel, drive.float())):
        spikes = kind(Neuron())(given.requires_grad_(), nn.BatchNorm2d(16), None, 2, False)
        (spikes * drive).sum().backward()
        answers.append((spikes.float(), given.grad.float().ravel()))
    assert (answers[0][0] == answers[1][0]).float().mean() > 0.995
    assert torch.cosine_similarity(answers[0][1], answers[1][1], dim=0) > 0.999


def test_resnet19_has_the_thesis_parameter_count():
    network = on_norse(graph_for(NetworkSettings(width=128), (1, 28, 28)))
    network.grow_head(10, np.random.default_rng(0))
    assert sum(parameter.numel() for parameter in network.parameters()) == 12_566_912


def test_a_growing_head_keeps_the_old_logits():
    network = on_norse(graph_for(NetworkSettings(width=4, steps=2), (1, 9, 5))).train()
    rng = np.random.default_rng(0)
    samples = rng.integers(0, 256, (3, 1, 1, 9, 5), np.uint8)
    network.grow_head(2, rng)
    before = network(samples)
    network.grow_head(5, rng)
    assert before.abs().sum() > 0 and network(samples).shape == (3, 2, 5)
    torch.testing.assert_close(network(samples)[..., :2], before)
