"""The head of `teach`, on features that are drawn and not computed."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from staer_export.bundle.statistics import Statistics, Sums, load_statistics, save_statistics
from staer_export.passes.feature_layer import FeatureLayer
from staer_hardware.teach.head import SHRINKAGE, Discriminant, covariance_of

WIDTH = 24


def drawn(label, count, seed=0, views=1):
    """Correlated counts `[count, views, WIDTH]`. Classes overlap, so that a wrong head shows."""
    mixing = np.random.default_rng(0).normal(size=(WIDTH, WIDTH))
    mean = np.random.default_rng(label).normal(200, 1.5, WIDTH)
    noise = np.random.default_rng([label, seed]).normal(size=(count, views, WIDTH)) @ mixing
    return np.rint(mean + noise).astype(np.int64)


def sums_of(features):
    rows = features.reshape(-1, WIDTH)
    return Sums(len(features), rows.sum(axis=0), rows.T @ rows, np.zeros(0, np.float32))


def statistics_of(by_class, trained=0):
    """The first so many classes are pooled, as at export."""
    sums, views = [sums_of(each) for each in by_class], by_class[0].shape[1]
    pooled = sum((covariance_of(s, views) for s in sums[:trained]), np.zeros((WIDTH, WIDTH)))
    named = [(str(label), each) for label, each in enumerate(sums)]
    covariance = (pooled / max(1, trained)).astype(np.float32)
    return Statistics(
        FeatureLayer("", 1),
        int(views > 1),
        dict(named[:trained]),
        covariance,
        dict(named[trained:]),
    )


@pytest.mark.parametrize("trained", [0, 2])
def test_without_the_correction_it_is_scikit_learns_with_equal_priors(trained):
    by_class = [drawn(label, count) for label, count in enumerate([60, 40, 7, 20])]
    targets = np.repeat(range(4), list(map(len, by_class)))
    theirs = LinearDiscriminantAnalysis("lsqr", SHRINKAGE, np.full(4, 0.25))
    theirs.fit(np.concatenate(by_class)[:, 0].astype(float), targets)
    ours = Discriminant(statistics_of(by_class, trained), corrected=False)
    weight, bias = ours.affine()
    np.testing.assert_allclose(weight, theirs.coef_ - theirs.coef_.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(bias, theirs.intercept_ - theirs.intercept_.mean(), atol=1e-3)
    test = np.concatenate([drawn(label, 100, 1) for label in range(4)])[:, 0]
    np.testing.assert_array_equal(
        (ours.distances(test) + ours.margins).argmin(axis=1), theirs.predict(test)
    )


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
        head = Discriminant(statistics_of(by_class), corrected)
        *_, many, few = head.distances(drawn(4, 100, 2)[:, 0]).mean(axis=0)
        return few / many - 1

    plain, corrected = (np.mean([excess(seed, c) for seed in range(30)]) for c in (False, True))
    assert plain > 0.2 and abs(corrected) < 0.05


def test_a_taught_class_leaves_the_close_calls_to_a_trained_one():
    """Both are of the very same samples, so every call is a tie."""
    by_class, test = [drawn(0, 50), drawn(1, 20), drawn(1, 20)], drawn(1, 100, 1)[:, 0]
    statistics = statistics_of(by_class, 2)
    # Named so that it comes first, and would win a tie.
    head = Discriminant(replace(statistics, taught={"00": statistics.taught["2"]}))
    weight, bias = head.affine()
    labels = list(np.array(head.classes)[(test @ weight.T + bias).argmax(axis=1)])
    assert "00" not in labels and labels.count("1") > 50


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
    statistics, gone = statistics_of(by_class, 1), by_class[2][:windows]
    found = Discriminant(statistics, corrected=False).left_out("2", statistics.taught["2"], gone)

    def scatter(features):
        return np.cov(features.reshape(-1, WIDTH).T, ddof=0) * len(features) / (3 * 8)

    rest = [*by_class[:2], by_class[2][windows:]]
    identity = np.eye(WIDTH) * np.trace(sum(map(scatter, by_class))) / WIDTH
    precision = np.linalg.inv((1 - SHRINKAGE) * sum(map(scatter, rest)) + SHRINKAGE * identity)
    offsets = gone[:, :1] - np.array([each.mean(axis=(0, 1)) for each in rest])
    np.testing.assert_allclose(
        found, np.einsum("nki,ij,nkj->nk", offsets, precision, offsets), 1e-5
    )


def test_sums_are_stored_exactly_and_add_up_in_any_parts(tmp_path):
    by_class = [drawn(label, 9) * 400 for label in range(2)]  # their products pass 32 bits
    save_statistics(statistics_of([by_class[0], by_class[1][:4]], 1), tmp_path / "file")
    later = load_statistics(tmp_path / "file").with_taught({"1": sums_of(by_class[1][4:])})
    heads = (Discriminant(each).affine() for each in (later, statistics_of(by_class, 1)))
    for found, expected in zip(*heads, strict=True):
        np.testing.assert_array_equal(found, expected)
