"""The compiled convolutions, held to torch's dense one in float64."""

import ctypes
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from learners import new_learner
from samples import patterns
from staer_datasets import Split
from staer_export.graph import INPUT, Conv, Window
from staer_neuro.learning.learner import learn_task
from staer_neuro.learning.machine import thread_count
from staer_neuro.networks.build import weights_of
from staer_neuro.networks.kernels import convolution, fused, maps
from staer_neuro.networks.kernels.convolution import convolve
from staer_neuro.networks.kernels.forms import AVX2, AVX512, AVX512_BF16, Forms, cheapest_forms
from staer_neuro.networks.kernels.neuron import Neuron
from staer_neuro.networks.operators import module_for

SPARSE, WINOGRAD = Forms("sparse", "sparse", "col2im"), Forms("winograd", "winograd", "winograd")
IN_REGISTERS = Forms("sparse3x3", "sparse3x3", "winograd")
TORCH, SAME = Forms(None, None, None), Window.of(3, 1, 1)
OURS = [SPARSE, IN_REGISTERS, WINOGRAD]
RATES = (0, 1, 0.01, 0.1, 0.3, 0.6, 0.95)
IMAGES = np.concatenate([patterns(8, kind, shape=(1, 1, 8, 8)) for kind in (0, 1)])


def random_case(seed, forms):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    window = SAME if forms == IN_REGISTERS else Window((3, 3), (1, 1), pair(0, 2))
    if forms.input_gradient != "winograd":
        window = Window(pair(1, 5), pair(1, 3), pair(0, 3))
    sides = np.maximum(pair(1, 19), np.subtract(window.size, np.multiply(window.padding, 2)))
    inputs, outputs = rng.choice([16, 32, 48, 80, 144], 2)
    x = rng.random((rng.integers(1, 7), inputs, *sides)) < RATES[seed % len(RATES)]
    weight = rng.normal(size=(outputs, inputs, *window.size))
    return torch.tensor(x).float(), torch.tensor(weight).float(), window


def assert_equals_dense(function, x, weight, window, bias=None):
    """In the result and in both gradients, to a share of the largest value of each."""

    def products(function, x, weight):
        result = function(x.requires_grad_(), weight.requires_grad_())
        later = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
        return result, *torch.autograd.grad(result, (x, weight), later.bfloat16().to(result.dtype))

    def dense(x, weight):
        return functional.conv2d(x, weight, bias, *window[1:])

    expected, found = products(dense, x.double(), weight.double()), products(function, x, weight)
    share = 1e-5 if x.dtype == torch.float32 else 3e-2
    assert found[0].dtype == x.dtype
    for ours, theirs in zip(found, expected, strict=True):
        allowed = share * theirs.abs().max().item()
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=allowed)


def check(seed, forms, monkeypatch, dtype=torch.float32):
    x, weight, window = random_case(seed, forms)
    monkeypatch.setattr(convolution, "cheapest_forms", lambda *_: forms)
    with thread_count(1 + seed % 3):
        assert_equals_dense(lambda *both: convolve(*both, window), x.to(dtype), weight, window)


def assert_gradient_is_dense(network, monkeypatch, ann=False):
    def gradient():
        model = new_learner(network=network, ann=ann, width=16, compiled=True).network
        model.grow_head(2, np.random.default_rng(0))
        model(IMAGES[6:10]).square().sum().backward()
        return torch.cat([each.grad.flatten() for each in model.parameters()])

    def backward_only(*arguments):
        """The last bit of a forward product could decide a spike, and with it the gradient."""
        return cheapest_forms(*arguments)._replace(forward=None)

    with monkeypatch.context() as patch:
        patch.setattr(convolution, "cheapest_forms", backward_only)
        ours = gradient()
        patch.setattr(convolution, "can_take", lambda *_: False)
        patch.setattr(fused, "packed", lambda _: None)
        dense = gradient()
    assert 0 < (ours - dense).norm() < 1e-4 * dense.norm()


@pytest.mark.parametrize("forms", [*OURS, TORCH], ids=lambda forms: forms.forward)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
def test_each_form_gives_the_dense_products_at_any_shape_and_rate(forms, dtype, monkeypatch):
    for seed in range(21 if dtype == torch.float32 else 7):
        check(seed, forms, monkeypatch, dtype)


@pytest.mark.parametrize("forms", OURS, ids=lambda forms: forms.forward)
@pytest.mark.parametrize("size", [(1, 70, 65), (2, 3, 300), (90, 2, 3)], ids=str)
def test_maps_that_take_several_bands_give_them_too(forms, size, monkeypatch):
    generator, (frames, *sides) = torch.Generator().manual_seed(0), size
    x = torch.rand(frames, 48, *sides, generator=generator).lt_(0.2)
    weight = torch.randn(16, 48, 3, 3, generator=generator)
    window = Window.of(3, 2, 1) if forms == SPARSE else SAME
    monkeypatch.setattr(convolution, "cheapest_forms", lambda *_: forms)
    for threads in (1, 2):
        with thread_count(threads):
            assert_equals_dense(lambda *both: convolve(*both, window), x, weight, window)


@pytest.mark.parametrize(
    ("flags", "costs"),
    [("-DLANES=4", AVX2), ("-DLANES=8", AVX2), ("-DLANES=16 -DUSES_PAIRS=1", AVX512_BF16)],
    ids=["neon", "avx2", "avx-512 with bf16"],
)
def test_the_instructions_of_other_processors_give_them_too(flags, costs, monkeypatch, request):
    # Optimising vectors that are wider than the processor's would take the compiler a minute.
    monkeypatch.setenv("CC", f"""sh -c 'cc "$@" -O0' cc -DEMULATED {flags}""")
    maps.library.cache_clear()
    request.addfinalizer(maps.library.cache_clear)
    assert convolution.costs_of(torch.bfloat16) == costs
    assert_gradient_is_dense("resnet19", monkeypatch)
    for seed in range(5):
        for forms in OURS:
            check(seed, forms, monkeypatch, torch.bfloat16 if seed >= 3 else torch.float32)


def test_without_a_system_compiler_the_extra_builds_the_kernels(tmp_path, monkeypatch, request):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    maps.library.cache_clear()
    request.addfinalizer(maps.library.cache_clear)
    assert maps.are_available()
    assert_gradient_is_dense("resnet19", monkeypatch)
    for forms in OURS:
        check(4, forms, monkeypatch, torch.bfloat16), check(5, forms, monkeypatch)


@pytest.mark.skipif(sys.platform != "linux", reason="torch has OpenMP there")
def test_the_kernels_run_on_torchs_threads():
    assert ctypes.c_void_p.in_dll(maps.library("lif"), "start_team").value


@pytest.mark.parametrize("odd", [1, 2, 0.25, -1])
@pytest.mark.parametrize(("inputs", "stride"), [(32, 1), (32, 2), (24, 1)])
def test_a_layer_takes_any_values_a_bias_and_weights_not_its_own(odd, inputs, stride):
    generator = torch.Generator().manual_seed(0)
    weight, bias = torch.randn(32, inputs, 3, 3, generator=generator), torch.arange(32.0)
    node = Conv("conv", INPUT, np.zeros_like(weight.numpy()), bias.numpy(), stride, 1)
    x = torch.rand(3, inputs, 9, 9, generator=generator).lt_(0.05)
    x[-1, -1, -1, -1] = odd
    layer = module_for(node, torch.float32, compiled=True)
    assert_equals_dense(layer, x, weight, node.window, bias.double())


@pytest.mark.parametrize(
    ("window", "side", "rate", "costs", "expected"),
    [
        (SAME, 28, 0.05, AVX2, Forms("sparse", "sparse", "winograd")),
        (SAME, 28, 0.05, AVX512, IN_REGISTERS),
        (Window.of(3, 1, 0), 30, 0.05, AVX512, Forms("sparse", "sparse", "winograd")),
        (SAME, 28, 0.5, AVX2, WINOGRAD),
        (SAME, 28, 0.5, AVX512, WINOGRAD),
        (SAME, 28, None, AVX2, WINOGRAD),
        (SAME, 1, None, AVX2, TORCH),
        (Window.of(3, 1, 3), 28, None, AVX2, TORCH),
        (Window.of(5, 2, 2), 28, 0.2, AVX2, SPARSE),
        (Window.of(5, 2, 2), 28, 0.9, AVX2, Forms(None, None, "col2im")),
        (Window.of(5, 2, 2), 28, 0.35, AVX512_BF16, Forms(None, None, "col2im")),
    ],
)
def test_the_forms_follow_the_rate_the_shape_and_the_processor(window, side, rate, costs, expected):
    result = 64, *window.positions((64, side, side))
    assert cheapest_forms(64, result, window, rate, costs) == expected


def test_a_layers_bits_are_its_spikes_until_those_are_changed():
    drive = torch.randn(4, 16, 3, 5, generator=torch.Generator().manual_seed(0))
    spikes = fused.NativeKernel(Neuron())(drive, None, None, 2, False)
    for _ in range(2):
        bits, rate = maps.packed(spikes)
        assert torch.equal(maps.unpacked(bits, spikes.shape, spikes.dtype), spikes)
        assert 0 < rate == pytest.approx(spikes.mean().item())
        spikes[:2] = 1 - spikes[:2]
    assert maps.packed(spikes.mul_(2)) is None


def test_nan_is_not_mistaken_for_a_spike_or_for_silence():
    x = torch.zeros(1, 16, 4, 4)
    x[0, 3, 1, 1] = torch.nan
    assert convolve(x, torch.ones(16, 16, 3, 3), SAME)[0, :, 1, 1].isnan().all()


def test_a_pass_keeps_no_spikes_but_as_bits():
    def kept_spikes(**settings):
        network, found = new_learner(width=16, steps=2, **settings).network, []

        def note(tensor):
            found.append(tensor.ndim == 4 and tensor.unique().tolist() == [0, 1])
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(IMAGES)
        return sum(found)

    assert kept_spikes(compiled=True) == 0 < kept_spikes(compiled=False)


@pytest.mark.parametrize("ann", [False, True])
@pytest.mark.parametrize("network", ["resnet19", "convnet"])
def test_a_whole_network_gets_the_gradient_of_the_dense_path(network, ann, monkeypatch):
    assert_gradient_is_dense(network, monkeypatch, ann)


def test_an_images_stem_is_convolved_once_for_all_steps():
    network, rows = new_learner(width=16, steps=4, compiled=True).network, []
    for name in ("stem_conv", "block1a_conv"):
        network.by_name[name].register_forward_hook(lambda _, given, __: rows.append(len(given[0])))
    network(IMAGES)
    assert rows == [len(IMAGES), 4 * len(IMAGES)]


def test_resuming_is_exact_although_the_forms_depend_on_the_spikes(monkeypatch):
    def noted(*arguments):
        chosen.add(forms := cheapest_forms(*arguments))
        return forms

    chosen, task = set(), Split.of(IMAGES, list("ab") * 8)
    monkeypatch.setattr(convolution, "cheapest_forms", noted)
    whole, resumed = (new_learner(width=16, steps=2, batch_size=4, compiled=True) for _ in range(2))
    steps = learn_task(whole, task, list("ab"))
    next(steps), next(steps)
    resumed.restore({name: array.copy() for name, array in whole.state().items()})
    assert list(steps) == list(learn_task(resumed, task, list("ab")))
    np.testing.assert_equal(weights_of(resumed.network), weights_of(whole.network))
    forward = {forms.forward for forms in chosen}
    assert "winograd" in forward and forward & {"sparse", "sparse3x3"}
