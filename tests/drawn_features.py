"""Class statistics of features that are drawn, and not computed by a network."""

import numpy as np

from staer_export.bundle.statistics import Statistics, Sums, trained_examples
from staer_export.learning_rule import Examples, Rule
from staer_export.passes.feature_layer import FeatureLayer

WIDTH = 24


def drawn(label, count, seed=0, views=1):
    """Correlated counts `[count, views, WIDTH]`. Classes overlap, so that a wrong head shows."""
    mixing = np.random.default_rng(0).normal(size=(WIDTH, WIDTH))
    mean = np.random.default_rng(label).normal(200, 1.5, WIDTH)
    noise = np.random.default_rng([label, seed]).normal(size=(count, views, WIDTH)) @ mixing
    return np.rint(mean + noise).astype(np.int64)


def taught_sums(features):
    return Sums.taught(Examples.of(features[:, 0]), map(np.ndarray.tobytes, features))


def statistics_of(by_class, trained=None):
    """The first so many classes are trained, and the rest are taught."""
    known, shift = by_class[:trained], int(by_class[0].shape[1] > 1)
    pooled = np.mean([np.cov(each.reshape(-1, WIDTH).T, ddof=0) for each in known], axis=0)
    sums = {str(n): Sums(len(each), each.sum(axis=(0, 1))) for n, each in enumerate(known)}
    means = [trained_examples(each, shift) for each in sums.values()]
    rule = Rule.fitted(pooled, means, np.trace(pooled))
    taught = {str(n): taught_sums(each) for n, each in enumerate(by_class) if n >= len(known)}
    return Statistics(FeatureLayer("", 1), shift, sums, pooled.astype(np.float32), rule, taught)
