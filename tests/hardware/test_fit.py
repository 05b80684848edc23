import json

import numpy as np
import pytest

from graphs import graph_of, layer, with_neurons
from networks import random_network, samples_for
from staer_datasets import DataError, Split
from staer_export.graph import INPUT, Conv, Delay, IntegerReadout, Layer, Pool, Skip
from staer_export.integer import IntegerGraph, IntegerHead
from staer_export.passes import lower, round_graph
from staer_hardware.activity import measure
from staer_hardware.backends.lava.fit import fit_on_loihi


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
    assert fit_on_loihi(graph, "loihi1").problems == [
        "wide: a neuron reads 4608 axons, and a core takes 4096"
    ]
    assert fit_on_loihi(graph, "loihi2").fits
    large = fit_on_loihi(graph_of((1, 64, 64), 1, stem), "loihi2")
    assert "stem: needs 256 cores, and a chip has 128" in large.problems


ONES = Split.of(np.ones((1, 1, 1, 4, 6), np.uint8), ["x"])
STEM = layer("stem", INPUT, np.full((2, 1, 1, 1), 2), 1)  # all 48 fire


def ending_in_a_readout(*nodes):
    """It has 4 channels in 2 groups, and a kernel of 1 by 2."""
    conv = Conv("conv", nodes[-1].name, np.full((4, 1, 1, 2), 2), groups=2)
    readout = Layer("out", (conv,), np.zeros(4), IntegerReadout(0))
    return IntegerGraph((1, 4, 6), 1, (*nodes, readout), IntegerHead(np.full((3, 4), 2), 1.0))


def rows(fit):
    return [(each.name, each.neurons, each.synapses) for each in fit.layers]


def test_a_sum_pool_is_part_of_the_synapses_that_read_it():
    graph = ending_in_a_readout(STEM, Pool("pool", "stem", "sum", 2, 2))
    fit = fit_on_loihi(graph, "loihi2", ONES)
    assert rows(fit) == [("stem", 48, 48), ("out", 16, 16 * 8), ("head", 3, 48)]
    assert (fit.activity.effective_acs, fit.activity.effective_macs) == (48 + 16 * 8, 48)
    assert fit.estimated_energy_uj == pytest.approx((224 * 23.6 + 48 * 81 + 16 * 52) / 1e6)
    # Loihi 1 can send neither the input nor the readout's potentials.
    fit = fit_on_loihi(graph, "loihi1", ONES)
    assert [each.cores for each in fit.layers] == [0, 1, 0]
    assert fit.estimated_energy_uj == pytest.approx((128 * 23.6 + 16 * 52) / 1e6)
    unfolded = measure(graph, ONES)
    assert (unfolded.effective_acs, unfolded.effective_macs) == (48, 16 * 2 + 48)


def test_samples_of_another_shape_are_refused():
    with pytest.raises(DataError, match="don't fit"):
        measure(graph_of((1, 8, 8), 1, STEM), ONES)


def test_a_max_pool_is_a_layer_of_neurons():
    fit = fit_on_loihi(ending_in_a_readout(STEM, Pool("pool", "stem", "max", 2, 2)), "loihi2", ONES)
    assert rows(fit)[1:3] == [("pool", 12, 48), ("out", 16, 32)]
    assert fit.activity.firing_rates == {"stem": 1, "pool": 1}


def test_a_pool_that_no_chip_can_hold_is_a_problem():
    counts = Pool("counts", "stem", "sum", 2, 2)
    for kind in ("max", "sum"):
        graph = ending_in_a_readout(STEM, counts, Pool("pool", "counts", kind, (1, 2), 1))
        fit = fit_on_loihi(graph, "loihi2", ONES)
        assert not fit.fits and "pool" in fit.problems[0] and fit.activity.dense


ONE_LAYER = graph_of((1, 4, 6), 40, STEM)
FED_BACK = layer("stem", INPUT, np.full((2, 1, 1, 1), 2), 1, shortcut=Skip("back", -4))
CYCLE = graph_of((1, 4, 6), 40, Delay("back", "stem", (2, 4, 6)), FED_BACK)
BEYOND_A_CHIP = {
    "back: is a delay": CYCLE,
    "stem: sends several spikes": with_neurons(ONE_LAYER, max_spikes=2),
    "stem: has a lowest potential": with_neurons(ONE_LAYER, floor=0),
    "stem: has constants that differ": with_neurons(ONE_LAYER, leak=np.array([[[1]], [[2]]])),
    "stem: has a subtract reset": with_neurons(ONE_LAYER, reset="subtract"),
    "stem: resets to": with_neurons(ONE_LAYER, reset_to=-1),
    "stem: has sums beyond": graph_of(
        (1, 4, 6), 40, layer("stem", INPUT, np.full((2, 1, 1, 1), 254), 1)
    ),
}


@pytest.mark.parametrize("problem", BEYOND_A_CHIP)
def test_what_lava_cant_hold_is_a_problem_and_is_still_measured(problem):
    fit = fit_on_loihi(BEYOND_A_CHIP[problem], "loihi2", ONES)
    assert not fit.fits and [each[: len(problem)] for each in fit.problems] == [problem]
    assert [each.name for each in fit.layers] == ["stem", "head"] and fit.estimated_energy_uj


def test_if_neurons_that_subtract_fit_a_chip():
    assert fit_on_loihi(with_neurons(ONE_LAYER, leak=0, reset="soft"), "loihi2").fits


def test_each_spike_of_a_burst_counts_in_the_rate_and_they_are_one_multiplication():
    activity = measure(with_neurons(ONE_LAYER, max_spikes=9), ONES)
    assert activity.firing_rates == {"stem": 2}
    assert (activity.effective_acs, activity.effective_macs) == (40 * 48, 40 * 48 * 2)


def test_operations_in_a_cycle_are_counted_over_every_step():
    activity = measure(CYCLE, ONES)  # a spike silences the next step, and the one after is at 1
    assert activity.firing_rates == {"stem": 14 / 40}
    assert activity.shortcut_additions == 13 * 48


def test_a_shortcut_has_a_relay_for_each_layer_that_it_passes():
    mixing = np.full((2, 2, 1, 1), 2)
    passed = layer("a", "stem", mixing, 1), layer("b", "a", mixing, 1)
    graph = graph_of(
        (1, 4, 6), 1, STEM, *passed, layer("c", "b", mixing, 1, shortcut=Skip("stem", 2))
    )
    expected = [("c relay", 48, 48), ("c relay 2", 48, 48), ("c", 48, 144)]
    assert rows(fit_on_loihi(graph, "loihi2"))[3:6] == expected


@pytest.mark.parametrize("seed", range(8))
def test_both_chips_list_the_same_layers_with_a_rate_for_each_that_fires(seed):
    graph = round_graph(lower(network := random_network(seed)))
    split = Split.of(samples_for(network, seed, 2), ["x", "y"])
    first, second = (fit_on_loihi(graph, chip, split) for chip in ("loihi1", "loihi2"))
    assert [row[:2] for row in rows(first)] == [row[:2] for row in rows(second)]
    assert set(graph.firing) <= set(second.activity.firing_rates)
    assert 0 < first.estimated_energy_uj < second.estimated_energy_uj


def test_fit_with_data_labels_its_estimate(bundle, cli):
    result = cli("fit", bundle, "--chip", "loihi1", "--data", "digits", "--samples", 10)
    assert result.status == 0 and "an estimate" in result.out and "on the host" in result.out
    fit = json.loads(cli("fit", bundle, "--json").out)
    assert fit["layers"][0]["neurons"] == 12 * 8 * 8 and fit["activity"] is None
    assert cli("fit", bundle, "--chip", "tpu").refused("loihi2")
