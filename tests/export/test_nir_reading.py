"""Each of NIR's operators against its equations, the settings, and files that can't be read."""

from dataclasses import replace
from itertools import pairwise

import h5py
import nir
import numpy as np
import pytest

from euler import euler_steps
from staer_export import ExportError
from staer_export.graph import Delay, Lif
from staer_export.passes import lower, round_graph
from staer_export.readers.nir import read_nir
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.runtime import TorchRuntime

pytestmark = pytest.mark.filterwarnings("ignore")
DT = 1e-3


def between(low, high, *shape):
    rng = np.random.default_rng([*shape, int(abs(high) * 1e4)])
    return rng.uniform(low, high, shape).astype("f4")


def affine(outputs, inputs):
    return nir.Affine(between(-0.6, 0.9, outputs, inputs), between(-0.1, 0.2, outputs))


def conv(shape, stride=1, padding=0, dilation=1, groups=1):
    kind = nir.Conv1d if len(shape) == 3 else nir.Conv2d
    weight, bias = between(-0.6, 0.9, *shape), between(-0.1, 0.2, shape[0])
    return kind(None, weight, stride, padding, dilation, groups, bias)


def leaky(kind, *shape, **changes):
    """Every constant differs by neuron."""
    ranges = {"tau": (2e-3, 5e-3), "tau_mem": (2e-3, 5e-3), "tau_syn": (1e-3, 3e-3), "r": (1, 3)}
    ranges |= {"v_leak": (-0.3, 0.1), "v_threshold": (0.4, 1), "v_reset": (-0.2, 0.3)}
    ranges |= {"w_in": (1, 2)}
    fields = {key: between(*ranges[key], *shape) for key in ranges if key in kind.__annotations__}
    return kind(**fields | {key: np.full(shape, value) for key, value in changes.items()})


def lif(*shape, **changes):
    return leaky(nir.LIF, *shape, **changes)


def chain(shape, *nodes, edges=(), metadata=None, **beside):
    """The `nodes` are named by their places. Further `edges` join them, and those `beside` them."""
    named = {str(place): node for place, node in enumerate(nodes)}
    named = {"input": nir.Input(np.array(shape)), **named, "output": nir.Output(np.array([1]))}
    edges = [*pairwise(named), *edges]
    return nir.NIRGraph(named | beside, edges, metadata=metadata or {}, type_check=False)


@pytest.fixture
def written(tmp_path):
    def write(graph):
        for node in graph.nodes.values():
            if getattr(node, "input_shape", ()) is None:
                node.input_shape = 1  # it must be there, and is not read
        nir.write(tmp_path / "model.nir", graph, compression=None)
        return tmp_path / "model.nir"

    return write


def logits_of(graph, frames):
    runtime = TorchRuntime(on_norse(replace(graph, steps=frames.shape[1])))
    return runtime.run(frames.reshape(*frames.shape[:2], *graph.input_shape)).logits


def frames_for(shape):
    return np.random.default_rng(0).poisson(0.6, (3, 12, *shape)).astype(np.uint8)


FLAT = nir.Flatten(np.array([1]), 0)
TWO, NONE = np.array([2, 2]), np.array([0, 0])
GRAPHS = {
    "Conv1d": chain((4, 9), conv((6, 2, 3), 2, 1, 2, 2), lif(6, 4), FLAT, affine(3, 24)),
    "Conv1d of one channel": chain((1, 9), conv((2, 1, 4), 1, "same"), lif(2, 9), FLAT),
    "same": chain((2, 5, 4), conv((4, 1, 2, 3), 1, "same", (3, 2), 2), lif(4, 5, 4), FLAT),
    "valid": chain((2, 7, 6), conv((3, 2, 2, 3), (2, 1), "valid", (2, 1)), lif(3, 3, 4), FLAT),
    "pools": chain(
        (2, 8, 8),
        nir.AvgPool2d(TWO, TWO, NONE + 1),
        leaky(nir.CubaLIF, 2, 5, 5),
        nir.SumPool2d(TWO, NONE + 1, NONE),
        nir.Threshold(np.full((2, 4, 4), 1.5)),
        FLAT,
    ),
    "a pooled head": chain(
        (2, 2, 2),
        lif(2, 2, 2),
        nir.AvgPool2d(TWO, TWO, NONE),
        FLAT,
        nir.Linear(affine(3, 2).weight),
    ),
    "only a Linear": chain((5,), nir.Linear(affine(3, 5).weight)),
    "Scale": chain((5,), nir.Scale(between(-1, 2, 5)), affine(4, 5), lif(4), affine(2, 4)),
    "IF and I": chain(
        (5,),
        nir.IF(between(300, 900, 5), between(0.5, 1, 5), between(-0.3, 0.2, 5)),
        nir.I(between(300, 900, 5)),
        metadata={"dt": DT},
    ),
    "LI before LIF": chain(
        (5,), leaky(nir.LI, 5, v_leak=0), lif(5), leaky(nir.CubaLI, 5, v_leak=0)
    ),
    "a cycle": chain((5,), lif(5), edges=[("0", "back"), ("back", "0")], back=affine(5, 5)),
    "a cycle with a delay": chain(
        (5,),
        lif(5),
        edges=[("0", "wait"), ("wait", "back"), ("back", "0")],
        wait=nir.Delay(np.full(5, 3 * DT)),
        back=nir.Linear(affine(5, 5).weight),
    ),
    "a cycle that goes on after the output": chain(
        (5,),
        lif(5),
        edges=[("0", "more"), ("more", "wait"), ("wait", "0")],
        wait=nir.Delay(np.full(5, DT)),
        more=lif(5, r=4),
    ),
    "delays by element": chain((4,), lif(4), nir.Delay(np.array([2, 0, 5, 2]) * DT), affine(3, 4)),
    "a shortcut": chain((5,), lif(5), affine(5, 5), lif(5), edges=[("0", "2"), ("input", "2")]),
}
ONLY_IN_FLOATS = {
    "a potential at rest": chain((5,), leaky(nir.LI, 5), lif(5), leaky(nir.CubaLI, 5)),
    "a threshold below 0": chain(
        (5,),
        nir.Scale(between(-1, 1, 5)),
        nir.Threshold(between(-1, 0.5, 5)),
        leaky(nir.LI, 5),
        affine(2, 5),
    ),
}


@pytest.mark.parametrize("name", GRAPHS | ONLY_IN_FLOATS)
def test_each_operator_follows_nirs_equations(name, written):
    graph = (GRAPHS | ONLY_IN_FLOATS)[name]
    frames = frames_for(graph.nodes["input"].input_type["input"])
    expected = euler_steps(graph, frames, DT)["output"]
    assert expected.std(axis=0).mean() > 0.02
    ours = read_nir(written(graph)).graph
    np.testing.assert_allclose(logits_of(ours, frames), expected, atol=1e-4)
    if name in GRAPHS:
        assert round_graph(lower(ours)).layers


def test_nested_graphs_are_laid_out_with_their_names_joined(written):
    inner = chain((5,), lif(5), edges=[("0", "back"), ("back", "0")], back=affine(5, 5))
    nested = chain((4,), affine(5, 4), chain((5,), inner), affine(2, 5))
    flat = chain(
        (4,), affine(5, 4), lif(5), affine(2, 5), edges=[("1", "b"), ("b", "1")], b=affine(5, 5)
    )
    graph, frames = read_nir(written(nested)).graph, frames_for([4])
    assert graph.firing == ["1.0.0"] and "1.0.back" in graph.by_name
    expected = euler_steps(flat, frames, DT)["output"]
    np.testing.assert_allclose(logits_of(graph, frames), expected, atol=1e-5)


def test_the_way_back_is_delayed_and_not_the_way_that_a_shortcut_passes(written):
    edges = [("input", "!skip"), ("!skip", "2"), ("2", "back"), ("back", "0")]
    beside = {"!skip": affine(5, 5), "back": affine(5, 5)}
    graph = read_nir(
        written(chain((5,), lif(5), affine(5, 5), lif(5), edges=edges, **beside))
    ).graph
    assert graph.delays == (Delay("2_before", "2", (5, 1, 1)),)
    assert [node.name for node in graph.readers("2_before")] == ["back"]


@pytest.mark.parametrize(
    ("stated", "first", "shape"),
    [
        ((1, 1, 6), affine(2, 6), (6, 1, 1)),
        ((1, 2, 3), affine(2, 6), (1, 2, 3)),
        ((1, 1, 6), conv((2, 1, 3)), (1, 1, 6)),
        ((1, 2, 6), conv((2, 2, 3)), (2, 1, 6)),
        ((1, 1, 1, 4, 6), conv((2, 1, 3, 3)), (1, 4, 6)),
        ((1, 6), FLAT, (6, 1, 1)),
    ],
)
def test_leading_axes_of_one_are_a_batch(stated, first, shape, written):
    assert read_nir(written(chain(stated, first, lif()))).graph.input_shape == shape


def test_a_node_may_be_named_input_and_one_that_leads_nowhere_is_left_out(written):
    nodes = {"x": nir.Input(np.array([3])), "input": lif(3), "y": nir.Output(np.array([3]))}
    edges = [("x", "input"), ("input", "y"), ("x", "idle")]
    graph = nir.NIRGraph(nodes | {"idle": lif(3)}, edges, type_check=False)
    assert read_nir(written(graph)).graph.firing == ["input_"]


def test_given_beats_stated_which_beats_assumed(written):
    def read(metadata=None, **given):
        neurons = nir.IF(np.full(3, 2.0), np.full(3, 0.5))
        return read_nir(written(chain((3,), neurons, metadata=metadata)), **given)

    assumed = read()
    assert assumed.settings == {"dt": 1e-3, "reset": "hard", "max_spikes": 1, "floor": None}
    flags = ["--dt", "--reset subtract", "--set max_spikes=", "--set floor="]
    assert all(flag in said for flag, said in zip(flags, assumed.assumed, strict=True))
    assert assumed.graph.nodes[0].gain == 2 and assumed.stated == {}

    metadata = {"dt": 0.25, "reset": "soft"}
    stated = read(metadata)
    assert stated.settings == metadata | {"max_spikes": 255, "floor": None}
    assert len(stated.assumed) == 2 and stated.graph.nodes[0].gain == 0.5

    given = read(metadata, dt=0.5, reset="subtract", max_spikes=3, floor=-2)
    assert given.assumed == []
    assert [node.neuron for node in given.graph.nodes] == [Lif(1, 0.5, "subtract", 0, 3, -1)]


def test_a_delay_that_is_no_whole_number_of_steps_is_said_to_be_rounded(written):
    model = read_nir(written(chain((3,), nir.Delay(np.full(3, 2.4e-3)))), dt=DT)
    assert model.graph.delays[0].steps == 2 and "Node 0 delays by the nearest" in model.assumed[0]


def assert_refused(path, *words, **settings):
    with pytest.raises(ExportError) as refusal:
        read_nir(path, **settings)
    assert str(refusal.value).startswith(f"{path}: ")
    assert all(word in str(refusal.value) for word in words), refusal.value


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (chain((3,), lif(3, tau=5e-4)), ["node 0 (LIF)", "shorter than the step", "--dt"]),
        (chain((3,), lif(3, tau=-1)), ["node 0 (LIF)", "positive"]),
        (chain((3,), lif(3, r=np.nan)), ["node 0 (LIF)", "NaN", "`r`"]),
        (chain((3,), lif(3, r=np.inf)), ["node 0 (LIF)", "infinity", "`r`"]),
        (chain((3,), lif(3, v_threshold=-1)), ["node 0 (LIF)", "resting potential"]),
        (chain((3,), lif(4)), ["node 0 (LIF)", "shape (4,)", "(3, 1, 1)"]),
        (chain((3,), affine(2, 4)), ["node 0 (Affine)", "a vector of 4"]),
        (chain((3,), affine(2, 3), edges=[("input", "output")]), ["node output", "added"]),
        (chain((3,), nir.Delay(np.full(3, 9.0))), ["node 0 (Delay)", "9000 steps", "--dt"]),
        (chain((1, 4, 4), conv((1, 1, 3, 3), 2, "same")), ["node 0 (Conv2d)", "in numbers"]),
        (chain((1, 4, 4), conv((1, 1, 3, 3), 1, 10**7)), ["node 0 (Conv2d)", "too many"]),
        (chain((1, 4, 4), conv((1, 1, 3, 3), 1, "same", 10**7)), ["node 0 (Conv2d)", "too large"]),
        (chain((4, 2, 4, 4), lif()), ["node input", "one step of one sample"]),
        (chain((10**5,), lif()), ["node 0", "End the network with a Linear"]),
        (chain((3,), lif(3), x=nir.Input(np.array([3]))), ["2 Input nodes: input, x"]),
        (chain((3,), lif(3), y=nir.Output(np.array([3]))), ["2 Output nodes: output, y"]),
        (chain((3,), lif(3), edges=[("x", "0")], x=lif(3)), ["node x (LIF)", "gets nothing"]),
        (chain((3,), lif(3), edges=[("0", "input")]), ["node input", "an edge into it"]),
        (chain((3,), lif(3), edges=[("0", "gone")]), ["node gone", "isn't there"]),
        (chain((3,), lif(3), metadata={"dt": "soon"}), ["metadata's `dt`", "seconds"]),
        (chain((3,), lif(3), metadata={"dt": DT, "steps": -1}), ["metadata's `steps`"]),
    ],
)
def test_a_network_that_cant_be_run_is_refused_by_its_node(graph, words, written):
    assert_refused(written(graph), *words)


@pytest.mark.parametrize(
    "setting", [{"dt": 0}, {"dt": np.nan}, {"reset": "zero"}, {"max_spikes": 256}, {"floor": 1}]
)
def test_a_setting_out_of_range_is_refused(setting, written):
    assert_refused(written(chain((3,), lif(3))), f"`{next(iter(setting))}` can't be", **setting)


def test_what_is_no_whole_nir_file_is_refused(written, tmp_path):
    path = written(chain((3,), lif(3)))
    whole = path.read_bytes()
    for content in b"", b"a note", whole[: len(whole) // 2], whole[:900] + bytes(len(whole) - 900):
        path.write_bytes(content)
        assert_refused(path, "damaged or cut short")
    h5py.File(path, "w").close()
    assert_refused(path, "no NIR graph")
    assert_refused(tmp_path, "is no file")


@pytest.mark.parametrize(
    ("key", "make", "words"),
    [
        ("type", lambda node, _: "Izhikevich", ["node 0 (Izhikevich)", "CubaLIF"]),
        ("r", lambda node, _: "one", ["node 0 (LIF)", "no numbers for `r`"]),
        ("r", lambda node, other: h5py.ExternalLink(other, "r"), ["0/r is a link"]),
        (
            "r",
            lambda node, other: node.create_dataset(None, [3], "f4", external=[(other, 0, 12)]),
            ["another file"],
        ),
        ("r", lambda node, _: node.create_dataset(None, [10**6] * 2, "f4"), ["over the limit"]),
        ("r", lambda node, _: node, ["too deep"]),
    ],
)
def test_odd_contents_are_refused_before_they_are_read(key, make, words, written, tmp_path):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["r"] = np.ones(3)
    with h5py.File(path := written(chain((3,), lif(3))), "r+") as file:
        del (node := file["node/nodes/0"])[key]
        node[key] = make(node, other)
    assert_refused(path, *words)
