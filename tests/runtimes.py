"""A real runtime with a fault put in, to see that a check finds it."""

from staer_hardware import Runtime


class Altered(Runtime):
    """`alter` changes each output in place. A whole test set makes one batch."""

    def __init__(self, runtime, name, alter):
        self.runtime, self.name, self.alter = runtime, name, alter
        self.steps, self.input_shape, self.batch_size = runtime.steps, runtime.input_shape, 1000

    def _run(self, samples, spikes):
        output = self.runtime.run(samples, spikes)
        self.alter(output)
        return output
