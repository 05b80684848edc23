"""Training with rounded weights gives a network that the export has nothing to take from."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import staer_neuro as staer
from learners import new_learner
from samples import TINY, write_npz
from staer_datasets import Split
from staer_export.graph import LinearHead, Norm
from staer_export.passes import lower
from staer_export.quantize import QuantizationOptions
from staer_neuro.learning.learner import learn_task
from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.build import on_norse, weights_of
from staer_neuro.networks.quantization import QuantizedWeights
from staer_neuro.recipe import NetworkSettings
from unrounded import quantization_of


@pytest.mark.parametrize("by", ["layer", "channel"])
@pytest.mark.parametrize("name", ["convnet", "resnet18", "transformer"])
def test_the_export_finds_the_weights_rounded_already(name, by):
    rng, options = np.random.default_rng(0), QuantizationOptions(4, by)

    def trained(node, _):
        if not isinstance(node, Norm):
            return node
        weight, variance = rng.uniform(0.5, 1.5, (2, len(node.weight)))
        return replace(node, weight=weight * rng.choice([-1, 1], len(weight)), running_var=variance)

    settings = NetworkSettings(network=name, width=3, mean=[9, 8, 7], std=[3, 5, 9])
    graph = graph_for(settings, (3, 8, 8)).rewritten(trained)
    network = on_norse(replace(graph, head=LinearHead(np.ones((2, graph.head.weight.shape[1])))))
    plain = quantization_of(lower(network.graph()), options)
    network.weight_transform = QuantizedWeights(graph, options)
    exact = quantization_of(lower(network.graph()), options)
    for layer, before in plain.layers.items():
        if not before.weight_error:  # it has no weights
            continue
        after = exact.layers[layer]
        assert before.weight_error > max(0.02, 2 * after.weight_error)
        # Beside a shortcut, a channel's weights may be too small for the grid that they share.
        if after.layer.shortcut is None:
            assert after.weight_error < 0.01
            assert np.mean(before.layer.conv.weight != after.layer.conv.weight) < 0.01


def test_blocks_that_start_silent_learn_and_a_restored_learner_goes_on_exactly():
    settings = {"width": 2, "steps": 2, "batch_size": 4, "buffer": 8, "method": "er"}
    settings |= {"network": "resnet18", "weight_bits": 3, "train_rounded": True}
    samples = np.random.default_rng(0).integers(0, 256, (16, 1, 1, 8, 8), np.uint8)
    split = Split.of(samples, list("ab") * 8)
    learner, restored = new_learner(**settings), new_learner(**settings)
    start, steps = weights_of(learner.network), learn_task(learner, split, list("ab"))
    next(steps)
    restored.restore({key: value.copy() for key, value in learner.state().items()})
    assert list(steps) == list(learn_task(restored, split, list("ab")))
    np.testing.assert_equal(restored.state(), learner.state())
    with torch.no_grad():
        for name, weight in learner.network.weight_transform(learner.network).items():
            assert max(len(channel.unique()) for channel in weight) <= 7
            latent = learner.network.by_name[name].weight.numpy()
            assert (latent != start[f"nodes.{name}.weight"]).any()


def test_a_run_deploys_the_weights_that_it_trained_with(tmp_path):
    settings = {"network": "convnet", "weight_bits": 3, "round_by": "channel"} | TINY
    data = write_npz(tmp_path / "data.npz", labels=(0, 1))
    with pytest.raises(staer.ExportError, match='round_by = "layer"'):
        staer.train(data, tmp_path / "run", **settings, to="lava")
    assert not (tmp_path / "run").exists()
    staer.train(data, tmp_path / "run", **settings, train_rounded=True)
    for row in staer.open_bundle(tmp_path / "run/bundles/task-01").manifest.rounding:
        assert row["weight_error"] < 0.01
        assert row["rate_integer"] == pytest.approx(row["rate_float"], abs=0.02)
