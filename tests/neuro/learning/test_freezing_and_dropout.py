"""What holds weights still, drops values or stands in for weights, through the training loop."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from learners import new_learner
from staer_datasets import Split
from staer_export.graph import INPUT, Add, Delay, Dense, Dropout, Graph, Lif, LinearHead, Neurons
from staer_neuro.learning.learner import Learner, learn_task
from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.build import part_of, weights_of
from staer_neuro.networks.executor import frozen_nodes
from staer_neuro.networks.runtime import trained_runtime
from staer_neuro.recipe import RecipeError
from staer_neuro.runs.export import deployed_weights

SAMPLES = np.random.default_rng(0).integers(0, 256, (16, 1, 1, 8, 8), np.uint8)
SMALL = {"network": "convnet", "width": 2, "steps": 2, "batch_size": 4, "buffer": 8}
SMALL["threshold"] = 0.05  # so that frozen layers fire with the statistics that they start with


def learner_for(rate=0.3, **settings):
    """A convnet with dropout before its dense layer."""
    usual = new_learner(**SMALL | {"method": "staer", "head": "trained"} | settings)
    *first, dense, norm, cells = (graph := graph_for(usual.recipe, (1, 8, 8))).nodes
    nodes = (*first, Dropout("drop", dense.source, rate), dense.reading("drop"), norm, cells)
    return Learner(usual.recipe, replace(graph, nodes=nodes), type(usual.method))


def steps_of(learner):
    return learn_task(learner, Split.of(SAMPLES, list("ab") * 8), list("ab"))


@pytest.mark.parametrize("compiled", [False, True])
def test_frozen_layers_never_change_and_cost_no_backward_pass(compiled):
    learner = learner_for(freeze=2, compiled=compiled)
    before = weights_of(learner.network)
    list(steps_of(learner))
    still = {name for name in before if name.startswith("nodes.conv") or "tracked" in name}
    for after in map(weights_of, (learner.network, learner.average)):
        assert {name for name in before if np.array_equal(before[name], after[name])} == still
    needs = {name: x.requires_grad for name, x in learner.network.activations(SAMPLES)}
    assert needs == {"conv1": False, "conv2": False, "hidden": True}
    assert all(parameter.requires_grad for parameter in learner.network.parameters())


def test_freezing_takes_a_layers_recurrent_weights_and_no_later_layer():
    weight, lif, shape = np.ones((1, 1), "f4"), Lif(0.5, 1.0, "hard"), (1, 1, 1)
    nodes = (
        Delay("own", "back", shape),
        Delay("from above", "second", shape),
        Add("sum", (INPUT, "own", "from above")),
        Neurons("first", "sum", lif),
        Dense("back", "first", weight),
        Dense("up", "first", weight),
        Neurons("second", "up", lif),
    )
    graph = Graph(shape, 2, nodes, LinearHead(weight), 1.0)
    assert set(graph.by_name) - frozen_nodes(graph, 1) == {"up", "second"}


def test_freezing_more_layers_than_there_are_is_refused():
    assert len(list(learner_for(freeze=3).network.parameters())) == 1  # the head
    with pytest.raises(RecipeError, match=r"`freeze` is 4.* 3 or less"):
        learner_for(freeze=4)


def test_a_run_with_dropout_and_a_frozen_layer_resumes_bit_for_bit():
    whole, stopped, resumed = (learner_for(freeze=1) for _ in range(3))
    losses = list(steps_of(whole))
    first = list(islice(steps_of(stopped), 2))
    torch.rand(1)  # torch's own generator plays no part
    resumed.restore(stopped.state())
    assert first + list(steps_of(resumed)) == losses
    np.testing.assert_equal(resumed.state(), whole.state())
    assert losses[0] != next(steps_of(learner_for(rate=0, freeze=1)))


def test_statistics_are_estimated_without_dropout():
    states = []
    for rate in (0, 0.5):
        (learner := learner_for(rate)).begin_task(2)
        learner.end_task(Split.of(SAMPLES, list("ab") * 8), np.arange(16) % 2)
        states.append(part_of(learner.state(), "average"))
    np.testing.assert_equal(*states)
    assert states[0]["nodes.hidden_norm.running_mean"].any()


def test_weights_that_stand_in_are_trained_through_and_deployed():
    def signs(network):
        weights = {name: network.by_name[name].weight for name in ("conv2_conv", "hidden_dense")}
        return {name: w + (w.sign() / 4 - w).detach() for name, w in weights.items()}

    learner = learner_for()
    learner.network.weight_transform = learner.average.weight_transform = signs
    start = learner.network.raw_graph()
    list(steps_of(learner))
    deployed = trained_runtime(start, deployed_weights(learner.state()))
    for name in ("conv2_conv", "hidden_dense"):
        assert (
            learner.network.raw_graph().by_name[name].weight != start.by_name[name].weight
        ).any()
        for graph in (learner.average.graph(), deployed.network.graph()):
            np.testing.assert_allclose(np.abs(graph.by_name[name].weight), 1 / 4, atol=1e-6)
    expected = learner.average(SAMPLES).detach()
    np.testing.assert_allclose(deployed.run(SAMPLES).logits, expected, atol=1e-5)
    assert expected.any()
