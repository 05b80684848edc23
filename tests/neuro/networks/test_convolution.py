"""The compiled convolutions, held to torch's dense one in float64."""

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
from staer_neuro.networks.kernels.convolution import Forms, Products, cheapest_forms, convolve
from staer_neuro.networks.operators import module_for

SPARSE, WINOGRAD = Forms("sparse", "sparse", None), Forms("winograd", "winograd", "winograd")
TORCH, SAME = Forms(None, None, None), Window.of(3, 1, 1)
RATES = (0, 1, 0.01, 0.1, 0.3, 0.6, 0.95)
IMAGES = np.concatenate([patterns(8, kind, shape=(1, 1, 8, 8)) for kind in (0, 1)])


def random_case(seed, forms):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    window = Window((3, 3), (1, 1), pair(0, 2))
    if forms != WINOGRAD:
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


@pytest.mark.parametrize("forms", [SPARSE, WINOGRAD, TORCH], ids=["sparse", "winograd", "torch"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
def test_each_form_gives_the_dense_products_at_any_shape_and_rate(forms, dtype, monkeypatch):
    for seed in range(21 if dtype == torch.float32 else 7):
        check(seed, forms, monkeypatch, dtype)


@pytest.mark.parametrize("lanes", [4, 16], ids=["neon", "avx-512"])
def test_the_vector_widths_of_other_processors_give_them_too(lanes, monkeypatch, request):
    # Optimising vectors that are wider than the processor's would take the compiler a minute.
    monkeypatch.setenv("CC", f"""sh -c 'cc "$@" -O0' cc -DLANES={lanes}""")
    maps.library.cache_clear()
    request.addfinalizer(maps.library.cache_clear)
    for seed in range(7):
        for forms in (SPARSE, WINOGRAD):
            check(seed, forms, monkeypatch, torch.bfloat16 if seed == 3 else torch.float32)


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
    ("window", "side", "rate", "expected"),
    [
        (SAME, 28, 0.05, Forms("sparse", "sparse", "winograd")),
        (SAME, 28, 0.5, WINOGRAD),
        (SAME, 28, None, WINOGRAD),
        (SAME, 1, None, TORCH),
        (Window.of(3, 1, 3), 28, None, TORCH),
        (Window.of(5, 2, 2), 28, 0.2, SPARSE),
        (Window.of(5, 2, 2), 28, 0.9, TORCH),
    ],
)
def test_the_forms_follow_the_rate_and_the_shape(window, side, rate, expected):
    source = 64, side, side
    products = Products(8, source, (64, *window.positions(source)), window, torch.float32)
    assert cheapest_forms(products, rate) == expected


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
    def gradient():
        model = new_learner(network=network, ann=ann, width=16, compiled=True).network
        model.grow_head(2, np.random.default_rng(0))
        model(IMAGES[6:10]).square().sum().backward()
        return torch.cat([each.grad.flatten() for each in model.parameters()])

    def backward_only(*arguments):
        """The last bit of a forward product could decide a spike, and with it the gradient."""
        return cheapest_forms(*arguments)._replace(forward=None)

    monkeypatch.setattr(convolution, "cheapest_forms", backward_only)
    ours = gradient()
    monkeypatch.setattr(convolution, "can_take", lambda *_: False)
    monkeypatch.setattr(fused, "packed", lambda _: None)
    dense = gradient()
    assert 0 < (ours - dense).norm() < 1e-4 * dense.norm()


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
    assert {"sparse", "winograd"} <= {forms.forward for forms in chosen}
