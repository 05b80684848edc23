"""Networks of dense layers that read a signal, made from numpy alone."""

import numpy as np

from staer_export.graph import (
    INPUT,
    AdaptiveLif,
    Dense,
    Dropout,
    GraphBuilder,
    Lif,
    LinearHead,
    Neurons,
    Norm,
    Standardise,
)

MEAN, DEVIATION = 100, 32


def signals(count, steps=50, features=32, seed=0):
    """Bytes that drift slowly about a high mean, as a front end gives them."""
    noise = np.random.default_rng(seed).normal(size=(count, steps + 3, features))
    smooth = sum(noise[:, lag : lag + steps] for lag in range(4)) / 2
    return (MEAN + DEVIATION * smooth).clip(0, 255).astype(np.uint8)[..., None, None]


def by_channel(rng, low, high, width):
    return rng.uniform(low, high, (width, 1, 1)).astype("f4")


def adaptive(rng, width):
    decays = (1 - 10 ** by_channel(rng, -2, -0.3, width) for _ in range(2))
    return AdaptiveLif(*decays, by_channel(rng, -0.3, 6, width), by_channel(rng, -0.3, 6, width))


def current_based(rng, width):
    return Lif(0.8, 12.0, "hard", current_decay=0.5)


def temporal(width, neurons=adaptive, steps=50, features=32, classes=5, shift=2.0, seed=0):
    """Three layers, whose input currents have a mean near `shift` and a deviation near 3."""
    rng, build = np.random.default_rng(seed), GraphBuilder((features, 1, 1))
    scaling = (np.full(features, each, "f4") for each in (MEAN, DEVIATION))
    x, ones = build.add(Standardise("standardised", INPUT, *scaling)), np.ones(width, "f4")
    for name, spread in [("a", 1), ("b", 0.3), ("c", 0.3)]:
        inputs = build.shape_of(x)[0]
        weight = rng.normal(0, inputs**-0.5 / spread, (width, inputs)).astype("f4")
        x = build.add(Dense(f"{name}_dense", x, weight))
        x = build.add(Norm(f"{name}_norm", x, 3 * ones, shift * ones, 0 * ones, ones))
        x = build.add(Neurons(name, x, neurons(rng, width)))
        x = build.add(Dropout(f"{name}_dropout", x, 0.1))
    head = LinearHead(rng.normal(size=(classes, width)).astype("f4"))
    return build.graph(build.nodes, steps, float(np.hypot(MEAN, DEVIATION)), head)
