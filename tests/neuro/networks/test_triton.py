"""The Triton kernels: on a GPU if there is one, and otherwise in Triton's interpreter."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from gpus import triton_device
from staer_neuro.networks.kernels import table
from staer_neuro.networks.kernels.neuron import SURROGATES, Neuron
from staer_neuro.networks.kernels.softdtw import divergence, soft_dtw
from staer_neuro.networks.kernels.table import PLAIN, TORCH

STEPS = 3


@pytest.fixture
def device():
    return triton_device()


@pytest.fixture
def kernels(device):
    return table.triton_kernels()


def layer_results(run, device, shape, form, dtype=torch.float32, rounded_to=torch.float32):
    """The spikes, then every gradient and statistic, of `run(drive, norm, shortcut, logits)`."""
    rng = torch.Generator().manual_seed(1)

    def drawn(*size):
        return torch.randn(size, generator=rng).to(rounded_to).float().to(device).requires_grad_()

    norm = nn.BatchNorm2d(shape[1]).train(form != "frozen").to(device)
    norm.weight.data, norm.bias.data = 1 + drawn(shape[1]).data / 4, drawn(shape[1]).data / 4
    norm.running_mean.data = drawn(shape[1]).data / 4
    rows = shape[0] * (1 if form == "static" else STEPS)
    inputs = drawn(rows, *shape[1:]), drawn(rows, *shape[1:]), drawn(4, shape[1], 1, 1)
    shortcut = inputs[1].to(dtype) if form == "shortcut" else None
    spikes = run(inputs[0].to(dtype), None if form == "bare" else norm, shortcut, inputs[2])
    (spikes * drawn(*spikes.shape)).sum().backward()
    gradients = [each.grad for each in (*inputs, *norm.parameters()) if each.grad is not None]
    return [each.float().cpu() for each in (spikes, *gradients, *norm.buffers())]


def lif(kernels, neuron, form):
    return lambda *inputs: kernels.lif(neuron)(*inputs[:3], STEPS, form == "static")


def adaptive(kernels, neuron, form):
    return lambda *inputs: kernels.adaptive(*inputs[:3], STEPS, inputs[3].sigmoid(), neuron)


def assert_same(found, expected, tolerance=1e-5):
    assert torch.equal(found[0], expected[0]) and 0.05 < found[0].mean() < 0.95
    for ours, plain in zip(found[1:], expected[1:], strict=True):
        torch.testing.assert_close(ours, plain, rtol=0, atol=tolerance * plain.abs().max())


@pytest.mark.parametrize(
    ("layer", "form", "shape", "reset", "surrogate", "current_decay"),
    [
        (lif, "shortcut", (2, 37, 7, 3), "hard", "arctan", 0),
        (lif, "shortcut", (3, 1, 4, 3), "subtract", "straight-through", 0.8),
        (lif, "static", (2, 5, 7, 3), "soft", "sigmoid", 0),
        (lif, "static", (2, 16, 1, 3), "hard", "triangle", 0.8),
        (lif, "frozen", (1, 32, 4, 8), "soft", "arctan", 0.8),
        (lif, "bare", (4, 10, 1, 1), "subtract", "triangle", 0),
        (adaptive, "normed", (35, 33, 1, 1), "hard", "arctan", 0),
        (adaptive, "shortcut", (2, 5, 3, 2), "hard", "triangle", 0),
        (adaptive, "frozen", (9, 4, 1, 1), "hard", "sigmoid", 0),
        (adaptive, "bare", (9, 4, 1, 1), "hard", "straight-through", 0),
    ],
)
def test_neurons_give_the_plain_cells_spikes_and_gradients(
    kernels, device, layer, form, shape, reset, surrogate, current_decay
):
    neuron = Neuron(0.6, 0.4, reset, surrogate, SURROGATES[surrogate], 0.8, current_decay)
    found = layer_results(layer(kernels, neuron, form), device, shape, form)
    assert_same(found, layer_results(layer(PLAIN, neuron, form), "cpu", shape, form))


@pytest.mark.parametrize("layer", [lif, adaptive])
def test_bf16_is_only_the_storage(kernels, device, layer):
    neuron, case = Neuron(threshold=0.4), ((2, 16, 3, 3), "shortcut")
    found = layer_results(layer(kernels, neuron, ""), device, *case, torch.bfloat16, torch.bfloat16)
    expected = layer_results(layer(PLAIN, neuron, ""), "cpu", *case, rounded_to=torch.bfloat16)
    assert_same(found, expected, tolerance=2e-2)


@pytest.mark.parametrize(("programs", "pixels"), [(2, 100), (512, 1060)])
def test_sums_cover_many_tiles_of_a_program_and_many_programs(
    kernels, device, monkeypatch, programs, pixels
):
    monkeypatch.setattr("staer_neuro.networks.kernels.gpu.neurons._PROGRAMS", programs)
    neuron, case = Neuron(threshold=0.4), ((1, 2, pixels, 1), "static")
    found = layer_results(lif(kernels, neuron, "static"), device, *case)
    assert_same(found, layer_results(lif(PLAIN, neuron, "static"), "cpu", *case))


def test_a_second_derivative_is_refused_rather_than_wrong(kernels, device):
    drive = torch.ones(2, 1, 1, 1, device=device, requires_grad=True)
    spikes = kernels.lif(Neuron())(drive, None, None, 2, False)
    (slope,) = torch.autograd.grad(spikes.square().sum(), drive, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        slope.sum().backward()


@pytest.mark.parametrize(
    ("rows", "columns", "classes", "spread"),
    [(1, 1, 1, 1), (2, 1, 3, 1), (2, 4, 20, 1), (6, 3, 4, 30)],
)
def test_the_divergence_and_its_gradients_are_numpys(
    kernels, device, rows, columns, classes, spread
):
    def results(kernel, device, dtype):
        rng = np.random.default_rng(0)
        arrays = (rng.normal(0, spread, (2, n, classes)) for n in (rows, columns))
        x, y = (torch.tensor(a, dtype=dtype, device=device, requires_grad=True) for a in arrays)
        values = divergence(x, y, 0.7, kernel)
        (values[0] - 2 * values[1]).backward()
        return [each.double().cpu() for each in (values, x.grad, y.grad)]

    found = results(kernels.soft_dtw, device, torch.float32)
    expected = results(soft_dtw, "cpu", torch.float64)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5 * spread)


def test_every_kernel_compiles_for_an_h100_once_for_all_sizes_and_without_atomics(device, tmp_path):
    variables = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("compile_for_gpu.py")]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, later = json.loads(done.stdout).values()
    names = {"moments", "fire", "through_time", "through_norm", "sum_paths", "hand_back"}
    assert {each["name"] for each in first} == names
    assert any("bf16" in each["ptx"] for each in first)
    assert not any(re.search(r"\b(atom|red)\.", each["ptx"]) for each in first)
    assert [each["name"] for each in later] == []


def checked(device, dtype=torch.float32):
    return table._checked_triton.__wrapped__(device, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_self_check_passes_the_kernels_in_silence(kernels, device, dtype, caplog):
    assert checked(device, dtype) == kernels and not caplog.text


def test_a_wrong_kernel_is_replaced_by_torchs_with_a_note(kernels, device, monkeypatch, caplog):
    import triton

    from staer_neuro.networks.kernels.gpu import programs

    @triton.jit
    def steeper(excess, kind, slope, height):
        return 0.5 * slope / (1 + 2.5 * slope * excess * slope * excess)  # (π/2)² is 2.467

    monkeypatch.setitem(globals(), "tl", triton.language)  # the interpreter looks for it there
    monkeypatch.setattr(programs, "_surrogate", steeper)
    # The program is made anew, or a GPU would run the code that it has compiled already.
    monkeypatch.setattr(programs, "through_time", triton.jit(programs.through_time.fn))
    assert checked(device) is TORCH
    assert "the input gradient of LIF neurons with a shortcut differs" in caplog.text


def test_without_triton_torchs_kernels_are_used_with_a_note(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "staer_neuro.networks.kernels.gpu.neurons", raising=False)
    assert checked(torch.device("cpu")) is TORCH
    assert "ModuleNotFoundError" in caplog.text and "Training uses torch's operators" in caplog.text
