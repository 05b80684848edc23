"""A graph is checked when it is made, and lowering keeps what it computes."""

import numpy as np
import pytest

import staer_neuro as staer
from runtimes import on_onnx
from staer_export.graph import (
    INPUT,
    Add,
    Conv,
    Delay,
    Dense,
    Dropout,
    Graph,
    Lif,
    LinearHead,
    Neurons,
    Norm,
    Pad,
    Pool,
    Readout,
    Scale,
    Standardise,
)
from staer_export.passes import lower, round_graph
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.runtime import TorchRuntime

RNG = np.random.default_rng(0)
LIF, ONES = Lif(0.5, 1.0, "hard"), np.ones(2, "f4")
BY_CHANNEL = np.array([0.45, 1.35]).reshape(2, 1, 1)
SPIKES = (
    Standardise("scaled", INPUT, 0 * ONES, 4 * ONES),
    Conv("mixed", "scaled", np.eye(2, dtype="f4")[..., None, None]),
    Neurons("spikes", "mixed", LIF),
)


def graph_of(*nodes):
    return Graph((2, 6, 6), 3, nodes, LinearHead(np.eye(2, dtype="f4")), 4.0)


def conv(name, source, padding=1, bias=ONES / 3):
    return Conv(name, source, RNG.normal(0.1, 0.4, (2, 2, 3, 3)).astype("f4"), bias, 1, padding)


def norm(name, source):
    return Norm(name, source, *RNG.uniform(0.5, 1, (4, 2)).astype("f4"))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: [conv("a", "b"), conv("b", INPUT)], "node a: .* not before it"),
        (lambda: [conv("a", INPUT), conv("a", INPUT)], "node a: its name is taken"),
        (lambda: [conv("a", INPUT, 0), Add("b", ("a", INPUT))], "node b: .* can't be added"),
        (lambda: [Dense("a", INPUT, np.ones((2, 72)))], "node a: it takes a vector of 72"),
        (lambda: [Conv("a", INPUT, np.ones((2, 3, 1, 1)))], "node a: it takes 3 channels, not 2"),
        (lambda: [Pool("a", INPUT, "sum", 7, 1)], "node a: .* larger than"),
        (lambda: [Conv("a", INPUT, np.ones((3, 1, 1, 1)), groups=2)], "don't make 2 groups"),
        (lambda: [Conv("a", INPUT, np.ones((2, 2, 1, 1)), stride=0)], "stride"),
        (lambda: [Conv("a", INPUT, np.ones((3, 2, 1, 1)))], "head doesn't match"),
        (lambda: [Neurons("a", INPUT, Lif(1.5, 1.0, "hard"))], "needs a decay"),
        (lambda: [Neurons("a", INPUT, Lif(np.ones((3, 1, 1)), 1.0, "hard"))], "a: constants of"),
        (lambda: [Delay("a", "b", (2, 6, 6)), conv("b", "a", 0)], "node a: it reads no node of"),
    ],
)
def test_a_graph_that_makes_no_sense_cannot_be_made(make, cause):
    with pytest.raises(ValueError, match=cause):
        graph_of(*make())


@pytest.mark.parametrize(
    ("nodes", "refused"),
    [
        ([norm("a", "spikes"), conv("b", "a", 0)], None),
        ([Pad("a", "spikes", (1, 2)), conv("b", "a")], None),
        ([conv("a", "spikes"), Pool("x", "a", "sum", 2, 2), norm("b", "x")], None),
        (
            [
                conv("x", "spikes"),
                Neurons("a", "x", LIF),
                Add("y", ("a", "spikes")),
                conv("b", "y"),
            ],
            None,
        ),
        ([Pool("b", "spikes", "sum", 2, 1)], None),
        ([Scale("a", "spikes", 3.0), conv("b", "a")], None),
        ([Scale("a", "spikes", BY_CHANNEL, 0.2), Pool("b", "a", "sum", 2, 2)], None),
        ([Scale("a", "spikes", BY_CHANNEL), Pool("x", "a", "max", 2, 2), conv("b", "x")], None),
        ([conv("a", "spikes"), Add("x", ("a", "spikes")), Scale("b", "x", BY_CHANNEL, 0.1)], None),
        ([Dropout("a", "spikes", 0.5), conv("x", "a"), Dropout("b", "x", 0.5)], None),
        ([conv("a", "spikes", bias=None), Delay("b", "a", (2, 6, 6), 1)], None),
        ([Delay("a", "last", (2, 6, 6)), conv("x", "a"), Add("b", ("x", "spikes"))], None),
        ([conv("a", "spikes"), Delay("b", "a", (2, 6, 6))], "Node a .* Delay the spikes before"),
        ([norm("a", "spikes"), conv("b", "a")], "Node a shifts values that are then padded"),
        ([conv("a", "spikes"), Pool("b", "a", "max", 2, 2)], "Node a .* Pool after the neurons"),
        ([conv("a", "spikes"), Add("x", ("a", "a")), Pad("b", "x", 1)], "Node a "),
        ([Neurons("a", "spikes", Readout(0.5)), conv("b", "a")], "Layer a is a leaky readout"),
    ],
)
def test_onnx_runs_what_is_left_unfused_and_rounding_names_it(nodes, refused):
    graph = graph_of(*SPIKES, *nodes, Neurons("last", "b", LIF))
    lowered, samples = lower(graph), np.random.default_rng(0).integers(0, 7, (4, 6, 2, 6, 6))
    found = on_onnx(lowered).run(samples // 2, spikes=True).spikes["last"]
    expected = TorchRuntime(on_norse(graph)).run(samples // 2, spikes=True).spikes["last"]
    assert (found == expected).all() and 0.02 < expected.mean() < 0.98
    if refused:
        with pytest.raises(staer.ExportError, match=refused):
            round_graph(lowered)
    else:
        assert round_graph(lowered).firing == graph.firing
