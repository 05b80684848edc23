"""The kind, range and scale that the type pass gives each value."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from networks import random_network, samples_for
from staer_export import ExportError
from staer_export.bundle.manifest import Description
from staer_export.graph import (
    INPUT,
    Add,
    Conv,
    Delay,
    Flatten,
    Graph,
    Lif,
    LinearHead,
    Neurons,
    Pool,
    Readout,
    Scale,
    ValueKind,
)
from staer_export.graph.base import Rearranging
from staer_export.passes import lower, round_graph
from staer_hardware.backends import BUILT_IN
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.exporting import lower_for_targets
from staer_hardware.target import Destination

SHAPE, IF = (1, 4, 4), Lif(1.0, 1.0, "hard")
SPIKES, COUNTS, SIGNAL, POTENTIAL = ValueKind


def graph_of(*nodes, channels=1):
    return Graph(SHAPE, 2, nodes, LinearHead(np.ones((2, channels))), 1.0)


def test_each_value_has_its_kind_peak_divisor_and_origins():
    graph = graph_of(
        Pool("pixels", INPUT, "sum", 3, 1, 1),
        Delay("before", "bursts", SHAPE),
        Conv("conv", "pixels", np.ones((1, 1, 1, 1))),
        Neurons("spikes", "conv", IF),
        Neurons("bursts", "before", Lif(1.0, 1.0, "hard", max_spikes=5)),
        Add("both", ("spikes", "before")),
        Scale("halved", "both", 0.5),
        Scale("negated", "both", -1.0),
        Neurons("readout", "both", Readout(0.5)),
        Pool("any", "spikes", "max", 2, 2),
        Pool("mean", "any", "average", 2, 2),
        Flatten("flat", "mean"),
    )
    found = {n: (t.kind, t.peak, t.divisor, set(t.origins)) for n, t in graph.types.items()}
    assert found == {
        INPUT: (COUNTS, 255, 1, {INPUT}),
        "pixels": (COUNTS, 9 * 255, 1, {INPUT}),
        "before": (COUNTS, 5, 1, {"bursts"}),
        "conv": (SIGNAL, math.inf, 1, {INPUT}),
        "spikes": (SPIKES, 1, 1, {"spikes"}),
        "bursts": (COUNTS, 5, 1, {"bursts"}),
        "both": (SIGNAL, 6, 1, {"spikes", "bursts"}),
        "halved": (SIGNAL, 3, 1, {"spikes", "bursts"}),
        "negated": (SIGNAL, math.inf, 1, {"spikes", "bursts"}),
        "readout": (POTENTIAL, math.inf, 1, {"readout"}),
        "any": (SPIKES, 1, 1, {"spikes"}),
        "mean": (COUNTS, 4, 4, {"spikes"}),
        "flat": (COUNTS, 4, 4, {"spikes"}),
    }
    assert {name: value.shape for name, value in graph.types.items()} == graph.shapes


def test_a_cycle_without_neurons_has_no_bound():
    graph = graph_of(Delay("before", "total", SHAPE), Add("total", (INPUT, "before")))
    assert graph.types["before"].peak == graph.types["total"].peak == math.inf


@pytest.mark.parametrize("seed", range(6))
def test_no_integer_leaves_the_range_of_its_type(seed):
    graph = round_graph(lower(network := random_network(seed)))
    values = IntegerRuntime(graph, compiled=False).activity(samples_for(network, seed))
    whole = [name for name, value in graph.types.items() if value.is_whole]
    assert set(graph.firing) <= set(whole)
    assert all(0 <= values[n].min() <= values[n].max() <= graph.types[n].peak for n in whole)


@dataclass(frozen=True)
class Mirror(Rearranging):
    """A node that no target has heard of."""


@pytest.mark.parametrize("target", BUILT_IN)
def test_an_unknown_node_is_refused_by_name_and_never_taken_for_another(target, tmp_path):
    graph = lower(graph_of(Neurons("a", INPUT, IF), Mirror("odd", "a"), Neurons("b", "odd", IF)))
    description = Description.model_construct(input={})
    with pytest.raises(ExportError, match=r"odd(:| is) a Mirror node"):
        lowered = lower_for_targets(graph, [target]).by_target[target]
        BUILT_IN[target].write(lowered, Destination(tmp_path, description, 0.001))
