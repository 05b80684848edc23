"""A head on an earlier layer's spikes, in a grid of cells."""

import numpy as np
import pytest

from graphs import graph_of, layer, random_graph, random_samples, recurrent_graph
from networks import random_network, samples_for
from runtimes import on_onnx
from staer_datasets import Split
from staer_export import ExportError
from staer_export.graph import INPUT
from staer_export.passes import lower, round_graph
from staer_export.passes.feature_layer import (
    FeatureLayer,
    Graphs,
    choose_feature_layer,
    with_feature_head,
)
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.teach.statistics import Features
from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.runtime import FeatureHeadRuntime
from staer_neuro.recipe import NetworkSettings


def copying(height, width, channels=1):
    """Its one layer fires wherever the input is not 0."""
    return graph_of((1, height, width), 2, layer("all", INPUT, np.full((channels, 1, 1, 1), 2), 1))


def features_of(graph, tap, samples, shift=0):
    return Features(graph, tap, shift).of(Split.of(samples, [""] * len(samples)))


def test_cells_are_equal_and_centred_and_views_are_moved():
    sample = np.zeros((1, 1, 1, 5, 7), np.uint8)
    sample[..., [0, 1, 4], [0, 3, 6]] = 1
    # Cells of 3×4 that start one pixel above and to the left, counted over two steps.
    plain, right, down, left, up = features_of(copying(5, 7), FeatureLayer("all", 2), sample, 1)[
        0
    ].tolist()
    assert plain == [2, 2, 0, 2]
    # An image's edge is repeated, so a pixel that moves away from it counts twice.
    assert (right, down, left, up) == ([4, 2, 0, 0], [4, 0, 0, 2], [2, 0, 0, 4], [0, 2, 0, 4])
    events = np.concatenate([sample, sample], axis=1)
    _, right, down, left, up = features_of(copying(5, 7), FeatureLayer("all", 2), events, 1)[
        0
    ].tolist()
    assert (right, down, left, up) == ([2, 2, 0, 0], [2, 0, 0, 2], [2, 0, 0, 2], [0, 2, 0, 2])


@pytest.mark.parametrize("seed", range(12))
def test_every_spike_of_any_layer_is_in_one_cell(seed):
    graph = recurrent_graph(seed, steps=35) if seed % 2 else random_graph(seed)
    samples = random_samples(graph, seed)
    for name, spikes in IntegerRuntime(graph).run(samples, spikes=True).spikes.items():
        grid = 3 if graph.max_values[name] > 1 else 2  # a cell's count of bursts would stop at 255
        cells = features_of(graph, FeatureLayer(name, grid), samples).reshape(
            len(samples), len(spikes[0, 0]), -1
        )
        np.testing.assert_array_equal(cells.sum(axis=2), spikes.sum(axis=(1, 3, 4)))


@pytest.mark.parametrize("seed", range(4))
def test_torch_onnx_and_integers_give_the_head_of_those_cells(seed):
    network = random_network(seed)
    whole, samples = Graphs(lower(network), round_graph(lower(network))), samples_for(network, seed)
    tap = FeatureLayer(whole.floats.firing[0], 2)
    weight = np.random.default_rng(seed).normal(size=(3, tap.features(whole.floats)))
    floats, integer = with_feature_head(whole, tap, weight)
    assert floats.firing == integer.firing == [tap.layer]

    on_torch = FeatureHeadRuntime(on_norse(network), floats, tap).run(samples).logits
    np.testing.assert_allclose(on_onnx(floats).run(samples).logits, on_torch, atol=1e-4)
    counts = features_of(whole.integer, tap, samples)[:, 0]
    error = IntegerRuntime(integer).run(samples).logits.sum(axis=1) - counts @ weight.T
    assert counts.any() and on_torch.any()
    assert (np.abs(error) <= counts.sum(axis=1, keepdims=True) * np.abs(weight).max() / 254).all()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"network": "resnet19", "width": 2}, FeatureLayer("block6b", 4)),
        ({"network": "convnet", "width": 2}, FeatureLayer("conv2", 4)),
        ({"network": "convnet", "width": 80}, FeatureLayer("conv2", 2)),
        ({"network": "convnet", "width": 24}, FeatureLayer("conv2", 3)),
    ],
)
def test_by_default_the_stage_before_the_last_is_read_in_cells_that_stay_few(settings, expected):
    settings = NetworkSettings(steps=2, mean=[0], std=[1], **settings)
    assert choose_feature_layer(graph_for(settings, (1, 24, 24))) == expected


def test_the_head_lda_gets_more_cells_than_firmware_would_choose():
    settings = NetworkSettings(steps=2, mean=[0], std=[1], network="convnet", width=80)
    assert choose_feature_layer(graph_for(settings, (1, 24, 24)), for_lda=True).grid == 3


def test_a_large_map_gets_cells_whose_counts_fit_a_byte_and_too_many_are_refused():
    ones = np.ones((1, 1, 1, 64, 64), np.uint8)
    assert features_of(copying(64, 64), FeatureLayer("all", 4), ones).max() == 2 * 15 * 15
    with pytest.raises(ExportError, match=r"8192 features.*`head_grid`"):
        choose_feature_layer(copying(64, 64, 2), grid=64)
