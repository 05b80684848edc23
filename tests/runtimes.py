"""Real runtimes for tests: made straight from a graph, or with a fault put in."""

from staer_export.writers.onnx import sequence_model, step_model
from staer_hardware import Runtime
from staer_hardware.runtimes.onnx import OnnxRuntime


def on_onnx(graph):
    return OnnxRuntime(*(m(graph).SerializeToString() for m in (sequence_model, step_model)), graph)


class Altered(Runtime):
    """`alter` changes each output in place. A whole test set makes one batch."""

    def __init__(self, runtime, name, alter):
        self.runtime, self.name, self.alter = runtime, name, alter
        self.steps, self.input_shape, self.batch_size = runtime.steps, runtime.input_shape, 1000

    def _run(self, samples, spikes):
        output = self.runtime.run(samples, spikes)
        self.alter(output)
        return output
