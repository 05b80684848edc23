"""A STAER step at width 16, as T and the memory grow."""

from functools import partial

from .ours import training_step
from .race import race, show


def main(options):
    for key, values in (("steps", (2, 4, 8, 16)), ("buffer", (200, 5120))):
        makers = {
            f"{key} = {v}": partial(training_step, device=options.device, **{key: v})
            for v in values
        }
        show(f"A step as `{key}` grows", race(makers, rounds=4), next(iter(makers)))
