"""What each method minimises and stores, by value, against `reference.py` and peer libraries."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from tslearn.metrics import soft_dtw

from learners import batch_of, new_learner
from reference import Reference
from staer_datasets import Split
from staer_neuro.learning.learner import learn_task
from staer_neuro.networks.build import estimate_norms, weights_of

SETTINGS = {"width": 3, "steps": 2, "batch_size": 4, "buffer": 8, "init": "plain", "device": "cpu"}
TRACES = {"contracted": 1, "trace": 2, "expanded": 4}


def images(count, seed, frames=1):
    return np.random.default_rng(seed).integers(0, 256 // frames, (count, frames, 1, 5, 5), "u1")


def learner_for(method, **settings):
    return new_learner(**SETTINGS | settings, method=method)


def in_second_task(method, stored, **settings):
    """A method that remembers 8 samples of classes 0 and 1, a batch of 2 and 3, and its draws."""
    learner, rng = learner_for(method, **settings), np.random.default_rng(0)
    learner.begin_task(2)
    memory, draws = learner.method.memory, []
    memory.replace({"samples": images(8, 1), "targets": np.arange(8) % 2, **stored})
    estimate_norms(learner.average, memory["samples"], rng)
    learner.begin_task(4)
    draw = memory.draw
    memory.draw = lambda *given: draws.append(draw(*given)) or draws[-1]
    return learner.method, batch_of(images(4, 2), np.array([2, 3, 3, 2]), rng, 2), draws


def log_loss(logits, targets):
    scores = logits.mean(dim=1)
    return (scores.exp().sum(dim=1).log() - scores[range(len(targets)), targets]).mean()


def assert_same_loss(method, loss, reference, expected):
    """In value, and in its gradient at the head."""
    (loss + expected).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert reference.head.grad.abs().max() > 0.01
    np.testing.assert_allclose(method.network.head.grad, reference.head.grad, atol=1e-5)


@pytest.mark.parametrize("name", ["der", "derpp"])
def test_dark_replay_matches_stored_logits_in_passes_of_its_own(name):
    stored = np.random.default_rng(3).normal(size=(8, 2)).astype(np.float32)
    method, batch, draws = in_second_task(name, {"logits": stored}, der={"alpha": 0.3, "beta": 0.7})
    reference, loss = Reference(method.network), method.loss(batch)

    known = draws[0]["logits"][:, :2]
    wanted = torch.tensor(np.column_stack([known, known.min(axis=1), known.min(axis=1)]))
    expected = log_loss(reference(batch.samples), batch.targets)
    expected += 0.3 * (reference(draws[0]["samples"]).mean(dim=1) - wanted).square().mean()
    if name == "derpp":
        expected += 0.7 * log_loss(reference(draws[1]["samples"]), draws[1]["targets"])
    assert [len(draw["targets"]) for draw in draws] == {"der": [4], "derpp": [4, 4]}[name]
    assert_same_loss(method, loss, reference, expected)


def test_experience_replay_weighs_new_and_replayed_samples_alike():
    method, batch, draws = in_second_task("er", {})
    reference, loss = Reference(method.network), method.loss(batch)
    logits = reference(np.concatenate([batch.samples, draws[0]["samples"]]))
    expected = log_loss(logits, [*batch.targets, *draws[0]["targets"]])
    assert_same_loss(method, loss, reference, expected)


def test_distillation_adds_to_a_methods_gradient_and_leaves_the_previous_network_alone():
    learner = learner_for("sgd", distil=0.7, optimiser="sgd", learning_rate=1)
    samples = images(4, 2)
    list(learn_task(learner, Split.of(images(4, 1), list("abab")), list("ab")))
    learner.begin_task(4)
    learner.method.previous.head.data *= -3  # or the two networks would agree
    teacher, before = learner.method.previous, weights_of(learner.method.previous)
    reference, wanted = Reference(learner.network), Reference(teacher)(samples).detach()
    next(learn_task(learner, Split.of(samples, list("cddc")), list("abcd")))

    logits, shares = reference(samples), (wanted.mean(dim=1) / 2).softmax(dim=1)
    log_shares = (logits.mean(dim=1)[:, :2] / 2).log_softmax(dim=1)
    distilled = 0.7 * 4 * functional.kl_div(log_shares, shares, reduction="batchmean")
    (own,) = torch.autograd.grad(distilled, reference.head, retain_graph=True)
    (log_loss(logits, [2, 3, 3, 2]) + distilled).backward()
    step = reference.head.detach() - learner.network.head.detach()
    assert own.abs().max() > 1e-3
    np.testing.assert_allclose(step, reference.head.grad, atol=1e-5)
    np.testing.assert_equal(weights_of(teacher), before)


def test_our_alignment_pulls_augmented_samples_to_the_previous_traces_of_the_plain_ones():
    settings = {"staer": {"beta": 0, "beta_previous": 0.4, "distance": "stepwise"}}
    method, batch, draws = in_second_task("staer", {}, **settings)
    method.augmented = lambda new, old: 255 - np.concatenate([new.samples, old["samples"]])
    reference, loss = Reference(method.network), method.loss(batch)
    plain = np.concatenate([batch.samples, draws[0]["samples"]])
    logits, wanted = reference(255 - plain), Reference(method.previous)(plain).detach()
    expected = log_loss(logits, [*batch.targets, *draws[0]["targets"]])
    expected += 0.4 * (logits[..., :2] - wanted).square().sum() / 2 / (8 * 2)
    assert_same_loss(method, loss, reference, expected)


def test_icarl_distils_old_classes_and_learns_new_ones():
    method, batch, draws = in_second_task("icarl", {})
    batch.targets[0] = 1  # a new sample of a known class keeps its label
    reference, previous = Reference(method.network), Reference(method.previous)
    loss = method.loss(batch)

    samples = np.concatenate([batch.samples, draws[0]["samples"]])
    wanted = torch.zeros(8, 4)
    wanted[1:, :2] = previous(samples, 2, previous.running)[1:].mean(dim=1).sigmoid().detach()
    assert wanted[1:, :2].std() > 0.01
    wanted[range(4), batch.targets] = 1
    p = reference(samples).mean(dim=1).sigmoid()
    expected = -(wanted * p.log() + (1 - wanted) * (1 - p).log()).mean()
    assert_same_loss(method, loss, reference, expected)


def test_staer_aligns_replayed_traces_on_the_classes_that_they_knew():
    rng = np.random.default_rng(3)
    stored = {name: rng.normal(size=(8, n, 2)).astype(np.float32) for name, n in TRACES.items()}
    weights = {"beta": 0.4, "alpha_contract": 0.3, "alpha_expand": 0.9}
    method, batch, draws = in_second_task("staer", stored, staer=weights)
    loss, (draw,) = method.loss(batch), draws
    logits = Reference(method.network)(np.concatenate([batch.samples, draw["samples"]])).detach()

    def distance(name, count):
        def dtw(x, y):  # tslearn's cost lacks the half
            return soft_dtw(x / 2**0.5, y / 2**0.5)

        pairs = zip(logits[4 : 4 + count, :, :2].numpy(), draw[name][:count, :, :2], strict=True)
        values = [dtw(x, y) - (dtw(x, x) + dtw(y, y)) / 2 for x, y in pairs]
        return np.mean(values) / ((2 + TRACES[name]) / 2)

    total = distance("trace", 4) + 0.3 * distance("contracted", 2) + 0.9 * distance("expanded", 2)
    expected = log_loss(logits, [*batch.targets, *draw["targets"]]) + 0.4 * total / 2.2
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)


def after_one_step(method, frames=1, **settings):
    """A learner, and the reference with the weights that it had before the step."""
    learner = learner_for(method, learning_rate=0.1, **settings)
    learner.begin_task(2)
    reference = Reference(learner.network)
    next(learn_task(learner, Split.of(images(8, 4, frames), list("abababab")), ["a", "b"]))
    return learner, reference


@pytest.mark.parametrize("name", ["der", "derpp"])
def test_stored_logits_are_those_of_the_training_pass(name):
    learner, reference = after_one_step(name)
    memory = learner.method.memory
    expected = reference(memory["samples"]).mean(dim=1).detach()
    assert expected.abs().amax(dim=1).min() > 0
    np.testing.assert_allclose(memory["logits"], expected, atol=1e-6)


@pytest.mark.parametrize("kernel", [{"kernel": "plain"}, {"compiled": False}, {"compiled": True}])
@pytest.mark.parametrize("frames", [1, 4], ids=["images", "recordings"])
def test_stored_traces_have_the_weights_and_statistics_of_the_training_pass(frames, kernel):
    learner, reference = after_one_step("staer", frames, **kernel)
    memory = learner.method.memory
    reference(memory["samples"])
    for name, steps in TRACES.items():
        expected = reference(memory["samples"], steps, reference.measured).detach()
        assert expected.any()
        np.testing.assert_allclose(memory[name], expected, atol=1e-6, err_msg=name)
    # One training pass has moved BN's running statistics, and recording has not.
    for name, (mean, variance) in Reference(learner.network).running.items():
        np.testing.assert_allclose(mean, 0.1 * reference.measured[name][0], atol=1e-6)
        np.testing.assert_allclose(variance, 0.9 + 0.1 * reference.measured[name][1], atol=1e-6)


@pytest.mark.parametrize("init", ["plain", "identity"])
@pytest.mark.parametrize(("name", "field"), [("der", "logits"), ("staer", "trace")])
def test_every_sample_of_the_first_memory_is_stored_with_a_response_of_its_own(name, field, init):
    learner = learner_for(name, init=init, width=8, buffer=24, augment={"shift": 1})
    list(learn_task(learner, Split.of(images(24, 5), list("ab") * 12), ["a", "b"]))
    stored = learner.method.memory[field].reshape(24, -1)
    assert stored.any(axis=1).all() and len(np.unique(stored, axis=0)) == 24
