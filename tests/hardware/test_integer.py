"""The `integer` runtime's two kernels, and what `IntegerGraph` keeps from them."""

import ctypes
import os
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from by_hand import simulated
from graphs import random_neurons, random_samples, recurrent_graph
from networks import random_network, samples_for
from runtimes import assert_kernels_agree
from staer_datasets.frames import steps_between
from staer_export.graph import (
    INPUT,
    Conv,
    Delay,
    Dense,
    Flatten,
    Graph,
    IntegerLif,
    IntegerReadout,
    Layer,
    Lif,
    LinearHead,
    Pool,
    Readout,
    Skip,
)
from staer_export.integer import (
    MAX_LEVEL,
    MAX_NARROW_SUM,
    MAX_STATE,
    MAX_WIDE_SUM,
    IntegerGraph,
    IntegerHead,
    largest_sum,
)
from staer_export.passes import lower, round_graph
from staer_hardware.backends.integer import c_kernels
from staer_hardware.backends.integer.runtime import IntegerRuntime

HARD = IntegerLif(2048, 10, "hard")
either_kernel = pytest.mark.parametrize("compiled", [True, False], ids=["c", "numpy"])


def graph_of(shape, steps, *nodes, **settings):
    """Its logits are the last node's sums over positions, doubled."""
    shapes = {INPUT: shape}
    for node in nodes:
        shapes[node.name] = node.output_shape(*(shapes[name] for name in node.inputs))
    head = IntegerHead(2 * np.eye(shapes[nodes[-1].name][0], dtype=np.int16), 0.5)
    return IntegerGraph(shape, steps, nodes, head, **settings)


def layer(*synapses, neuron=HARD, bias=(0,), name="a"):
    return Layer(name, synapses, np.array(bias), neuron)


def conv(weight, source=INPUT, **geometry):
    return Conv("conv", source, np.array(weight, ndmin=4), **geometry)


def wild_graph(seed):
    """Any wiring that the class lets by, with wide layers and numbers up to their limits."""
    rng = np.random.default_rng(seed)
    nodes, shapes, peaks = [], {INPUT: (rng.choice([1, 2, 6, 17]).item(), 9, 7)}, {INPUT: 16}

    def pair(low, high):
        return tuple(rng.integers(low, np.add(high, 1), 2).tolist())

    def weighted(source, outputs, size, stride, padding):
        channels = shapes[source][0]
        groups = int(rng.choice([1, np.gcd(channels, outputs)]))
        weight = rng.integers(-254, 255, (outputs, channels // groups, *size))
        weight[0] = rng.choice([-1, 1]) * np.abs(weight[0])  # drives a state to its end
        room = MAX_NARROW_SUM / 4 / peaks[source] / max(1, largest_sum(weight.reshape(outputs, -1)))
        weight = 2 * np.trunc(weight * min(1, room) / 2).astype(np.int16)
        return Conv("conv", source, weight, None, stride, padding, groups)

    def neurons(name, source, is_last):
        padding, outputs = pair(0, 3), int(rng.choice([1, 6, 34, 70, 136]))
        size = pair(1, np.add(shapes[source][1:], np.multiply(padding, 2)).clip(max=5))
        first = weighted(source, outputs, size, pair(1, 3), padding)
        first = first if rng.random() < 0.7 else Skip(source, 2 * int(rng.integers(1, 16)))
        shape, synapses = first.output_shape(shapes[source]), [first]
        for other in [name for name in shapes if shapes[name][1:] == shape[1:]][:3]:
            skips = shapes[other] == shape and rng.random() < 0.5
            synapses.append(
                Skip(other, -2) if skips else weighted(other, shape[0], (3, 1), 1, (1, 0))
            )
        leak, threshold = int(rng.choice([0, 4095, rng.integers(4096)])), int(rng.integers(1, 999))
        current_leak = int(rng.choice([4096, 4096, 1, rng.integers(1, 4096)]))
        kinds = [(leak, threshold, "hard"), (2048, threshold, "soft"), (0, threshold, "soft")]
        neuron = IntegerLif(*kinds[rng.integers(3)], current_leak)
        neuron = IntegerReadout(leak, current_leak) if is_last and rng.random() < 0.5 else neuron
        return Layer(name, tuple(synapses), rng.integers(-200, 400, shape[0]), neuron)

    for left in reversed(range(rng.integers(1, 7))):
        name, source, draw = f"n{left}", str(rng.choice(list(shapes)[-2:])), rng.random()
        size, kind = pair(1, np.minimum(3, shapes[source][1:])), str(rng.choice(["sum", "max"]))
        peaks[name] = peaks[source]
        if draw < 0.3 and peaks[source] * np.prod(size) <= 255:
            node = Pool(name, source, kind, size, pair(1, 4), pair(0, np.floor_divide(size, 2)))
            peaks[name] *= node.window.area if kind == "sum" else 1
        elif draw < 0.4 and np.prod(shapes[source]) < 500:
            node = Flatten(name, source)
        else:
            node, peaks[name] = neurons(name, source, not left), 1
        nodes.append(node)
        shapes[name] = node.output_shape(*(shapes[each] for each in node.inputs))
    return graph_of(shapes[INPUT], int(rng.integers(1, 25)), *nodes, input_shift=4)


@pytest.mark.parametrize("seed", range(20))
def test_c_numpy_and_stepping_agree_on_rounded_networks(seed):
    network = random_network(seed)
    assert_kernels_agree(round_graph(lower(network)), samples_for(network, seed, 3))


def full_range_graph(inputs, outputs, size, peak):
    """A readout, which shows every sum, of weights up to their limits."""
    rng = np.random.default_rng(inputs)
    weight = 2 * rng.integers(-127, 128, (outputs, inputs, size, size))
    readout = layer(conv(weight, padding=size // 2), neuron=IntegerReadout(0), bias=[0] * outputs)
    return graph_of((inputs, size + 1, size + 2), 2, readout, input_limit=peak)


@pytest.mark.parametrize(
    ("flags", "most_words"),
    [("", 32), ("-U__AVX512BW__", 16), ("-U__AVX512BW__ -U__AVX2__", 8)],
    ids=["widest", "avx2", "sse2-and-neon"],
)
def test_c_and_numpy_agree_at_each_vector_width(flags, most_words, monkeypatch, request):
    monkeypatch.setenv("CC", f"{os.environ.get('CC', 'cc')} {flags}")
    c_kernels._library.cache_clear()
    request.addfinalizer(c_kernels._library.cache_clear)
    assert ctypes.c_int.in_dll(c_kernels._library(), "vector_words").value <= most_words
    for seed in range(15):
        graph = wild_graph(seed)
        assert_kernels_agree(graph, random_samples(graph, seed, 2))
    sizes = [(1, 5, 3), (3, 32, 3), (33, 70, 3), (67, 128, 1), (130, 270, 1), (90, 250, 3)]
    for size, peak, rate in product(sizes, (1, 3, 255), (0.05, 0.9)):
        graph, rng = full_range_graph(*size, peak), np.random.default_rng(0)
        shape = 2, 2, *graph.input_shape
        samples = rng.integers(1, 256, shape) * (rng.random(shape) < rate)
        found, expected = (IntegerRuntime(graph, 1, c).activity(samples) for c in (True, False))
        np.testing.assert_array_equal(found["a"], expected["a"], err_msg=f"{size}, {peak}")


@pytest.mark.parametrize("seed", range(60))
def test_c_numpy_and_stepping_agree_on_any_wiring(seed):
    graph = wild_graph(seed)
    assert_kernels_agree(graph, random_samples(graph, seed, 2))


@pytest.mark.parametrize("seed", range(32))
def test_both_kernels_equal_a_loop_over_neurons(seed):
    graph = recurrent_graph(seed, steps=37)
    samples = random_samples(graph, seed, 2)[1:]
    frames = steps_between(samples, graph.steps, 0, graph.steps)[0]
    expected = simulated(graph, np.broadcast_to(frames, (graph.steps, *graph.input_shape)))
    for compiled in (True, False):
        runtime = IntegerRuntime(graph, compiled=compiled)
        for name, sent in runtime.activity(samples).items():
            assert (sent[0] == expected[name]).all(), name
        output = runtime.run(samples, spikes=True)
        for name, spikes in output.spikes.items():
            bursts = getattr(graph.neurons[name], "max_spikes", 1) > 1
            assert spikes.dtype == (np.uint8 if bursts else bool)
            np.testing.assert_array_equal(spikes[0], expected[name], err_msg=name)
        logits = graph.logits(expected[graph.output].sum(axis=(2, 3)))
        np.testing.assert_array_equal(output.logits[0], logits)


@pytest.mark.parametrize("seed", range(100, 112))
def test_c_numpy_and_stepping_agree_on_cycles_with_many_channels(seed):
    graph = recurrent_graph(seed, steps=(5, 35, 66)[seed % 3], widest=70)
    assert_kernels_agree(graph, random_samples(graph, seed, 3))


@pytest.mark.parametrize("seed", range(24))
def test_leaving_out_neurons_with_no_input_changes_nothing(seed):
    """Few events reach IF neurons, which may go on firing after them. Numpy leaves none out."""
    rng, nodes = np.random.default_rng(seed), []
    for source, name in [(INPUT, "a"), ("a", "b")]:
        weight = 2 * rng.integers(-40, 30, (2, 2, 3, 2))
        neuron = replace(random_neurons(rng, (2, 6, 6 - len(nodes)), 30), leak=0, current_leak=4096)
        bias = [0, int(rng.random() < 0.1)]
        nodes.append(
            layer(conv(weight, source, padding=(1, 0)), neuron=neuron, bias=bias, name=name)
        )
    samples = rng.integers(1, 9, (2, 36, 2, 6, 7)) * (rng.random((2, 36, 2, 6, 7)) < 0.01)
    assert_kernels_agree(graph_of((2, 6, 7), 36, *nodes), samples)


@pytest.mark.parametrize("frames", [1, 3], ids=["images", "recordings"])
def test_chained_layers_keep_each_shortcut_and_each_sample_apart(frames):
    rng, nodes = np.random.default_rng(0), []
    for name, source, shortcut in ("aii", "bai", "cba", "dcc", "eda", "fee"):
        source, shortcut = (INPUT if each == "i" else each for each in (source, shortcut))
        weight = 2 * rng.integers(-20, 21, (5, 5, 3, 3))
        synapses = conv(weight, source, padding=1), Skip(shortcut, 8)
        nodes.append(layer(*synapses, bias=[0] * 5, name=name))
    graph, samples = graph_of((5, 4, 6), 3, *nodes), rng.integers(0, 256, (19, frames, 5, 4, 6))
    assert [graph.is_wide(each) for each in nodes] == [True] + [False] * 5
    expected = IntegerRuntime(graph, compiled=False).sums(samples)
    assert len(np.unique(expected, axis=0)) == len(samples)
    np.testing.assert_array_equal(IntegerRuntime(graph, threads=2).sums(samples), expected)


def test_a_frame_for_each_step_is_taken_as_it_is():
    graph = graph_of((1, 1, 1), 3, Flatten("a", INPUT))
    frames = np.array([1, 0, 200]).reshape(1, 3, 1, 1, 1)
    assert IntegerRuntime(graph).run(frames).logits.ravel().tolist() == [1, 0, 200]
    assert IntegerRuntime(graph).run(frames.repeat(2, 1)).logits.ravel().tolist() == [2, 0, 255]


def trace(graph, values, compiled):
    """One neuron's logit and state after each step."""
    runtime, rows = IntegerRuntime(graph, compiled=compiled), []
    state = runtime.initial_state()
    for value in values:
        logits, state = runtime.step(np.full((1, *graph.input_shape), value), state)
        rows.append((logits.item(), *state["a"][0, :, 0, 0, 0].tolist()))
    return [list(column) for column in zip(*rows, strict=True)]


# The drive is 64·(2·input − 3): 448, 448, −192, 1344, −192, 704. The threshold is 640.
TRACES = {
    "LIF": (IntegerLif(1000, 10, "hard"), [0, 1, 0, 1, 0, 0], [448, 0, -192, 0, -192, 559]),
    "IF": (IntegerLif(0, 10, "hard"), [0, 1, 0, 1, 0, 0], [448, 0, -192, 0, -192, 512]),
    "subtracting IF": (
        IntegerLif(0, 10, "soft"),
        [0, 1, 0, 1, 0, 1],
        [448, 256, 64, 768, 576, 640],
    ),
    "ATRLIF": (
        IntegerLif(2048, 10, "soft"),
        [0, 1, 0, 1, 0, 0],
        [448, 672, 144, 1416, 516, 962],
        [0, 1280, 640, 1600, 800, 400],
    ),
    "current-based LIF": (
        IntegerLif(2048, 10, "hard", current_leak=3000),
        [0, 1, 0, 1, 0, 1],
        [448, 0, -41, 0, 164, 0],
        [0] * 6,
        [448, 567, -41, 1334, 164, 747],
    ),
    "subtracting LIF": (
        IntegerLif(1024, 10, "subtract"),
        [0, 1, 0, 1, 0, 1],
        [448, 144, -84, 641, 288, 280],
    ),
    # Its v has leaked already.
    "soft LIF": (IntegerLif(1024, 10, "soft"), [0, 1, 0, 1, 0, 1], [336, -52, -183, 230, 28, -91]),
    "bursting IF": (
        IntegerLif(0, 7, "soft", max_spikes=2),
        [1, 1, 0, 2, 0, 1],
        [0, 0, -192, 256, 64, 320],
    ),
    "IF with a floor and a raised reset": (
        IntegerLif(0, 10, "hard", floor=0, reset_to=1),
        [0, 1, 0, 1, 0, 1],
        [448, 64, 0, 64, 0, 64],
    ),
    "readout": (IntegerReadout(1000), *[[448, 786, 402, 1647, 1052, 1499]] * 2),
    "current-based readout": (
        IntegerReadout(0, current_leak=3000),
        *[[448, 1015, 974, 2308, 2472, 3219]] * 2,
        [0] * 6,
        [448, 567, -41, 1334, 164, 747],
    ),
}


@either_kernel
@pytest.mark.parametrize("name", TRACES)
def test_each_neuron_follows_its_trace(name, compiled):
    neuron, sent, v, *rest = TRACES[name]
    graph = graph_of((1, 1, 1), 6, layer(Skip(INPUT, 2), neuron=neuron, bias=[-3]))
    assert trace(graph, [5, 5, 0, 12, 0, 7], compiled) == [sent, v, *(rest or [[0] * 6])]


@either_kernel
@pytest.mark.parametrize(
    ("leak", "reset", "fires"), [(0, "hard", 0), (0, "soft", 0), (2048, "soft", 1)]
)
def test_only_atrlif_fires_at_the_threshold_itself(leak, reset, fires, compiled):
    graph = graph_of((1, 1, 1), 1, layer(Skip(INPUT, 2), neuron=IntegerLif(leak, 10, reset)))
    assert trace(graph, [5], compiled)[0] == [fires]


@either_kernel
@pytest.mark.parametrize("sign", [1, -1])
def test_currents_and_potentials_saturate_and_their_sum_is_kept_whole(sign, compiled):
    readout = layer(Skip(INPUT, sign * 128), neuron=IntegerReadout(0, 1), bias=[sign * 4095])
    sent, v, _, current = trace(graph_of((1, 32, 32), 5, readout), [255] * 5, compiled)
    assert [sign * value for value in v] == [2351040, 7052546, *[MAX_STATE] * 3]
    assert [sign * value for value in current] == [2351040, 4701506, 7051398, *[MAX_STATE] * 2]
    assert sent[-1] == sign * 1024 * MAX_STATE


@either_kernel
@pytest.mark.parametrize(("kind", "expected"), [("sum", [1, 5, 11, 28]), ("max", [1, 3, 7, 9])])
def test_pools_are_padded_and_flattened_channel_after_channel(kind, expected, compiled):
    nodes = Pool("pool", INPUT, kind, 2, 2, 1), Flatten("flat", "pool")
    graph = graph_of((2, 3, 3), 2, *nodes, input_limit=63)
    image = np.arange(1, 10).reshape(3, 3)
    logits = IntegerRuntime(graph, compiled=compiled).run([[[image, 2 * image]]]).logits
    assert logits.tolist() == [[expected + [2 * value for value in expected]] * 2]


@either_kernel
def test_a_pool_of_bursts_stops_at_255(compiled):
    bursts = layer(Skip(INPUT, 2), neuron=IntegerLif(0, 2, "soft", max_spikes=255))
    graph = graph_of((1, 1, 2), 2, bursts, Pool("pool", "a", "sum", (1, 2), 1))
    frames = np.array([100, 154, 100, 156]).reshape(1, 2, 1, 1, 2)
    assert IntegerRuntime(graph, compiled=compiled).run(frames).logits.tolist() == [[[254], [255]]]


@either_kernel
def test_the_widest_sums_are_exact(compiled):
    count = MAX_WIDE_SUM // (254 * 255)
    weight = np.repeat([254, -254], count).reshape(1, -1, 1, 1)
    graph = graph_of((2 * count, 1, 1), 3, layer(conv(weight), neuron=IntegerReadout(4095)))
    frames = np.full((3, 2, count), 255)
    frames[0, 1, -1], frames[1, 1], frames[2, 0] = 254, 0, 0
    logits = IntegerRuntime(graph, compiled=compiled).run(frames.reshape(1, 3, -1, 1, 1)).logits
    assert graph.is_wide(graph.layers[0])
    assert logits.ravel().tolist() == [64 * 254, MAX_STATE, (MAX_STATE >> 12) - MAX_STATE]


def test_a_layer_is_wide_from_16_bits_on():
    graphs = [graph_of((1, 1, 1), 1, layer(conv(weight))) for weight in (128, 130)]
    assert [graph.is_wide(graph.layers[0]) for graph in graphs] == [False, True]


@either_kernel
def test_a_window_wholly_in_the_padding_reads_nothing(compiled):
    graph = graph_of((1, 1, 1), 1, layer(conv(12, padding=(3, 40))))
    output = IntegerRuntime(graph, compiled=compiled).run(np.ones((1, 1, 1, 1, 1)), spikes=True)
    assert np.argwhere(output.spikes["a"][0, 0, 0]).tolist() == [[3, 40]]


SKIP, LARGE = Skip(INPUT, 2), (1, 2048, 2048)
REFUSED = {
    "weights": [
        layer(conv(256)),
        layer(conv(np.int16(-32768))),
        layer(conv(np.nan)),
        layer(conv(3)),
        layer(Skip(INPUT, 2.5)),
    ],
    "summed input": [layer(*[conv(254)] * 260), layer(*[conv(254)] * 259, Skip(INPUT, 30))],
    "bias": [layer(SKIP, bias=[bias]) for bias in (4096, np.int16(-32768), 0.5)],
    "threshold": [
        layer(SKIP, neuron=IntegerLif(0, *rest))
        for rest in [(0, "hard"), (2048, "soft"), (1.5, "hard"), (1, "other")]
        + [(np.full((1, 1, 1), value), "hard") for value in (0, 2**32 + 1, 1.0, True)]
    ],
    "spikes in a step": [
        layer(SKIP, neuron=replace(HARD, max_spikes=count))
        for count in (0, 256, 2.0, None, np.ones((1, 1, 1), int))
    ],
    "floor": [layer(SKIP, neuron=replace(HARD, floor=f)) for f in (-MAX_LEVEL - 1, 0.5, (0,))],
    "reset leaves": [layer(SKIP, neuron=replace(HARD, reset_to=v)) for v in (MAX_LEVEL + 1, None)],
    "don't fit values": [
        layer(SKIP, neuron=replace(HARD, **{field: np.ones(shape, int)}))
        for field, shape in [("leak", ()), ("threshold", (2, 1, 1)), ("floor", (1, 1, 0))]
    ],
    "leak": [
        layer(SKIP, neuron=neuron)
        for neuron in [IntegerLif(-1, 1, "soft"), *map(IntegerReadout, (4096, 0.5, 0), (1, 1, 0))]
    ],
    "its kind": [
        Pool("a", INPUT, "average", 1, 1),
        Dense("a", INPUT, np.full((1, 1), 2)),
        layer(Pool("a", INPUT, "sum", 1, 1)),
        layer(conv(2, bias=np.ones(1))),
    ],
    "counts": [Pool("a", INPUT, "sum", 2, 1, 1)],
    "strides": [layer(conv(2, stride=2**32)), Pool("a", INPUT, "max", 1, 2**32)],
    "8 GiB": [
        layer(conv(2, padding=2**20)),
        layer(conv(2, padding=2**30, stride=2**30)),
        Pool("a", INPUT, "max", 2**32, 1, 2**31),
    ],
}


@pytest.mark.parametrize(("cause", "node"), [(c, n) for c, nodes in REFUSED.items() for n in nodes])
def test_a_node_that_the_kernels_cant_take_is_refused(cause, node):
    with pytest.raises(ValueError, match=cause):
        graph_of((1, 1, 1), 1, node)


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("steps", {"steps": 4097}),
        ("steps", {"steps": 1.5}),
        ("input", {"input_shape": (1, 2.0, 2)}),
        ("input", {"input_shape": (1, 2)}),
        ("limit", {"input_limit": 256}),
        ("shift", {"input_shift": 16}),
        ("8 GiB", {"input_shape": (1, 2**16, 2**16)}),
        ("8 GiB", {"input_shape": (1, 1024, 1024), "steps": 32, "nodes": (layer(*[SKIP] * 99),)}),
        ("8 GiB", {"input_shape": LARGE, "nodes": (Delay("a", INPUT, LARGE, 1024),)}),
        ("shape of", {"nodes": (Delay("a", INPUT, (1.0, 1, 1)),)}),
        ("counts", {"nodes": (Delay("b", "a", (1, 1, 1)), layer(SKIP, neuron=IntegerReadout(0)))}),
        ("place", {"nodes": (layer(SKIP, neuron=IntegerReadout(0)), Flatten("b", "a"))}),
    ],
)
def test_a_graph_that_the_kernels_cant_take_is_refused(cause, change):
    with pytest.raises(ValueError, match=cause):
        replace(graph_of((1, 1, 1), 1, layer(SKIP)), **change)


def test_rounding_leaves_a_readout_room_for_every_step():
    steps = 70  # at the largest scale that the exact weights allow, they would round up
    firing = layer(Skip(INPUT), neuron=Lif(0.5, 1, "hard"), bias=[2.0] * 50, name="b")
    nodes = firing, layer(conv(np.full((1, 50, 1, 1), 0.1), "b"), neuron=Readout(1.0))
    graph = round_graph(Graph((50, 1, 1), steps, nodes, LinearHead(np.ones((1, 1))), 1.0))
    assert trace(graph, [0] * steps, compiled=True)[1][-1] < MAX_STATE
