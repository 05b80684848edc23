"""Files that other libraries wrote give those libraries' own outputs."""

from dataclasses import replace

import nir
import norse.torch as norse
import numpy as np
import pytest
import snntorch as snn
import torch
from norse.torch.functional.reset import reset_subtract
from snntorch.export_nir import export_to_nir
from torch import nn

from peers import run_in_sinabs
from staer_export.backends.onnx import sequence_model, step_model
from staer_export.passes import lower, round_graph
from staer_export.readers.nir import read_nir
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.backends.onnx.runtime import OnnxRuntime
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.runtime import TorchRuntime

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def run(runtime, graph, frames):
    graph = replace(graph, steps=frames.shape[1])
    if runtime == "torch":
        made = TorchRuntime(on_norse(graph))
    elif runtime == "onnx":
        graph = lower(graph)
        models = (model(graph).SerializeToString() for model in (sequence_model, step_model))
        made = OnnxRuntime(*models, graph, 1)
    else:
        made = IntegerRuntime(round_graph(lower(graph)))
    return made.run(frames.reshape(*frames.shape[:2], *graph.input_shape), spikes=True)


def spikes_of(*shape):
    return (np.random.default_rng(0).random((3, 25, *shape)) < 0.3).astype(np.uint8)


def steps_of(frames):
    return torch.tensor(frames).float().unbind(1)


def test_the_papers_lif_gives_norses_spikes_and_potentials(real_data):
    inputs, potentials, spikes = np.loadtxt(real_data / "nir/lif_norse.csv", delimiter=",").T
    graph = read_nir(real_data / "nir/lif_norse.nir", dt=1e-4).graph
    for runtime in ("torch", "onnx"):
        assert run(runtime, graph, inputs[None]).logits.ravel().tolist() == spikes.tolist()
    graph = lower(graph)
    onnx = OnnxRuntime(b"", step_model(graph).SerializeToString(), graph, 1)
    state, ours = onnx.initial_state(), []
    for value in inputs:
        _, state = onnx.step(np.full((1, 1, 1, 1), value), state)
        ours.append(state["1"].item())
    assert spikes.sum() == 4
    np.testing.assert_allclose(ours, potentials, atol=1e-7)


def test_the_braille_model_gives_snntorchs_spikes(real_data):
    """snnTorch's importer fails on a cycle, so its cells are joined here."""
    path, frames = real_data / "nir/braille_noDelay_bias_zero.nir", spikes_of(12).repeat(4, axis=1)
    nodes = nir.read(path).nodes

    def affine(name, x):
        return nn.functional.linear(x, *map(torch.tensor, (nodes[name].weight, nodes[name].bias)))

    first, second = (
        snn.Synaptic(
            *(float(1 - 1e-4 / tau[0]) for tau in (nodes[name].tau_syn, nodes[name].tau_mem)),
            reset_mechanism="zero",
            reset_delay=False,
            init_hidden=True,
        )
        for name in ("lif1.lif", "lif2")
    )
    hidden, outputs = [torch.zeros(3, 38)], []
    for x in steps_of(frames):
        hidden.append(first(affine("fc1", x) + affine("lif1.w_rec", hidden[-1])))
        outputs.append(second(affine("fc2", hidden[-1])))
    hidden, outputs = torch.stack(hidden[1:], 1).numpy(), torch.stack(outputs, 1).numpy()
    assert hidden.sum() > 50 < outputs.sum()

    graph = read_nir(path).graph
    for runtime in ("torch", "onnx"):
        output = run(runtime, graph, frames)
        np.testing.assert_array_equal(output.spikes["lif1.lif"][..., 0, 0], hidden)
        np.testing.assert_array_equal(output.logits, outputs)
    rates = run("integer", graph, frames).logits.mean(axis=(0, 1))
    np.testing.assert_allclose(rates, outputs.mean(axis=(0, 1)), atol=0.05)


def strong(*modules):
    """With weights at which the last neurons still fire."""
    for module in modules:
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.weight.mul_(2.5).add_(0.03)
    return modules


def cell(kind, *shape, **options):
    """With constants for each neuron, without which the exporter fails."""
    decays = [0.5 + 0.45 * torch.rand(shape) for _ in range(1 + ("Synaptic" in kind.__name__))]
    return kind(*decays, threshold=0.6 + torch.rand(shape), init_hidden=True, **options)


def around(neurons):
    return (8,), nn.Linear(8, 9), neurons, nn.Linear(9, 3, bias=False)


ZERO, AT_ONCE = {"reset_mechanism": "zero"}, {"reset_delay": False}
SNNTORCH = {
    "conv and pool": lambda: (
        (2, 8, 8),
        nn.Conv2d(2, 4, 3, padding=1),
        cell(snn.Leaky, 4, 8, 8),
        nn.AvgPool2d(2),
        nn.Conv2d(4, 3, 3, bias=False),
        cell(snn.Synaptic, 3, 2, 2),
        nn.Flatten(),
        nn.Linear(12, 5),
        cell(snn.Leaky, 5),
    ),
    "no leak": lambda: around(snn.Leaky(torch.ones(9), torch.ones(9), init_hidden=True)),
    "learnt out of range": lambda: around(
        snn.Leaky(torch.linspace(-0.05, 1.03, 9), torch.ones(9), init_hidden=True)
    ),
    "Synaptic, learnt out of range": lambda: around(
        snn.Synaptic(
            *(torch.linspace(*ends, 9) for ends in ((1.02, -0.1), (0.3, 1.03))),
            threshold=torch.full([9], 2.0),
            init_hidden=True,
        )
    ),
    "RLeaky": lambda: around(cell(snn.RLeaky, 9, linear_features=9)),
    "RSynaptic": lambda: around(cell(snn.RSynaptic, 9, all_to_all=False, V=torch.randn(9))),
    "Leaky, zero": lambda: around(cell(snn.Leaky, 9, **ZERO)),
    "Leaky, at once": lambda: around(
        snn.Leaky(torch.full([9], 0.8), torch.full([9], 2.5), init_hidden=True, **AT_ONCE)
    ),
    "Synaptic, zero": lambda: around(cell(snn.Synaptic, 9, **ZERO)),
    "Synaptic, zero, at once": lambda: around(cell(snn.Synaptic, 9, **ZERO, **AT_ONCE)),
    "RLeaky, zero": lambda: around(cell(snn.RLeaky, 9, linear_features=9, **ZERO)),
    "RLeaky, zero, at once": lambda: around(
        cell(snn.RLeaky, 9, linear_features=9, **ZERO, **AT_ONCE)
    ),
}


@pytest.mark.parametrize(
    ("name", "resets"),
    [
        ("conv and pool", ["soft"]),
        ("no leak", ["soft", "subtract"]),
        ("learnt out of range", ["soft"]),
        ("Synaptic, learnt out of range", ["soft"]),
        ("RLeaky", ["soft"]),
        ("RSynaptic", ["soft"]),
        ("Leaky, zero", ["hard"]),
        ("Leaky, at once", ["subtract"]),
        ("Synaptic, zero, at once", ["hard"]),
        ("RLeaky, zero, at once", ["hard"]),
        # These lose the input of the step after a spike, which their files don't say.
        ("Synaptic, zero", []),
        ("RLeaky, zero", []),
    ],
)
def test_snntorchs_exports_give_its_outputs_with_just_these_resets(name, resets, tmp_path):
    shape, *modules = SNNTORCH[name]()
    module, frames = nn.Sequential(*strong(*modules)), spikes_of(*shape)
    expected = torch.stack([module(x) for x in steps_of(frames)], 1).numpy()
    nir.write(tmp_path / "m.nir", export_to_nir(module, torch.ones(1, *shape), ignore_dims=[0]))
    for reset in ("hard", "subtract", "soft"):  # the last is its default, and so ours
        model = read_nir(tmp_path / "m.nir", reset=None if reset == "soft" else reset)
        assert (model.library, model.settings["dt"]) == ("snntorch", 1e-4)
        logits = run("torch", model.graph, frames).logits
        assert np.allclose(logits, expected, atol=1e-5) == (reset in resets), reset
    assert run("integer", model.graph, frames).logits.any()


def in_norse(module, frames):
    state, outputs = None, []
    for x in steps_of(frames):
        output, state = module(x, state)
        outputs.append(output)
    assert len(torch.stack(outputs).unique()) > 5
    return torch.stack(outputs, 1).numpy()


def assert_gives(graph, path, frames, expected, **settings):
    nir.write(path, graph, compression=None)  # which scalars need
    model = read_nir(path, **settings)
    np.testing.assert_allclose(run("torch", model.graph, frames).logits, expected, atol=1e-5)
    return model


@pytest.mark.parametrize("reset", ["hard", "subtract"])
def test_norses_box_cells_give_its_outputs(reset, tmp_path):
    hard = {"v_leak": -0.1 * torch.rand(9)}
    options = hard if reset == "hard" else {"reset_method": reset_subtract}
    constants = {"tau_mem_inv": 100 + 400 * torch.rand(9), "v_th": 0.1 + 0.3 * torch.rand(9)}
    constants |= {"v_leak": torch.zeros(9)} | options
    cells = norse.LIFBoxCell(norse.LIFBoxParameters(**constants))
    module = norse.SequentialState(*strong(*around(cells)[1:]), norse.LIBoxCell())
    frames, sample = spikes_of(8), torch.ones(1, 8)
    expected = in_norse(module, frames)
    for graph in norse.to_nir(module, sample, dt=1), norse.to_nir(module, sample):
        model = assert_gives(graph, tmp_path / "m.nir", frames, expected, reset=reset)
        assert model.settings["dt"] == 1e-3
    assert "divided by the step" in model.assumed[-1]


def test_norses_convolutions_give_its_outputs_once_the_gaps_are_filled(tmp_path):
    module = norse.SequentialState(
        *strong(
            nn.Conv2d(2, 4, (3, 2), padding="same", groups=2),
            norse.IAFCell(),
            nn.AvgPool2d(2),
            nn.Conv2d(4, 3, 2, dilation=(2, 1)),
            norse.IAFCell(),
            nn.Flatten(),
            nn.Linear(12, 3),
        )
    )
    graph, frames = norse.to_nir(module, torch.ones(1, 2, 8, 6)), spikes_of(2, 8, 6)
    assert graph.nodes["2"] is graph.nodes["5"] is None
    graph.nodes |= {"2": nir.AvgPool2d(2, 2, 0), "5": nir.Flatten(np.array([3, 2, 2]), 0)}
    graph.nodes["0"].input_shape, graph.nodes["3"].input_shape = (8, 6), (4, 3)
    model = assert_gives(graph, tmp_path / "m.nir", frames, in_norse(module, frames))
    assert run("integer", model.graph, frames).logits.any()


def test_norses_lif_cell_gets_the_input_weight_that_its_exporter_leaves_out(tmp_path):
    module = norse.SequentialState(*strong(*around(norse.LIFCell())[1:]))
    graph, frames = norse.to_nir(module, torch.ones(1, 8)), spikes_of(8)
    model = assert_gives(graph, tmp_path / "m.nir", frames, in_norse(module, frames))
    assert "its whole input" in model.assumed[-1]
    in_seconds = norse.to_nir(module, torch.ones(1, 8), dt=1)
    assert_gives(in_seconds, tmp_path / "m.nir", frames, in_norse(module, frames))


IN_SINABS = """
import sys, nir, numpy as np, sinabs, sinabs.layers as sl, torch
from torch import nn
torch.set_grad_enabled(False)
torch.manual_seed(0)
model, folder = sys.argv[1:]
frames = torch.tensor(np.load(f"{folder}/frames.npy")).float()
graph = nir.read(model)
graph.nodes["1"].v_threshold = torch.tensor(graph.nodes["1"].v_threshold)
layers = dict(sinabs.from_nir(graph, batch_size=len(frames)).named_children())
currents = layers["0"](frames.flatten(0, 1))
plain = sl.IAFSqueeze(batch_size=len(frames))
spikes = {"imported": layers["1"](currents), "plain": plain(currents)}

own = nn.Sequential(
    sl.SumPool2d(4), nn.Conv2d(2, 3, 3),
    sl.IAFSqueeze(batch_size=1, spike_threshold=torch.tensor(0.7)),
    nn.Flatten(), nn.Linear(108, 4), sl.IAFSqueeze(batch_size=1),
)
own[4].weight.abs_()
spikes["own"] = own(frames[0])
graph = sinabs.to_nir(own, frames[0, :1])
graph.infer_types()
nir.write(f"{folder}/own.nir", graph)

leaky = nn.Sequential(
    nn.Linear(34, 5), sl.LIF(tau_mem=2 + 8 * torch.rand(5), spike_threshold=torch.full([5], 0.01)),
    nn.Linear(5, 3), sl.ExpLeak(tau_mem=torch.full([3], 3.0)),
)
rows = frames[:1].sum((2, 3))
spikes["leaky"] = leaky(rows)
nir.write(f"{folder}/leaky.nir", sinabs.to_nir(leaky, rows[:, :1]))
np.savez(f"{folder}/spikes.npz", **spikes)
"""


def first_milliseconds(path, steps):
    """N-MNIST's five bytes an event, as counts for each millisecond."""
    x, y, high, middle, low = np.fromfile(path, np.uint8).reshape(-1, 5).T.astype(int)
    step = ((high & 127) << 16 | middle << 8 | low) // 1000
    frames = np.zeros((steps, 2, 34, 34), np.uint8)
    np.add.at(frames, tuple(each[step < steps] for each in (step, high >> 7, y, x)), 1)
    return frames


def test_sinabs_gives_our_spikes_on_raw_recordings(real_data, raw_nmnist, tmp_path):
    paths = [min((raw_nmnist / "Test" / digit).iterdir()) for digit in "07"]
    frames = np.stack([first_milliseconds(path, 300) for path in paths])
    np.save(tmp_path / "frames.npy", frames)
    run_in_sinabs(IN_SINABS, model := real_data / "nir/cnn_sinabs.nir", tmp_path)
    theirs = np.load(tmp_path / "spikes.npz")
    # Its importer holds potentials above minus the threshold, and its layers by themselves don't.
    for name, floor in {"plain": None, "imported": -1}.items():
        output = run("torch", read_nir(model, floor=floor).graph, frames)
        np.testing.assert_array_equal(output.spikes["1"].reshape(-1, 16, 16, 16), theirs[name])
        assert output.logits.sum(axis=1).argmax(axis=1).tolist() == [0, 7]
    assert theirs["plain"].max() > 1 and theirs["imported"].sum() > theirs["plain"].sum()
    own = read_nir(tmp_path / "own.nir").graph
    np.testing.assert_array_equal(run("torch", own, frames[:1]).logits[0], theirs["own"])
    assert theirs["own"].any()
    rows = frames[:1].sum(axis=(2, 3), dtype=np.uint8)
    leaky = run("torch", read_nir(tmp_path / "leaky.nir").graph, rows)
    np.testing.assert_allclose(leaky.logits, theirs["leaky"], rtol=1e-4, atol=1e-4)
    assert leaky.spikes["1"].max() > 1
