"""Memory at inference doesn't grow with the count of steps."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from graphs import graph_of, layer
from staer_datasets import Split
from staer_export.graph import INPUT, Delay, Skip
from staer_hardware.activity import measure
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.runtime import CHUNK_STEPS, batch_size_for
from staer_hardware.verify import compare

STEM = layer("stem", INPUT, np.full((64, 1, 1, 1), 2), 9, shortcut=Skip("back", -2))
GRAPH = graph_of((1, 8, 8), 1, Delay("back", "stem", (64, 8, 8), 16), STEM)
WORK = {
    "c": lambda graph, split: IntegerRuntime(graph, 1).run(split.read()),
    "numpy": lambda graph, split: IntegerRuntime(graph, compiled=False).run(split.read()),
    "counting operations": measure,
}


def peak_bytes(work, steps, count):
    samples = np.random.default_rng(0).integers(0, 4, (count, 2 * steps, 1, 8, 8), np.uint8)
    arguments = replace(GRAPH, steps=steps), Split.of(samples, ["x"] * count)
    IntegerRuntime(GRAPH)  # builds the kernel
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", WORK)
def test_eight_times_the_steps_take_no_more_memory_than_the_samples_do(name):
    short, long = (peak_bytes(WORK[name], n * CHUNK_STEPS, 2) for n in (2, 16))
    assert long < 1.15 * short


def test_comparing_longer_samples_takes_fewer_at_once():
    def work(graph, split):
        runtime = IntegerRuntime(graph, 1)
        runtime.batch_size = 16
        assert compare(runtime, runtime, split, ["x", "y"])[0].spike_mismatches == 0

    short, long = (peak_bytes(work, n * CHUNK_STEPS, 16) for n in (2, 16))
    assert long < 1.15 * short


def test_a_batch_of_long_samples_is_bounded_by_their_bytes():
    sizes = [batch_size_for([(2, 34, 34), (16, 16, 16)], steps) for steps in (4, 300, 4096)]
    assert sizes == [128, 48, 3]


def test_only_the_sample_counts_against_the_limit_for_each_step():
    stem = layer("stem", INPUT, np.full((64, 1, 1, 1), 2), 9)
    assert graph_of((1, 256, 256), 4096, stem).steps == 4096
    with pytest.raises(ValueError, match="8 GiB"):
        graph_of((1, 1024, 1024), 4096, layer("stem", INPUT, np.full((1, 1, 1, 1), 2), 9))
