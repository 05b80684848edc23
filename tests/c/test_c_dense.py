"""The kernels that a Cortex-M uses for dense layers, adaptive neurons and the head."""

import numpy as np
import pytest

from by_hand import simulated
from firmware import WARNINGS, model_of, needs
from graphs import assert_same, random_adaptive
from runtimes import assert_kernels_agree
from staer_export.graph import INPUT, Conv, IntegerAdaptiveLif, IntegerLif, Layer
from staer_export.integer import IntegerGraph, IntegerHead
from staer_export.passes import lower, round_graph
from staer_hardware.backends.c.build import Machine, machine_named
from staer_hardware.backends.c.runtime import CRuntime
from staer_hardware.backends.integer.runtime import IntegerRuntime
from temporal import signals, temporal

CHECKS = "-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
WITHOUT_VECTORS = Machine("sanitised", ("cc", *WARNINGS, *CHECKS, "-U__SSE2__", "-U__ARM_NEON"), ())


def machine(name):
    if name == "sanitised":
        return WITHOUT_VECTORS
    needs("arm-none-eabi-gcc", "qemu-system-arm")
    return machine_named(name)


def dense(name, source, weight, bias, neuron):
    return Layer(name, (Conv(name, source, weight[..., None, None]),), bias, neuron)


def assert_like_numpy(graph, samples, name, **settings):
    expected = IntegerRuntime(graph, compiled=False).run(samples, spikes=True)
    runtime = CRuntime(model_of(graph, **settings), machine(name))
    assert_same(runtime.run(samples, spikes=True), expected)
    return expected.spikes


@pytest.mark.parametrize(
    ("sizes", "schedule"), [((300, 277, 33, 19), "steps"), ((1, 7, 64, 8), "layers")]
)
def test_dense_layers_of_any_size_sum_exactly_from_silence_to_full_input(sizes, schedule):
    """The first neuron has the largest weights, and fires on full input only if none is lost."""
    rng, nodes, source, peak = np.random.default_rng(0), [], INPUT, 255
    for name, inputs, outputs in zip("ab", sizes, sizes[1:3], strict=False):
        weight = 2 * rng.integers(-127, 128, (outputs, inputs))
        bias = rng.integers(-9, 9, outputs)
        neuron = IntegerLif(4095, 1, "hard")
        if name == "a":
            neuron = random_adaptive(rng, (outputs, 1, 1), 2047)
            weight[0, :64], weight[0, 64:] = 254, 0
            bias[0] = 2 - peak * weight[0].sum()
            is_first = np.arange(outputs).reshape(-1, 1, 1) == 0
            plain = IntegerAdaptiveLif(0, 0, 0, 0, 1)
            pairs = zip(vars(plain).values(), vars(neuron).values(), strict=True)
            neuron = IntegerAdaptiveLif(*(np.where(is_first, *pair) for pair in pairs))
        nodes.append(dense(name, source, weight, bias, neuron))
        source = name
    head = IntegerHead(rng.integers(-(2**15), 2**15, (sizes[3], sizes[2])), 1.0)
    graph = IntegerGraph((sizes[0], 1, 1), 6, tuple(nodes), head)
    samples = rng.integers(0, 256, (4, 6, sizes[0], 1, 1), np.uint8)
    samples[0], samples[1], samples[2, ..., 3:-3, :, :] = 255, 0, 0
    spikes = assert_like_numpy(graph, samples, "sanitised", schedule=schedule)
    assert spikes["a"][0, :, 0].all() and all(0.1 < each.mean() < 0.9 for each in spikes.values())


@pytest.mark.parametrize("name", ["sanitised", "cortex-m4"])
def test_adaptive_neurons_saturate_at_both_ends_of_their_ranges(name):
    """Every combination of extreme constants meets the largest sums and biases of both signs."""
    ends = [0, 2**29], [0, 2**29], [1 - 2**31, 2**31 - 1], [1 - 2**28, 2**28 - 1], [1, 2**18 - 1]
    grid = np.meshgrid(*ends, [-254, 254], [1 - 2**22, 2**22 - 1])
    *constants, weight, bias = (each.reshape(-1, 1, 1) for each in grid)
    neuron = IntegerAdaptiveLif(*constants)
    layer = dense("a", INPUT, weight[:, 0].repeat(259, 1), bias.ravel(), neuron)
    graph = IntegerGraph((259, 1, 1), 12, (layer,), IntegerHead(np.full((2, 128), 2), 1.0))
    levels = np.array([255, 255, 255, 0, 0, 9, 255, 0, 0, 0, 99, 0], np.uint8)
    samples = np.broadcast_to(levels.reshape(1, 12, 1, 1, 1), (1, 12, 259, 1, 1))
    spikes = assert_like_numpy(graph, samples, name)["a"]
    if name == "sanitised":
        np.testing.assert_array_equal(spikes[0], simulated(graph, samples[0])["a"])
        assert_kernels_agree(graph, samples)


def test_a_second_of_speech_takes_under_two_and_a_half_million_instructions():
    graph, samples = round_graph(lower(temporal(160, classes=40))), signals(2)
    expected = IntegerRuntime(graph).run(samples, spikes=True)
    assert np.mean(list(expected.spikes.values())) > 0.12
    runtime = CRuntime(model_of(graph, schedule="steps"), machine("cortex-m4"))
    assert_same(runtime.run(samples, spikes=True), expected)
    assert runtime.instructions(samples).max() < 2_500_000
