import numpy as np
import pytest
import torch

from learners import new_learner
from samples import patterns
from staer_neuro.learning.selection.proxy import Proxy, tangent_kernel
from staer_neuro.methods import Batch
from staer_neuro.methods.icarl import herd


def remembered(targets, seed=0, batch=10, **settings):
    learner = new_learner(method="er", width=1, **settings)
    learner.begin_task(max(targets) + 1)
    samples = np.stack([patterns(1, kind, i)[:, None] for i, kind in enumerate(targets)])
    rng = np.random.default_rng(seed)
    for i in range(0, len(targets), batch):
        part = slice(i, i + batch)
        learner.method.remember(Batch(samples[part], np.array(targets[part]), rng, True, 1))
    return learner.method.memory


@pytest.mark.parametrize("order", ["sorted", "reversed", "shuffled"])
def test_a_balanced_memory_keeps_a_rare_class_whole(order):
    targets = np.repeat([0, 1, 2], [2, 100, 100])
    shuffled = np.random.default_rng(0).permutation(targets)
    targets = {"sorted": targets, "reversed": targets[::-1], "shuffled": shuffled}[order]
    memory = remembered(targets.tolist(), buffer=20, selection="balanced")
    assert np.bincount(memory["targets"]).tolist() == [2, 9, 9]


def test_the_reservoir_favours_no_part_of_the_stream():
    targets = np.repeat(range(4), 25).tolist()
    kept = [remembered(targets, seed, buffer=15)["targets"] for seed in range(60)]
    np.testing.assert_allclose(np.bincount(np.concatenate(kept)) / 900, 0.25, atol=0.04)


def test_influence_lets_later_classes_in():
    memory = remembered(np.repeat(range(4), 40).tolist(), buffer=24, selection="influence")
    assert len(memory) == 24 and np.bincount(memory["targets"], minlength=4).min() >= 3
    assert (memory["samples"].mean(axis=(1, 2, 4)).argmax(axis=1) == memory["targets"]).all()


def test_herding_keeps_the_running_mean_near():
    assert herd(np.array([[0.0], [10], [4], [7], [-1]]), 3) == [2, 3, 0]


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 5))
    return tangent_kernel(x @ x.T), rng.permutation(12) % 3, rng.uniform(0.2, 1, 12)


def fitted(kernel, targets, weights):
    return Proxy(kernel, targets, weights, ridge=1e-2, tolerance=1e-11)


def loss(kernel, targets, weights, coefficients):
    logits, wanted = torch.tensor(kernel) @ coefficients, torch.tensor(targets)
    each = torch.nn.functional.cross_entropy(logits, wanted, reduction="none")
    return (torch.tensor(weights) * each).mean()


def derivatives(function, coefficients):
    at = torch.tensor(coefficients)
    gradient = torch.autograd.functional.jacobian(function, at).numpy().ravel()
    return gradient, torch.autograd.functional.hessian(function, at).numpy().reshape(at.numel(), -1)


def dense_response(kernel, targets, weights, coefficients):
    gradient, hessian = derivatives(lambda a: loss(kernel, targets, weights, a), coefficients)
    return np.linalg.solve(hessian + 2e-2 * np.kron(kernel, np.eye(3)), gradient)


def test_influence_is_the_slope_of_refitting(problem):
    kernel, targets, weights = problem

    def after(change):
        return loss(*problem, torch.tensor(fitted(kernel, targets, weights + change).coefficients))

    slopes = [(after(step) - after(-step)).item() / 2e-3 for step in 1e-3 * np.eye(12)]
    np.testing.assert_allclose(fitted(*problem).influence(), slopes, rtol=1e-3, atol=1e-7)


def test_conjugate_gradients_agree_with_a_dense_solve(problem):
    proxy = fitted(*problem)
    ours = proxy.solve(proxy.weights[:, None] * proxy.errors / 12, tolerance=1e-11)
    np.testing.assert_allclose(
        ours.ravel(), dense_response(*problem, proxy.coefficients), atol=1e-7
    )


def test_the_second_order_term_and_its_gradient(problem):
    (kernel, targets, weights), proxy = problem, fitted(*problem)
    kept = np.r_[0.0, 0, np.ones(10)]
    gradient, hessian = derivatives(
        lambda a: loss(kernel, targets, kept - weights, a), proxy.coefficients
    )
    expected = gradient - 0.5 * hessian @ dense_response(*problem, proxy.coefficients)
    value, slopes = proxy.second_order(kept, 0.5)
    assert value == pytest.approx(np.linalg.norm(expected))
    differences = [
        (proxy.second_order(kept + step, 0.5)[0] - proxy.second_order(kept - step, 0.5)[0]) / 2e-6
        for step in 1e-6 * np.eye(12)
    ]
    np.testing.assert_allclose(slopes, differences, atol=1e-8)
