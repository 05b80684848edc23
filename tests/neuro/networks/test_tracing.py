"""Traced graphs against the Norse modules that they came from."""

import copy
from dataclasses import replace
from pathlib import Path

import norse.torch as snn
import numpy as np
import pytest
import torch
from norse.torch.functional.iaf import IAFParameters
from norse.torch.functional.lif import lif_feed_forward_step, lif_step
from norse.torch.functional.reset import reset_subtract
from norse.torch.module.iaf import IAFCell
from torch import nn
from torch.nn import functional as F

from manual import code_in
from own_modules import Net
from staer_export.backends.lava.support import refused_by_lava
from staer_export.graph import Dropout
from staer_export.passes import lower
from staer_export.support import check_nodes
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.tracing import cells, layers, module_from, trace
from staer_neuro.recipe import RecipeError

SHAPE, STEPS = (2, 6, 6), 10
T = torch.tensor


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def stepped(module, frames):
    state, outputs = None, []
    for frame in frames:
        out, state = (module(frame), None) if isinstance(module, Net) else module(frame, state)
        outputs.append(out)
    return torch.stack(outputs)


def assert_same(module, shape=SHAPE, call=stepped):
    """The graph gives what a plain run of the module does, and that is not silence."""
    graph = trace(module, shape, STEPS)
    samples = np.random.default_rng(1).integers(0, 9, (2, STEPS, *graph.input_shape), np.uint8)
    with torch.no_grad():
        theirs = call(module.eval(), T(samples).transpose(0, 1).float())
        ours = dict(on_norse(graph).responses(T(samples).float(), STEPS))[graph.output]
    assert theirs.std() > 0
    torch.testing.assert_close(ours.reshape(theirs.shape), theirs, atol=1e-4, rtol=1e-4)
    return graph


def between(*shape, low, high):
    return low + (high - low) * torch.rand(*shape)


CELLS = {
    "lif": lambda: snn.LIFCell(),
    "lif in millivolts": lambda: snn.LIFCell(
        snn.LIFParameters(T(300.0), T(150.0), T(-65.0), T(-64.0), T(-65.5)), dt=0.002
    ),
    "lif by neuron": lambda: snn.LIFCell(
        snn.LIFParameters(
            tau_syn_inv=between(3, 1, 1, low=100, high=900),
            tau_mem_inv=between(3, 4, 4, low=100, high=900),
            v_th=between(4, low=0.5, high=2),
        )
    ),
    "box": lambda: snn.LIFBoxCell(snn.LIFBoxParameters(tau_mem_inv=500.0, v_reset=T(0.3))),
    "box without memory": lambda: snn.LIFBoxCell(snn.LIFBoxParameters(tau_mem_inv=T(1000.0))),
    "box that subtracts": lambda: snn.LIFBoxCell(
        snn.LIFBoxParameters(tau_mem_inv=T(400.0), reset_method=reset_subtract)
    ),
    "iaf": lambda: IAFCell(IAFParameters(v_th=T(2.0), v_reset=T(-1.0))),
    "li": lambda: snn.LICell(snn.LIParameters(v_leak=T(0.5))),
    "li box": lambda: snn.LIBoxCell(dt=0.003),
    "recurrent": lambda: snn.SequentialState(nn.Flatten(), snn.LIFRecurrentCell(48, 9)),
    "li linear": lambda: snn.SequentialState(nn.Flatten(), snn.LILinearCell(48, 5)),
}


@pytest.mark.parametrize("cell", CELLS)
def test_a_cell_gives_what_norse_gives(cell):
    assert_same(snn.SequentialState(nn.Conv2d(2, 3, 3), CELLS[cell]()))


def used(norm):
    for value in norm.state_dict().values():
        value.copy_(between(value.shape, low=0.5, high=2))
    return norm


LAYERS = {
    "groups": lambda: [nn.Conv2d(2, 4, (3, 2), (2, 1), (1, 0), groups=2, bias=False)],
    "dilation": lambda: [nn.Conv2d(2, 3, 2, dilation=(2, 3), padding="valid")],
    "same": lambda: [nn.Conv2d(2, 3, (3, 4), padding="same")],
    "norms": lambda: [
        used(nn.BatchNorm2d(2, eps=0.1)),
        nn.Flatten(),
        used(nn.BatchNorm1d(72, affine=False)),
    ],
    "pools": lambda: [
        nn.MaxPool2d(3, 1, 1),
        nn.AvgPool2d(2, 1, 1),
        nn.AvgPool2d(2, divisor_override=3),
    ],
    "adaptive": lambda: [nn.AdaptiveMaxPool2d((3, None)), nn.AdaptiveAvgPool2d(1)],
    "padding": lambda: [nn.ZeroPad2d((1, 1, 2, 2)), nn.Identity(), nn.Dropout2d(0.2)],
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("layers", LAYERS)
def test_a_layer_gives_what_torch_gives(layers):
    assert_same(snn.SequentialState(*LAYERS[layers](), snn.LIBoxCell()))


@pytest.mark.parametrize("shape", [(2, 1, 12), (2, 12, 1)])
def test_1d_layers_take_a_row_or_a_column(shape):
    layers = nn.Conv1d(2, 3, 3, padding=2), used(nn.BatchNorm1d(3)), snn.LIFCell(), nn.MaxPool1d(2)
    assert_same(snn.SequentialState(*layers), shape, lambda m, x: stepped(m, x.flatten(3)))


def test_a_network_that_starts_with_a_linear_layer_takes_the_input_flat():
    module = snn.SequentialState(nn.Linear(72, 8), snn.LIFCell())
    assert assert_same(module, call=lambda m, x: stepped(m, x.flatten(2))).input_shape == (72, 1, 1)


def test_functions_in_a_forward_are_followed():
    def step(self, x):
        x = F.conv2d((x - T([1.0, 2.0])[:, None, None]) / 2, self.kernel, padding=1)
        z = F.dropout(self.fire("lif", 10 * x), 0.25)
        self.count = z.sum()  # which the output doesn't need
        x = F.max_pool2d(z, 2) - torch.mul(F.avg_pool2d(F.pad(z, (0, 0)), 2), 0.5)
        x += 1 - x.clone()[:, :] * 3
        x = x.mean((2, 3)) + x.flatten(2).sum(-1) + x.mean(3).mean(2)
        return F.linear(x.view(x.size(0), -1), self.matrix)

    weights = {"kernel": torch.randn(3, 2, 3, 3), "matrix": torch.randn(4, 3)}
    module = Net(step, lif=snn.LIFCell(), **{k: nn.Parameter(v) for k, v in weights.items()})
    graph = trace(module, SHAPE, STEPS)
    assert [node.rate for node in graph.nodes if isinstance(node, Dropout)] == [0.25]
    with pytest.MonkeyPatch.context() as patch:  # it was left on in eval mode
        patch.setattr(F, "dropout", lambda x, _: x)
        assert_same(module)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.lif = (
            nn.Conv2d(3, 3, 3, padding=1),
            nn.BatchNorm2d(3),
            snn.LIFCell(),
        )

    def forward(self, x, state=None):
        out = self.norm(self.conv(x))
        out += 3 * x
        return self.lif(out, state)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = snn.SequentialState(nn.Conv2d(2, 3, 3), snn.LIFCell())
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, x, state=None):
        if state is None:
            state = (None, [None, None])
        x, first = self.stem(x, state[0])
        rest = []
        for block, before in zip(self.blocks, state[1], strict=True):
            x, after = block(x, before)
            rest.append(after)
        return x, (first, rest)


def test_nodes_are_named_by_their_paths():
    names = list(assert_same(Residual()).by_name)
    assert names[:3] == ["stem.0", "stem.1.gain", "stem.1"]
    assert names[-6:] == [
        f"blocks.1.{n}" for n in ("conv", "norm", "scale", "add", "lif.gain", "lif")
    ]


def test_one_cell_may_serve_two_layers():
    def step(self, x):
        return self.fire("lif", 3 * self.fire("lif", self.conv(x)), "second")

    graph = assert_same(Net(step, conv=nn.Conv2d(2, 3, 3), lif=snn.LIFCell()))
    assert graph.firing == ["lif", "lif_2"]


class Tutorial(nn.Module):
    def __init__(self, collect):
        super().__init__()
        self.conv, self.lif, self.collect = nn.Conv2d(2, 3, 3), snn.LIFCell(), collect
        self.recurrent = snn.LIFRecurrentCell(48, 8)

    def forward(self, x):
        first = second = None
        outputs = torch.zeros(x.shape[0], x.shape[1], 8, device=x.device)
        for ts in range(len(x)):
            z, first = self.lif(self.conv(x[ts, :]), first)
            z, second = self.recurrent(10 * z.view(-1, 48), second)
            outputs[ts, :, :] = z
        return torch.stack(list(outputs)) if self.collect else outputs


class Merged(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lif, self.linear = nn.Conv2d(2, 3, 3), snn.LIF(), nn.Linear(48, 4)

    def forward(self, x):
        z, _ = self.lif(self.conv(x.flatten(0, 1)).unflatten(0, x.shape[:2]))
        return self.linear(z.flatten(2))


@pytest.mark.parametrize("make", [lambda: Tutorial(False), lambda: Tutorial(True), Merged])
def test_a_forward_may_take_all_steps_at_once(make):
    assert_same(make(), call=lambda module, x: module(x))


@pytest.mark.parametrize("model", [snn.ConvNet, snn.ConvNet4])
def test_norses_own_models_are_traced(model):
    assert_same(model(feature_size=16), (1, 16, 16), lambda module, x: module(x))


@pytest.mark.parametrize(
    "function",
    [F.relu, torch.relu_, nn.ReLU6(), nn.LeakyReLU(), nn.Hardtanh(0, 4), lambda z: z.clamp(max=4)],
)
def test_a_function_that_leaves_spikes_as_they_are_is_no_node(function):
    def step(self, x):
        z = self.fire("lif", self.conv(x))
        return function(F.avg_pool2d(3 * z + z, 2).flatten(1))

    assert_same(Net(step, conv=nn.Conv2d(2, 3, 3), lif=snn.LIFCell()))


class Functional(nn.Module):
    """Norse's step functions, called by each kind of name, and with keywords."""

    def __init__(self):
        super().__init__()
        self.conv, self.p, self.kept = nn.Conv2d(2, 3, 3), snn.LIFParameters(), lif_step
        self.into, self.back = nn.Parameter(torch.rand(5, 48)), nn.Parameter(-torch.rand(5, 5))

    def forward(self, x, state=None):
        x, rest = self.conv(x), torch.zeros(len(x), 5)
        first, second, third = state or (
            snn.LIFFeedForwardState(v=torch.zeros_like(x), i=torch.zeros_like(x)),
            snn.LIFState(rest, rest, rest),
            snn.LIState(rest, rest),
        )
        z, first = lif_feed_forward_step(x, p=self.p, state=first, dt=0.002)
        z, second = self.kept(z.flatten(1), second, self.into, self.back, self.p)
        v, third = snn.li_feed_forward_step(z, third)
        return v, (first, second, third)


def test_step_functions_are_traced_and_left_as_they_were():
    code = lif_feed_forward_step.__code__
    assert assert_same(Functional()).firing == ["neurons", "neurons_2"]
    assert lif_feed_forward_step.__code__ is code and not lif_feed_forward_step.__kwdefaults__


def test_lifted_layers_and_sequence_modules_are_traced():
    lifted = snn.Lift(nn.Sequential(nn.Conv2d(2, 3, 3), nn.Flatten()))
    module = snn.SequentialState(lifted, snn.LIF(), snn.LIFRecurrent(48, 6), snn.LI())
    assert_same(module, call=lambda module, x: module(x)[0])


def test_a_plain_sequential_is_given_its_cells_states():
    module = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Sequential(snn.LIFCell(), nn.MaxPool2d(2)))
    twin = snn.SequentialState(module[0], *module[1])
    assert_same(module, call=lambda _, x: stepped(twin, x))


def test_the_module_is_left_as_it_was():
    layers = {"conv": nn.Conv2d(2, 3, 3), "norm": nn.BatchNorm2d(3), "lif": snn.LIFCell()}
    module = Net(lambda self, x: self.fire("lif", self.norm(self.conv(x))), **layers).double()
    module(torch.rand(5, *SHAPE).double())  # which leaves a state with a history
    state, weights, rng = (
        module.states["lif"],
        copy.deepcopy(module.state_dict()),
        torch.get_rng_state(),
    )
    graph = trace(module, SHAPE, 4)
    assert module.training and module.states["lif"] is state and not module.conv._forward_hooks
    assert torch.equal(rng, torch.get_rng_state())
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert np.allclose(graph.by_name["norm"].running_mean, module.norm.running_mean)
    assert (graph.steps, graph.head.weight.shape) == (4, (0, 3))


def silent():
    module = snn.SequentialState(
        nn.Conv2d(2, 3, 3), snn.LIFCell(), nn.Conv2d(3, 3, 3), snn.LIFCell()
    )
    module[0].weight.data *= 0.01
    module[2].weight.data *= 0.5
    module[0].bias.data[:] = module[2].bias.data[:] = 0
    return module


@pytest.mark.parametrize("constant", ["decay", "current_decay", "threshold", "reset_to"])
def test_the_check_finds_a_wrong_neuron_in_a_silent_network(constant, monkeypatch):
    assert not stepped(silent(), 2 * torch.randn(STEPS, 3, *SHAPE)).any()
    right = cells.Neurons

    def wrong(name, source, neuron):
        return right(name, source, replace(neuron, **{constant: getattr(neuron, constant) - 0.1}))

    monkeypatch.setattr(cells, "Neurons", wrong)
    with pytest.raises(RecipeError, match=r"`1` \(LIFCell\) fires otherwise"):
        trace(silent(), SHAPE, STEPS)


def test_the_check_finds_wrong_weights_behind_a_silent_layer(monkeypatch):
    right = layers.array
    monkeypatch.setattr(layers, "array", lambda w: right(w.mT if w.shape[1:] == (3, 3, 3) else w))
    with pytest.raises(RecipeError, match=r"`3` \(LIFCell\) fires otherwise"):
        trace(silent(), SHAPE, STEPS)


def test_rounding_does_not_fail_the_check():
    """At -65 mV Norse's float32 potentials are coarse, so some of many neurons fire otherwise."""
    p = snn.LIFParameters(v_leak=T(-65.0), v_th=T(-64.9), v_reset=T(-65.0))
    module = snn.SequentialState(
        nn.Conv2d(1, 16, 3), snn.LIFCell(p), nn.Conv2d(16, 16, 1), snn.LIFCell(p)
    )
    assert trace(module, (1, 32, 32), 4).firing == ["1", "3"]


def test_a_last_linear_layer_is_kept_with_a_warning(caplog):
    layers = nn.Flatten(), nn.Linear(72, 8), snn.LIFCell(), nn.Linear(8, 4), snn.LICell()
    trace(snn.SequentialState(*layers[:3]), SHAPE, 4)
    assert not caplog.text
    assert trace(snn.SequentialState(*layers), SHAPE, 4).output == "4"
    assert "`3`. The head is ours" in caplog.text


def test_the_example_and_the_manuals_networks_are_traced():
    example = Path(__file__).parents[3] / "examples/norse_network.py"
    manual = {}
    for heading in ("## A Norse module", "## A `forward` of your own"):
        exec(code_in("own-network.md", heading)[0], manual)
    shape = 1, 16, 16
    makers = manual["network"], manual["Residual"]
    for module in (module_from(f"{example}:network", shape, 0), *(make(shape) for make in makers)):
        check_nodes(lower(trace(module, shape, 4)), refused_by_lava)
