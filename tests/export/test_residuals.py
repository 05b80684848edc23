"""Streams of potentials and products of spikes, in integers."""

from dataclasses import replace

import numpy as np
import pytest

from firmware import model_of
from graphs import ATTENTIVE, STEM, assert_same, drawn, graph_of, layer, small_counts, with_neurons
from operator_table import IF, SHAPE, after_spikes, conv
from operator_table import layer as float_layer
from runtimes import assert_kernels_agree
from staer_datasets import Split
from staer_export import ExportError
from staer_export.graph import (
    INPUT,
    Add,
    Graph,
    IntegerLif,
    Layer,
    Lif,
    LinearHead,
    Neurons,
    Pool,
    Product,
    Residual,
    Scale,
    Skip,
)
from staer_export.integer import MAX_LEVEL
from staer_export.passes import lower, round_graph
from staer_hardware.activity import measure
from staer_hardware.backends.c.runtime import CRuntime
from staer_hardware.backends.integer.runtime import IntegerRuntime


def stream(name, source, weight, **options):
    return replace(layer(name, source, weight, 1, **options), neuron=Residual())


def reader(name, source, threshold, channels=1):
    return Layer(name, (Skip(source, 1),), np.zeros(channels), IntegerLif(2048, threshold, "hard"))


def lowered(*nodes):
    return lower(Graph(SHAPE, 4, nodes, LinearHead(np.eye(2, dtype="f4")), 1.0))


@pytest.mark.parametrize("name", ATTENTIVE)
def test_the_kernel_numpy_and_stepping_agree(name):
    assert_kernels_agree(ATTENTIVE[name], small_counts(ATTENTIVE[name]))


def test_a_stream_adds_its_branches_and_keeps_nothing_from_the_step_before():
    graph = graph_of(
        (1, 1, 1),
        4,
        stream("first", INPUT, [[[[4]]]], bias=-7),
        reader("a", "first", 10),
        stream("second", "a", [[[[-20]]]], bias=3, shortcut=Skip("first", 1)),
        reader("b", "second", 4),
    )
    sent = IntegerRuntime(graph).activity(np.array([5, 0, 3, 3]).reshape(1, 4, 1, 1, 1))
    assert (sent["first"].ravel() / 64).tolist() == [13, -7, 5, 5]
    assert sent["a"].ravel().tolist() == [1, 0, 0, 0]
    assert (sent["second"].ravel() / 64).tolist() == [-4, -4, 8, 8]
    assert sent["b"].ravel().tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("schedule", ["layers", "steps"])
def test_a_stream_stops_at_both_ends_of_its_range_in_every_kernel(schedule):
    huge = np.stack([np.full((4, 1, 1), 254), np.full((4, 1, 1), -254)])
    back = stream("second", INPUT, -huge, shortcut=Skip("first", 1))
    graph = graph_of((4, 1, 3), 3, stream("first", INPUT, huge), back, reader("a", "second", 9, 2))
    samples = np.array([255, 129, 0]) * np.ones((1, 1, 4, 1, 3), int)
    lost = IntegerRuntime(graph).activity(samples)["second"][0, 0, :, 0] / 64
    assert lost.astype(int).tolist() == [
        [MAX_LEVEL - 255 * 1016, 0, 0],
        [255 * 1016 - MAX_LEVEL, 0, 0],
    ]
    assert_kernels_agree(graph, samples)
    expected = IntegerRuntime(graph).run(samples, spikes=True)
    assert_same(CRuntime(model_of(graph, schedule=schedule)).run(samples, spikes=True), expected)


def test_neurons_that_wait_for_input_are_woken_by_a_stream():
    graph = with_neurons(ATTENTIVE["attention on a stream"], leak=0)
    graph = graph.rewritten(lambda n, _: replace(n, bias=0 * n.bias) if n.name == "q" else n)
    expected = IntegerRuntime(graph, compiled=False).run(samples := small_counts(graph), True)
    assert expected.spikes["q"].any()
    for runtime in (IntegerRuntime(graph), CRuntime(model_of(graph))):
        assert_same(runtime.run(samples, spikes=True), expected)


def test_all_on_a_stream_share_a_scale_and_no_weight_is_copied():
    graph = round_graph(
        lowered(
            *float_layer("a", INPUT),
            *float_layer("first", "a", Residual()),
            Neurons("b", "first", Lif(0.5, 1.0, "hard")),
            Scale("small", "b", 0.25),
            conv("branch", "small", bias=np.array([0.5, -0.25], "f4")),
            Add("sum", ("first", "branch")),
            Neurons("second", "sum", Residual()),
            Neurons("c", "second", Lif(0.5, 3.0, "hard")),
        )
    )
    first, b, second, c = (graph.by_name[name] for name in ("first", "b", "second", "c"))
    scale = np.ravel(b.neuron.threshold) * np.ones(2)
    assert scale.min() > 400 and (np.ravel(c.neuron.threshold) == 3 * scale).all()
    np.testing.assert_allclose(first.conv.weight[:, 0, 0, 0], scale / 4, atol=1)
    np.testing.assert_allclose(second.conv.weight[:, 0, 0, 0], scale / 16, atol=1)
    np.testing.assert_allclose(second.bias, scale * [0.5, -0.25], atol=0.5)
    assert (second.shortcut, *c.synapses) == (Skip("first", 1), Skip("second", 1))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (float_layer("s", INPUT, Residual()), "Layer s is a residual sum"),
        (
            after_spikes(*float_layer("s", "a", Residual()), conv("c", "s")),
            "Layer s is a residual sum",
        ),
        (after_spikes(Product("p", "a", INPUT)), "Node p multiplies more than spikes"),
        (
            after_spikes(*float_layer("b", "a", replace(IF, max_spikes=2)), Product("p", "a", "b")),
            "Node p multiplies more than spikes",
        ),
    ],
    ids=["a stream at the end", "a weighed stream", "a mask of pixels", "a mask of counts"],
)
def test_what_would_need_a_multiplier_is_refused_by_node(nodes, words):
    with pytest.raises(ExportError, match=f"{words}.*deploy on onnx"):
        round_graph(lowered(*nodes))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([("stream", ("stem", (4, 4, 1, 1)))], "a residual's place"),
        ([("stream", Skip("stem", 2)), ("a", Skip("stream", 2))], "a residual's gain"),
        ([("stream", Skip("stem", 2)), ("a", ("stream", (4, 4, 1, 1)))], "a residual's gain"),
        ([("stream", Skip("stem", 2)), Pool("pool", "stream", "max", 1, 1)], "counts"),
        ([("stream", Skip("stem", 2)), Product("p", "stem", "stream")], "spikes"),
        ([Pool("row", "stem", "sum", (1, 4), 1), Product("p", "stem", "row")], "can't mask"),
    ],
)
def test_a_graph_that_the_kernels_would_misread_cannot_be_made(nodes, words):
    with pytest.raises(ValueError, match=words):
        drawn((2, 3, 4), STEM, *nodes)


def test_operations_counted_by_hand():
    ones = np.full((2, 2, 1, 1), 2)
    graph = graph_of(
        (2, 1, 3),
        2,
        stream("first", INPUT, ones),
        reader("q", "first", 1, 2),  # both channels fire at the two positions that are lit
        layer("k", "q", [ones[0], 0 * ones[0]], 1),  # and one of these
        Product("both", "q", "k"),
        stream("second", "both", ones, shortcut=Skip("first", 1)),
        reader("last", "second", 99, 2),
    )
    activity = measure(graph, Split.of(np.array([[[[[1, 1, 0]], [[0, 0, 0]]]]], np.uint8), ["x"]))
    assert activity.operations == {"first": 2 * 4, "k": 2 * 4, "second": 2 * 4, "head": 0}
    assert (activity.mask_operations, activity.shortcut_additions) == (2 * 4, 2 * 4)
