"""A STAER step at width 32, as T and the memory grow."""

from functools import partial

from .race import race, show
from .trained import Trained


def main(options):
    step = partial(Trained.at(32, options).step, device=options.device)
    for key, values in (("steps", (2, 4, 8, 16)), ("buffer", (200, 5120))):
        makers = {f"{key} = {v}": partial(step, **{key: v}) for v in values}
        show(f"A step as `{key}` grows", race(makers, rounds=4), next(iter(makers)))
