"""The compensated head: class statistics of all the data, which follow the network's drift."""

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from learners import new_learner
from samples import patterns
from staer_datasets import Split
from staer_neuro.learning.drift import ClassStatistics
from staer_neuro.learning.heads import balanced_head
from staer_neuro.learning.learner import learn_task
from staer_neuro.networks.build import latents_of
from staer_neuro.recipe import Recipe, Resolved

CENTRES = np.random.default_rng(0).normal(size=(4, 5))


def drawn(counts, seed):
    targets = np.repeat(np.arange(len(counts)), counts)
    return CENTRES[targets] + np.random.default_rng(seed).normal(size=(len(targets), 5)), targets


def test_statistics_joined_task_by_task_are_those_of_all_the_samples():
    first, second = drawn([30, 10], 1), drawn([0, 25, 5, 40], 2)  # class 1 comes again
    joined = ClassStatistics.of(*first, 2).joined(ClassStatistics.of(*second, 4))
    peer = LinearDiscriminantAnalysis("lsqr").fit(*map(np.concatenate, zip(first, second)))  # noqa: B905
    assert joined.counts.tolist() == [30, 35, 5, 40]
    np.testing.assert_allclose(joined.means, peer.means_)
    np.testing.assert_allclose(joined.covariance, peer.covariance_)


def test_statistics_follow_an_affine_drift_that_is_seen_only_on_other_classes():
    turn = np.eye(5) + np.random.default_rng(3).normal(0, 0.3, (5, 5))
    (old, targets), (shown, _) = drawn([200, 200], 4), drawn([0, 0, 300, 300], 5)
    stale, true = (ClassStatistics.of(each, targets, 2) for each in (old, old @ turn + 2))
    followed = stale.drifted(shown, shown @ turn + 2, targets[:0])
    for name in ("means", "covariance"):
        error, drift = (np.abs(getattr(s, name) - getattr(true, name)) for s in (followed, stale))
        assert error.max() < drift.max() / 10


def test_a_class_follows_a_third_of_what_only_its_stored_samples_show():
    (old, targets), (shown, _) = drawn([200, 200], 4), drawn([0, 0, 3000, 3000], 5)
    before = np.concatenate([shown, old[:3], old[-3:]])
    after = before.copy()
    after[-3:] += 1
    known = ClassStatistics.of(old, targets, 2)
    moved = known.drifted(before, after, np.repeat([0, 1], 3)).means - known.means
    np.testing.assert_allclose(moved, [[0] * 5, [1 / 3] * 5], atol=0.02)


def task_of(*kinds):
    samples = np.concatenate([patterns(210, kind, shape=(1, 1, 8, 8)) for kind in kinds])
    return Split.of(samples, np.repeat(kinds, 210).astype(str))


def learnt(*heads, buffer=8, **more):
    """A learner after one task of two classes for each head."""
    settings = {"network": "convnet", "width": 2, "ann": True, "batch_size": 30, "average": 0}
    settings |= {"learning_rate": 0.02, **more}
    learner = new_learner(**settings, method="er", buffer=buffer, selection="balanced")
    for task, head in enumerate(heads):
        learner.recipe = learner.method.recipe = Resolved.of(Recipe.load(learner.recipe, head=head))
        list(learn_task(learner, task_of(2 * task, 2 * task + 1), list("012345"[: 2 * task + 2])))
    return learner


def means_on(learner, split):
    latents = latents_of(learner.average, split.read()).mean(axis=1)
    return np.array([latents[split.labels == label].mean(axis=0) for label in split.classes])


def test_the_means_of_old_classes_follow_the_network_through_a_task():
    first, second = learnt("compensated"), learnt("compensated", "compensated")
    stale, true = first.method.statistics.means, means_on(second, task_of(0, 1, 2, 3))
    np.testing.assert_allclose(stale, means_on(first, task_of(0, 1)), atol=1e-5)
    means = second.method.statistics.means
    np.testing.assert_allclose(means[2:], true[2:], atol=1e-5)
    assert np.abs(means[:2] - true[:2]).mean() < np.abs(stale - true[:2]).mean() / 2


def test_the_head_knows_a_class_that_has_no_sample_in_the_memory():
    learner = learnt("compensated", "compensated", buffer=2, freeze=3)
    test = task_of(0, 1, 2, 3)
    absent = set(range(4)) - set(learner.method.memory["targets"])
    logits = latents_of(learner.average, test.read()).mean(axis=1) @ learner.readout["head"].T
    hits = logits.argmax(axis=1) == test.targets(list("0123"))
    assert min(hits[test.labels == str(target)].mean() for target in absent) > 0.9


def test_after_a_task_with_another_head_the_statistics_start_again_from_the_memory():
    assert learnt("compensated", "balanced").method.statistics is None
    learner = learnt("compensated", "balanced", "compensated", buffer=60)
    means, true = learner.method.statistics.means, means_on(learner, task_of(*range(6)))
    assert np.abs(means - true).mean() < np.abs(true - true.mean(axis=0)).mean() / 3


def test_a_small_task_gets_the_balanced_head_and_the_statistics_are_kept_up_for_later():
    learner = learnt("compensated", buffer=40)
    list(learn_task(learner, task_of(2).limit(10), list("012")))
    memory, rng = learner.method.memory, np.random.default_rng(0)
    expected = balanced_head(learner.average, memory, learner.recipe.augment, rng)
    np.testing.assert_allclose(learner.readout["head"], expected, atol=1e-4)
    assert learner.method.statistics.counts.tolist() == [210, 210, 10]
