import json

import numpy as np

from graphs import graph_of, layer
from staer_datasets import Split
from staer_export.graph import INPUT
from staer_hardware.activity import measure
from staer_hardware.fit import fit_on_chip


def test_operations_counted_by_hand():
    kernel = np.full((2, 1, 3, 3), 2)
    kernel[1] = 0
    graph = graph_of(
        (1, 3, 3),
        2,
        layer("stem", INPUT, kernel, 1),
        layer("a", "stem", np.full((5, 2, 1, 1), 2), 99),
    )
    sample = np.zeros((1, 1, 1, 3, 3), np.uint8)
    sample[..., 0, 0] = 7  # a corner reaches four neurons, at both steps
    activity = measure(graph, Split.of(sample, ["x"]))
    assert (activity.effective_macs, activity.effective_acs) == (2 * 4, 2 * 4 * 5)
    assert activity.dense == 2 * (2 * 49 + 9 * 10 + 45 * 2)
    assert activity.firing_rates == {"stem": 4 / 18, "a": 0}


def test_the_layer_and_the_limit_are_named():
    stem = layer("stem", INPUT, np.zeros((512, 1, 1, 1)), 1)
    graph = graph_of((1, 4, 4), 1, stem, layer("wide", "stem", np.zeros((4, 512, 3, 3)), 1))
    assert fit_on_chip(graph, "loihi1").problems == [
        "wide: a neuron reads 4608 axons, and a core takes 4096"
    ]
    assert fit_on_chip(graph, "loihi2").fits
    large = fit_on_chip(graph_of((1, 64, 64), 1, stem), "loihi2")
    assert "stem: needs 256 cores, and a chip has 128" in large.problems


def test_fit_with_data_labels_its_estimate(bundle, cli):
    result = cli("fit", bundle, "--chip", "loihi1", "--data", "digits", "--samples", 10)
    assert result.status == 0 and "an estimate" in result.out and "on the host" in result.out
    fit = json.loads(cli("fit", bundle, "--json").out)
    assert fit["layers"][0]["neurons"] == 12 * 8 * 8 and fit["activity"] is None
    assert cli("fit", bundle, "--chip", "tpu").refused("loihi2")
