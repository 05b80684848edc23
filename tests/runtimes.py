"""Real runtimes for tests: made straight from a graph, or with a fault put in."""

import numpy as np

from graphs import assert_same
from staer_datasets.frames import steps_between
from staer_export.backends.onnx import sequence_model, step_model
from staer_hardware import Runtime
from staer_hardware.backends.integer import c_kernels
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.backends.onnx.runtime import OnnxRuntime


def on_onnx(graph, threads=None):
    models = (model(graph).SerializeToString() for model in (sequence_model, step_model))
    return OnnxRuntime(*models, graph, threads)


class Altered(Runtime):
    """`alter` changes each output in place. A whole test set makes one batch."""

    def __init__(self, runtime, name, alter):
        self.runtime, self.name, self.alter = runtime, name, alter
        self.steps, self.input_shape, self.batch_size = runtime.steps, runtime.input_shape, 1000

    def _run(self, samples, spikes):
        output = self.runtime.run(samples, spikes)
        self.alter(output)
        return output


def assert_kernels_agree(graph, samples):
    """On whole samples, and step by step, where they hold the same state too."""
    assert c_kernels.is_available(), "Without a C compiler, this would compare numpy with itself."
    runtimes = IntegerRuntime(graph, 2), IntegerRuntime(graph, compiled=False)
    output, expected = (runtime.run(samples, spikes=True) for runtime in runtimes)
    assert_same(output, expected)
    assert list(output.spikes) == graph.firing
    np.testing.assert_array_equal(runtimes[0].run(samples).logits, expected.logits)
    frames, states = (
        steps_between(samples, graph.steps, 0, graph.steps),
        [r.initial_state(len(samples)) for r in runtimes],
    )
    for t in range(graph.steps):
        for number, runtime in enumerate(runtimes):
            logits, states[number] = runtime.step(frames[:, t % frames.shape[1]], states[number])
            np.testing.assert_array_equal(logits, expected.logits[:, t])
    np.testing.assert_equal(*states)
