import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch.nn import functional

from learners import batch_of, new_learner
from samples import patterns
from staer_neuro.learning.influence import Proxy, resnet_kernel, tangent_kernel
from staer_neuro.methods.icarl import herd


def remembered(targets, seed=0, batch=10, **settings):
    learner = new_learner(method="er", width=1, **settings)
    learner.begin_task(max(targets) + 1)
    samples = np.stack([patterns(1, kind, i)[:, None] for i, kind in enumerate(targets)])
    rng = np.random.default_rng(seed)
    for i in range(0, len(targets), batch):
        part = slice(i, i + batch)
        learner.method.remember(batch_of(samples[part], np.array(targets[part]), rng, 1))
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
    each = functional.cross_entropy(logits, wanted, reduction="none")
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


@pytest.mark.parametrize("kernel", ["dense", "resnet"])
def test_influence_ranks_samples_as_leaving_each_out_does(kernel):
    digits, count, ridge = load_digits(), 60, 1e-3
    samples = np.float32(digits.images[:count, None] - 5) / 6
    flat, targets = samples.reshape(count, -1).astype(float), digits.target[:count]
    pairs = tangent_kernel(flat @ flat.T) if kernel == "dense" else resnet_kernel(samples, samples)
    # On features with these products, scikit-learn's model is the proxy.
    features = np.linalg.cholesky(pairs)

    def loss_without(left_out):
        model = LogisticRegression(C=1 / (2 * ridge * count), fit_intercept=False, tol=1e-9)
        model.fit(features, targets, np.arange(count) != left_out)
        return log_loss(targets, model.predict_proba(features))

    rises = np.array([loss_without(i) for i in range(count)]) - loss_without(None)
    estimate = Proxy(pairs, targets, np.ones(count), ridge).influence()
    assert spearmanr(-estimate, rises).statistic >= 0.9


def tangents_of_a_finite_resnet(samples, width):
    weights = []

    def drawn(*shape):
        weights.append(torch.randn(shape, requires_grad=True))
        return weights[-1] / weights[-1][0].numel() ** 0.5

    def conv(x, stride=1):
        before = [int(stride == 1 or side % 2) for side in x.shape[2:]]
        padded = functional.pad(x, (before[1], 1, before[0], 1))
        return functional.conv2d(padded, drawn(width, x.shape[1], 3, 3), stride=stride)

    x = conv(torch.tensor(samples))
    for stride in (1, 2, 2, 2):
        x = conv(conv(x.relu(), stride).relu()) + conv(x, stride)
        x = conv(conv(x.relu()).relu()) + x
    outputs = x.flatten(1) @ drawn(1, x[0].numel()).T
    each = [torch.autograd.grad(output, weights, retain_graph=True) for output in outputs]
    gradients = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in each])
    return (gradients @ gradients.T + 0.05**2).numpy()


def test_the_resnet_kernel_is_what_wide_resnets_average_to():
    torch.manual_seed(0)
    one, other = np.random.default_rng(0).normal(size=(2, 3, 10, 7)).astype("f4")
    samples = np.stack([one, one + other, -one])
    found = np.mean([tangents_of_a_finite_resnet(samples, 48) for _ in range(40)], axis=0)
    np.testing.assert_allclose(resnet_kernel(samples, samples), found / 10, rtol=0.15)


@pytest.mark.parametrize("kernel", ["dense", "resnet"])
def test_what_influence_keeps_between_steps_is_what_it_would_work_out_anew(kernel):
    def method():
        settings = {"buffer": 21, "selection": "influence", "influence.kernel": kernel}
        (learner := new_learner(method="er", width=1, **settings)).begin_task(3)
        return learner.method

    def offer(method, seed):
        rng = np.random.default_rng(seed)
        samples = rng.integers(0, 9, (9, 4, 2, 7, 5), "u1")
        method.remember(batch_of(samples, np.arange(9) % 3, rng, 1))

    unbroken, resumed = method(), method()
    for seed in range(5):
        offer(unbroken, seed)
    unbroken.memory["samples"][3] += 1  # as GMED does
    resumed.memory.restore(unbroken.memory.state())
    for each in (unbroken, resumed):
        offer(each, 5)
    np.testing.assert_array_equal(unbroken.select._pairs, resumed.select._pairs)
