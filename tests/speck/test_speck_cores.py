"""From a graph to Speck's cores: what is kept, what is refused, and where each layer goes."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from chains import (
    IF,
    chained,
    conv,
    core,
    counts_for,
    dense,
    flatten,
    neurons,
    pool,
    random_network,
)
from peers import run_in_sinabs
from staer_export import ExportError
from staer_export.backends.onnx import sequence_model
from staer_export.backends.speck.cores import Chain
from staer_export.backends.speck.passes import onto_cores, quantize_cores
from staer_export.backends.speck.placement import place, words_for
from staer_export.graph import Lif, Readout
from staer_hardware.backends.onnx.runtime import OnnxRuntime
from staer_hardware.backends.speck.runtime import SpeckRuntime

# Kernel and neuron words of each core, in Ki, as SynSense publishes them.
PUBLISHED = [16, 16, 16, 32, 32, 64, 64, 16, 16], [64, 64, 64, 32, 32, 16, 16, 16, 16]


@pytest.mark.parametrize("seed", range(9))
def test_cores_give_the_graphs_spikes_and_count_out_its_logits(seed):
    graph = random_network(seed)
    samples, chain = counts_for(graph), onto_cores(graph)
    floats = OnnxRuntime(sequence_model(graph).SerializeToString(), b"", graph, 1)
    expected, output = floats.run(samples, True), SpeckRuntime(chain).run(samples, True)
    for name, spikes in expected.spikes.items():
        np.testing.assert_array_equal(output.spikes[name], spikes)
    assert spikes.any()
    # All classes gain the same amount, and each loses less than one spike.
    gained = (output.logits - expected.logits).sum(axis=1)
    assert np.ptp(gained, axis=1).max() <= chain.logit_unit * 1.001
    assert np.ptp(expected.logits.sum(axis=1), axis=1).max() > chain.logit_unit


def test_last_neurons_that_stand_for_the_classes_need_no_core_for_a_head():
    nodes = flatten, dense(3), neurons()
    assert [c.name for c in onto_cores(chained((2, 4, 4), *nodes, head=np.eye(3))).cores] == ["n2"]
    assert [c.name for c in onto_cores(chained((2, 4, 4), *nodes)).cores] == ["n2", "head"]


@pytest.mark.parametrize(
    ("largest", "floor", "weights", "levels"),
    [
        (0.5, -1.0, [127, -64], (254, -254)),
        (0.3, -0.5, [127, -63], (423, -212)),
        (2.5, -np.inf, [125, -62], (50, -32768)),
        (2.0, -np.inf, [2, -1], (1, -32768)),
        (0.001, -2.0, [33, -16], (32640, -32768)),
        (300.0, 0.0, [127, -127], (1, 0)),
    ],
)
def test_weights_get_8_bits_and_a_threshold_16(largest, floor, weights, levels):
    weight = np.array([largest, -largest / 2]).reshape(2, 1, 1, 1)
    floats = replace(core("a", (1, 1, 1), 2, floor=floor), weight=weight)
    (rounded,) = quantize_cores(Chain((1, 1, 1), 1, (floats,), 1.0)).cores
    assert (rounded.weight.ravel().tolist(), rounded.weight.dtype) == (weights, np.int8)
    assert (rounded.threshold, rounded.floor) == levels


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([conv(2, 3), neurons(Lif(0.5, 1.0, "hard"))], "n1: a leak"),
        ([conv(2, 3), neurons(Lif(1.0, 1.0, "hard", 0.5))], "n1: a leak or a synaptic current"),
        ([conv(2, 3, bias=np.ones(2)), neurons()], "n1: a bias"),
        ([conv(2, 3), neurons(Readout(1.0))], "n1: a readout"),
        ([conv(2, 3), neurons(replace(IF, reset="hard", reset_to=0.5))], "n1: a reset to"),
        ([conv(2, 3), neurons(replace(IF, threshold=np.c_[1.0, 2].T[..., None]))], "n1: constants"),
        ([conv(2, 3), neurons(), pool("max", 2)], "n2: a max pool"),
        ([pool("sum", 3), conv(2, 1), neurons()], "n0: a pool other than"),
        ([pool("sum", 2, 1), conv(2, 1), neurons()], "n0: a pool other than"),
        ([pool("sum", 4), pool("sum", 2), conv(2, 1), neurons()], "n1: a pool other than"),
        ([conv(2, 3), neurons(), conv(2, 3)], "n2: real numbers"),
        ([flatten, conv(2, 1), neurons()], "n0: a Flatten"),
        ([pool("sum", 2)], "no neurons"),
        ([conv(2, (2, 3)), neurons()], "n1: has a kernel of 2×3"),
        ([conv(2, 1), neurons()] * 9, "needs 10 cores"),
        ([conv(2, 1), neurons()] * 10, "has 10 layers"),
    ],
)
def test_what_the_chip_lacks_is_named(nodes, words):
    with pytest.raises(ExportError, match=words):
        onto_cores(chained((2, 16, 16), *nodes))


@pytest.mark.parametrize(
    ("make", "limit", "words"),
    [
        (lambda n: core("a", (1, n, 8), 1, stride=4), 128, "reads 129×8"),
        (lambda n: core("a", (1, 8, n), 1), 64, "gives 8×65"),
        (lambda n: core("a", (1, 1, 1), n), 1024, "to 1025"),
        (lambda n: core("a", (n, 1, 1), 1), 1024, "joins 1025"),
        (lambda n: core("a", (1, 20, 20), 1, size=n), 16, "kernel of 17×17"),
        (lambda n: core("a", (1, 20, 20), 1, stride=n), 8, "stride of 9×9"),
        (lambda n: core("a", (1, 20, 20), 1, stride=n), 2, "stride of 3×3"),
        (lambda n: core("a", (1, 20, 20), 1, padding=n), 7, "padded by 8"),
    ],
)
def test_a_layer_at_a_limit_fits_and_one_past_it_does_not(make, limit, words):
    assert not place([make(limit)]).problems
    (problem,) = place([make(limit + 1)]).problems
    assert words in problem and problem.startswith("a: ")


def test_a_layer_gives_way_to_one_that_only_its_core_can_hold():
    small = [core(f"s{i}", (1, 1, 1), 1) for i in range(6)]
    large = [core(f"l{i}", (1, 64, 64), 16) for i in range(4)]
    numbers, problems = place([*small, *large[:3]])
    assert not problems and {numbers[c.name] for c in large[:3]} == {0, 1, 2}
    (problem,) = place([*small[:2], *large]).problems
    assert problem.startswith("l3: needs 16 kernel words with 65,536 neuron words")
    assert all(f"by l{i}" in problem for i in range(3)) and "With 8 channels" in problem


IN_SINABS = """
import json, pathlib, sys, sinabs
path = pathlib.Path(sys.argv[1])
layers = json.loads(path.read_text())
path.write_text(json.dumps([sinabs.ValidateMapping(*l).calculate_total_memory() for l in layers]))
"""


def random_layers(rng):
    """One that fills a kind of core exactly, and those one larger in each way."""
    kernel, neuron = (1024 * words[kind] for kind in [rng.integers(9)] for words in PUBLISHED)
    while True:
        channels, size, rows, stride = (2 ** rng.integers([2, 0, 2, 0], [9, 4, 6, 2])).tolist()
        inputs, columns = kernel // (channels * size**2), neuron // (channels * rows)
        if 0 < inputs < 1024 and 1 < columns < 64:
            break
    exact = np.array([inputs, channels, size, rows, columns])
    for inputs, channels, size, *sides in np.vstack([exact, exact + np.eye(5, dtype=int)]).tolist():
        # Sinabs's helper doesn't round a map's side down, so the stride divides it.
        source = inputs, *((side - 1) * stride + size for side in sides)
        if max(source[1:]) <= 128:
            yield core("a", source, channels, size, stride)


def test_placement_agrees_with_sinabss_memory_formulas(tmp_path):
    rng = np.random.default_rng(0)
    layers = [layer for _ in range(40) for layer in random_layers(rng)]
    asked = [
        [c.source[0], len(c.weight), c.weight.shape[2:], c.stride, c.padding, c.source[1:]]
        for c in layers
    ]
    (path := tmp_path / "layers.json").write_text(json.dumps(asked))
    run_in_sinabs(IN_SINABS, path)
    theirs = json.loads(path.read_text())
    for layer, (kernel, neuron, *errors) in zip(layers, theirs, strict=True):
        assert words_for(layer) == (1024 * kernel, 1024 * neuron)
        problems = place([layer]).problems
        assert bool(problems) == any(errors)
        if problems and "With " in problems[0]:  # the remedy is the most that fits
            most = int(problems[0].split("With ")[1].split()[0])
            fits = [replace(layer, weight=layer.weight[:n]) for n in (most, most + 1)]
            assert [not place([each]).problems for each in fits] == [True, False]
    assert 0.3 < np.mean([any(each[2:]) for each in theirs]) < 0.8

    verdicts, usable = [], [i for i, each in enumerate(theirs) if not any(each[2:])]
    for count in rng.integers(3, 10, 60):
        chosen = rng.choice(usable, count)
        holds = np.all(
            [np.less_equal.outer([theirs[i][k] for i in chosen], PUBLISHED[k]) for k in (0, 1)], 0
        )
        numbers, problems = place([replace(layers[i], name=str(n)) for n, i in enumerate(chosen)])
        verdicts.append(not problems)
        assert verdicts[-1] == holds[linear_sum_assignment(holds, maximize=True)].all()
        assert len(set(numbers.values())) == len(numbers) == count - len(problems)
        assert all(holds[int(name), number] for name, number in numbers.items())
    assert 0.2 < np.mean(verdicts) < 0.8
