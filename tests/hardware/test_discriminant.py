"""The head `lda` and the distances behind "unknown", on features that are drawn at random."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from drawn_features import WIDTH, drawn, statistics_of
from staer_hardware.teach.discriminant import SHRINKAGE, Discriminant
from staer_hardware.teach.unknown import _threshold_of_few


def test_without_the_correction_it_is_scikit_learns_with_equal_priors():
    by_class = [drawn(label, count) for label, count in enumerate([60, 40, 7, 20])]
    targets = np.repeat(range(4), list(map(len, by_class)))
    theirs = LinearDiscriminantAnalysis("lsqr", SHRINKAGE, np.full(4, 0.25))
    theirs.fit(np.concatenate(by_class)[:, 0].astype(float), targets)
    ours = Discriminant(statistics_of(by_class), corrected=False)
    weight, bias = ours.affine()
    np.testing.assert_allclose(weight, theirs.coef_ - theirs.coef_.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(bias, theirs.intercept_ - theirs.intercept_.mean(), atol=1e-3)
    test = np.concatenate([drawn(label, 100, 1) for label in range(4)])[:, 0]
    np.testing.assert_array_equal(ours.distances(test).argmin(axis=1), theirs.predict(test))


def test_with_one_sample_a_class_its_views_barely_bend_the_distances():
    by_class = [drawn(label, 1, views=5) for label in range(3)]
    asked = drawn(0, 50, seed=1)[:, 0]
    means = np.array([each.mean(axis=(0, 1)) for each in by_class])
    ratios = Discriminant(statistics_of(by_class), corrected=False).distances(asked)
    ratios /= np.square(asked[:, None] - means).sum(axis=2)
    assert ratios.max() / ratios.min() < 1.1


def test_the_correction_stops_a_class_of_few_samples_from_seeming_further():
    def excess(seed, corrected):
        """The last two classes are the same, but for their counts."""
        by_class = [drawn(label, 100) for label in range(5)] + [drawn(4, 3, 3 + seed)]
        head = Discriminant(statistics_of(by_class, 5), corrected)
        *_, many, few = head.distances(drawn(4, 100, 2)[:, 0]).mean(axis=0)
        return few / many - 1

    plain, corrected = (np.mean([excess(seed, c) for seed in range(30)]) for c in (False, True))
    assert plain > 0.2 and abs(corrected) < 0.05


def test_a_taught_class_makes_no_other_sample_seem_more_novel():
    statistics = statistics_of([drawn(label, 200) for label in (0, 1, 2, 0)], 3)
    scored = {c: replace(sums, ood_scores=np.ones(1)) for c, sums in statistics.trained.items()}
    taught = replace(statistics, trained=scored)
    heads, test = map(Discriminant, (taught.without("3"), taught)), drawn(0, 100, 1)[:, 0]
    before, after = (head.ood_score(head.distances(test)).mean() for head in heads)
    assert after == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize("windows", [1, 3])
def test_leaving_a_recording_out_equals_inverting_without_it(windows):
    by_class = [drawn(label, 8, views=5) for label in range(3)]
    gone = by_class[2][:windows]
    found = Discriminant(statistics_of(by_class), corrected=False).left_out("2", gone, True)

    def scatter(features):
        return np.cov(features.reshape(-1, WIDTH).T, ddof=0) * len(features) / (3 * 8)

    rest = [*by_class[:2], by_class[2][windows:]]
    identity = np.eye(WIDTH) * np.trace(sum(map(scatter, by_class))) / WIDTH
    precision = np.linalg.inv((1 - SHRINKAGE) * sum(map(scatter, rest)) + SHRINKAGE * identity)
    offsets = gone[:, :1] - np.array([each.mean(axis=(0, 1)) for each in rest])
    np.testing.assert_allclose(
        found, np.einsum("nki,ij,nkj->nk", offsets, precision, offsets), 1e-5
    )


def test_leaving_a_taught_sample_out_equals_never_teaching_it():
    by_class = [drawn(label, 8) for label in range(3)]
    found = Discriminant(statistics_of(by_class, 2)).left_out("2", by_class[2][:1], False)
    without = Discriminant(statistics_of([*by_class[:2], by_class[2][1:]], 2))
    np.testing.assert_allclose(found, without.distances(by_class[2][:1, 0]), 1e-6)


def test_a_threshold_from_five_scores_is_exceeded_less_often_than_their_largest():
    scores = np.random.default_rng(0).normal(0.5, 0.05, (2000, 6))
    limits = np.array([_threshold_of_few(row[:5], 0.05) for row in scores])
    assert (scores[:, 5] > limits).mean() < 0.1 < 0.15 < (scores.argmax(axis=1) == 5).mean()
