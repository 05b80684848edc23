"""The rule that `teach` and firmware learn by, against the same rule in floating point."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from drawn_features import drawn, statistics_of, taught_sums
from staer_export.bundle.statistics import load_statistics, save_statistics
from staer_export.integer import MAX_STATE, largest_sum
from staer_export.learning_rule import MAX_MEAN, Examples, Rule

FEATURES = 64
# Samples vary along five directions, and a little along all others.
NUISANCE = 6 * np.random.default_rng(0).normal(size=(5, FEATURES))
COVARIANCE = NUISANCE.T @ NUISANCE + 16 * np.eye(FEATURES)


def counts(label, count, seed=0, spread=1.0):
    mean = np.random.default_rng(label).normal(80, 4, FEATURES)
    noise = np.random.default_rng([label, seed]).multivariate_normal(0 * mean, COVARIANCE, count)
    return np.rint(mean + spread * noise).clip(0).astype(np.int64)


CLASSES = [Examples.of(counts(label, 400))._replace(squares=None) for label in range(1, 9)]
RULE = Rule.fitted(COVARIANCE, CLASSES, np.trace(COVARIANCE))
TEST = np.concatenate([counts(label, 100, 1) for label in range(1, 9)])


def test_it_answers_with_the_largest_cosine_after_whitening():
    means = np.array([each.total / each.samples for each in CLASSES])
    varying = COVARIANCE + 0.1 * np.outer(means.mean(axis=0), means.mean(axis=0))
    shrunk = 0.7 * varying + 0.3 * np.eye(FEATURES) * np.trace(COVARIANCE) / FEATURES
    whiten = np.linalg.cholesky(np.linalg.inv(shrunk))
    theirs, plain = (
        cdist(TEST @ w, means @ w, "cosine").argmin(1) for w in (whiten, np.eye(FEATURES))
    )
    ours = (TEST @ RULE.rows(CLASSES).T).argmax(axis=1)
    assert (ours == theirs).mean() > 0.98 and (ours == plain).mean() < 0.9


def share_won(examples):
    """Of the trained classes' samples."""
    return ((TEST @ RULE.rows([*CLASSES, examples]).T).argmax(axis=1) == len(CLASSES)).mean()


def test_examples_that_vary_too_little_leave_more_samples_to_the_other_classes():
    usual, alike = (Examples.of(counts(1, 200, 2, spread)) for spread in (1.1, 0.5))
    assert np.array_equal(RULE.row(usual), RULE.row(usual._replace(squares=None)))
    assert share_won(alike) < share_won(alike._replace(squares=None)) / 2


def test_a_known_class_under_a_new_name_is_too_like_it_and_a_new_class_is_not():
    rows = RULE.rows(CLASSES)
    found = [RULE.too_like(Examples.of(counts(label, 20, 3)), rows) for label in (2, 5, 20, 21)]
    assert found == [1, 4, None, None]


def test_a_steps_sums_fit_loihi_when_features_are_large():
    rule = Rule.fitted(COVARIANCE, CLASSES, 1, peak=20_000)
    assert 0 < 20_000 * largest_sum(rule.head(CLASSES, 1).weight) <= MAX_STATE
    assert 20_000 * largest_sum(RULE.head(CLASSES, 1).weight) > MAX_STATE


def test_silence_gives_an_empty_row_and_huge_counts_are_clipped():
    assert not RULE.row(Examples.of(np.zeros((3, FEATURES)))).any()
    huge, largest = (Examples(2, np.arange(FEATURES) % 2 * top) for top in (2**40, 2 * MAX_MEAN))
    assert RULE.row(huge).any() and np.array_equal(RULE.row(huge), RULE.row(largest))


@pytest.mark.parametrize(
    "change",
    [
        {"gain": 0},
        {"spread": 2**60},
        {"scale": np.inf},
        {"directions": np.full((4, 64), 9000, "i2")},
    ],
)
def test_a_rule_that_could_overflow_firmware_is_refused(change):
    with pytest.raises(ValueError, match="integer ranges"):
        replace(RULE, **change)


def test_sums_are_stored_exactly_and_add_up_in_any_parts(tmp_path):
    by_class = [drawn(label, 9) * 40 for label in range(3)]  # their squares pass 32 bits
    save_statistics(statistics_of([*by_class[:2], by_class[2][:4]], 2), tmp_path / "file")
    earlier, whole = load_statistics(tmp_path / "file"), statistics_of(by_class, 2)
    later = earlier.with_taught({"2": taught_sums(by_class[2][4:])})
    np.testing.assert_equal(*([each.examples(c) for c in "012"] for each in (later, whole)))
    np.testing.assert_equal(vars(later.rule), vars(whole.rule))
    assert earlier.taught["2"].within(whole.taught["2"])
    assert not whole.taught["2"].within(earlier.taught["2"])
