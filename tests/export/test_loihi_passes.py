"""The passes for Lava, netx and NIR change no spike and no logit, or refuse by name."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from graphs import STEM, UNUSUAL, drawn, small_counts, with_aligned_head, with_neurons
from networks import random_network, samples_for
from staer_export import ExportError
from staer_export.backends.lava.passes import as_chain, fold_pooling, loader_settings, narrow_convs
from staer_export.graph import INPUT, Flatten, Layer, Lif, Pool, Readout
from staer_export.passes import lower, round_graph
from staer_export.passes.weights import relay_shortcuts
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.exporting import lower_for_targets
from staer_neuro.networks.architectures import graph_for
from staer_neuro.recipe import Recipe
from staer_neuro.runs.planning import TrialExport


def untrained_convnet(shape):
    recipe = Recipe.load(network="convnet", width=2)
    return TrialExport(recipe, graph_for(recipe, shape)).graph


def assert_exact(passed, graph, samples):
    output, expected = (IntegerRuntime(g).run(samples, spikes=True) for g in (passed, graph))
    for name, spikes in expected.spikes.items():
        np.testing.assert_array_equal(output.spikes[name][:, :, : spikes.shape[2]], spikes, name)
    np.testing.assert_array_equal(output.logits, expected.logits)


def assert_passes_are_exact(graph, samples):
    """It returns whether they made a chain."""
    folded = fold_pooling(graph)
    assert all(isinstance(node, Layer) for node in folded.nodes[:-1])
    assert not isinstance(folded.nodes[-1], Pool)
    for passed in (folded, relay_shortcuts(graph), narrow_convs(relay_shortcuts(folded))):
        assert_exact(passed, graph, samples)
    with suppress(ExportError):
        assert loader_settings(as_chain(folded)) == loader_settings(folded)
        return True
    return False


@pytest.mark.parametrize("seed", range(3, 43))
def test_random_networks_keep_their_spikes(seed):
    graph = round_graph(lower(random_network(seed, resets=["hard"], readout=False)))
    assert_passes_are_exact(graph, samples_for(graph, seed, 3))


@pytest.mark.parametrize("name", UNUSUAL)
def test_branches_and_vectors_keep_their_spikes(name):
    graph, samples = UNUSUAL[name], small_counts(UNUSUAL[name])
    for spikes in IntegerRuntime(graph).run(samples, spikes=True).spikes.values():
        assert 0.03 < spikes.mean() < 0.8
    is_chain = assert_passes_are_exact(graph, samples)
    assert is_chain == (name != "branches of three lengths")


def test_any_pool_folds_into_any_convolution_or_head():
    rng, relayed = np.random.default_rng(0), []

    def pair(low, high):
        return tuple(rng.integers(low, np.add(high, 1), 2).tolist())

    for _ in range(200):
        size, sides = pair(1, 3), pair(9, 12)
        stride = size if rng.random() < 0.5 else pair(1, 3)
        kind = str(rng.choice(["sum", "sum", "max"]))
        pool = Pool("pool", "stem", kind, size, stride, pair(0, np.floor_divide(size, 2)))
        reader = ("a", ("pool", (4, 2, *pair(1, 3)), pair(1, 3), pair(0, 2), 2))
        graph = drawn((2, *sides), STEM, pool, *[reader] * (rng.random() < 0.8))
        assert_exact(folded := fold_pooling(graph), graph, small_counts(graph, 1))
        relayed += ["pool" in folded.by_name] * (kind == "sum")
    assert 0.2 < np.mean(relayed) < 0.8


def test_a_shortcut_of_any_geometry_is_relayed_exactly_or_left():
    rng, relayed = np.random.default_rng(0), []

    def conv(source):
        size, stride, padding = rng.integers([1, 1, 0], [4, 3, 3]).tolist()
        return source, (4, 4, size, 1), (stride, 1), (padding, 0)

    while len(relayed) < 100:
        with suppress(ValueError):  # the branches' shapes differ
            graph = None
            graph = drawn((2, 6, 2), STEM, ("a", conv("stem")), ("b", conv("stem"), conv("a")))
        if graph:
            assert_exact(passed := relay_shortcuts(graph), graph, small_counts(graph, 1))
            relayed.append(not passed.by_name["b"].shortcut)
    assert 0.1 < np.mean(relayed) < 0.9


@pytest.mark.parametrize(("side", "relays"), [(28, []), (34, []), (8, []), (35, ["conv1_pool"])])
def test_convnet_gets_relays_only_where_a_padded_layer_would_read_a_leftover_row(side, relays):
    graph = untrained_convnet((1, side, side))
    for lowered in map(lower_for_targets(graph, ["lava", "netx"]).by_target.get, ["lava", "netx"]):
        assert [name for name in lowered.by_name if name not in graph.firing] == relays


def test_an_aligned_head_keeps_its_pool():
    graph = with_aligned_head(UNUSUAL["a pooled input"])
    assert list(fold_pooling(graph).by_name) == ["stem", "head"]


SUMS = Pool("sums", "stem", "sum", 2, 2)
BLOCK = UNUSUAL["a block after a pool"]


@pytest.mark.parametrize(
    ("graph", "targets", "message"),
    [
        (
            drawn((2, 4, 4), STEM, SUMS, Pool("most", "sums", "max", 2, 2)),
            "lava netx nir",
            "Node most takes the maximum of the input or of counts.*deploy on integer",
        ),
        (
            drawn((2, 5, 5), replace(SUMS, source=INPUT), ("a", ("sums", (2, 2, 3, 3), 1, 1))),
            "lava netx",
            "Node sums can't become part of the synapses.*put neurons before it",
        ),
        (drawn((2, 4, 4), Flatten("flat", INPUT)), "lava netx", "Node flat .*no neurons"),
        (
            drawn((1, 1, 200), ("long", (INPUT, (1, 1, 1, 128)))),
            "lava netx",
            "Layer long has a kernel.* of 128",
        ),
        (UNUSUAL["branches of three lengths"], "netx", "Layer side reads input.*to lava"),
        (with_neurons(BLOCK, current_leak=9), "netx", "Layer stem has a bias.*to lava"),
        (with_neurons(BLOCK, leak=0, reset="soft"), "lava", "Layer stem has IF.*--reset hard"),
    ],
)
def test_what_a_target_cant_take_is_refused_by_node(graph, targets, message):
    for name in targets.split():
        with pytest.raises(ExportError, match=message):
            lower_for_targets(graph, [name])


@pytest.mark.parametrize(
    ("neuron", "message"),
    [(Readout(0.5), "is a leaky readout"), (Lif(1.0, 1.0, "soft"), "has IF neurons")],
)
def test_neurons_that_lava_lacks_are_refused_before_training(neuron, message):
    graph = untrained_convnet((1, 8, 8))
    graph = replace(graph, nodes=(*graph.nodes[:-1], replace(graph.nodes[-1], neuron=neuron)))
    with pytest.raises(ExportError, match=f"Layer hidden {message}"):
        lower_for_targets(graph, ["lava"])
