import numpy as np
import pytest
import torch

from staer_neuro.methods.staer import temporal_alignment
from staer_neuro.networks.kernels.softdtw import align, divergence, soft_dtw
from staer_neuro.recipe import StaerSettings


def trace(rows):
    return torch.tensor([rows], dtype=torch.float64)


X = trace([[1, 0], [0, 2]])
Y1, Y2, Y4 = trace([[0.5, 1]]), trace([[0, 1], [1, 1]]), trace([[0, 0], [1, 0], [1, 1], [0, 3]])


@pytest.mark.parametrize(
    ("gamma", "y", "value", "diverged"),
    [
        (1, Y1, 1.25, 1.32600419),
        (1, Y2, 1.20562323, 1.67881581),
        (1, Y4, 0.76405192, 1.82560889),
        (0.1, Y4, 1.49932396, 1.50066697),
    ],
)
def test_reference_values(gamma, y, value, diverged):
    assert soft_dtw(X, y, gamma).item() == pytest.approx(value, abs=1e-7)
    assert divergence(X, y, gamma).item() == pytest.approx(diverged, abs=1e-7)


def test_reference_loss_and_gradient():
    loss = temporal_alignment(X, Y1, Y2, Y4, settings=StaerSettings())
    assert loss.item() == pytest.approx(0.79283872, abs=1e-7)
    x = X.clone().requires_grad_()
    divergence(x, Y4).backward()
    expected = [[0.93271836, -0.52717647], [-0.49814057, -0.51498433]]
    np.testing.assert_allclose(x.grad[0], expected, atol=1e-7)


def test_the_stepwise_distance_compares_each_step_with_the_same_moment_of_the_stored_trace():
    # Stretched to two steps, Y1 is [[.5, 1], [.5, 1]] and Y4 is [[.5, 0], [.5, 2]].
    contracted, same, expanded = (1.25 + 1.25) / 4, (2 + 2) / 4, (0.25 + 0.25) / 4
    settings = StaerSettings(distance="stepwise", alpha_contract=1, alpha_expand=2)
    loss = temporal_alignment(X, Y1, Y2, Y4, settings=settings)
    assert loss.item() == pytest.approx((same + contracted + 2 * expanded) / 4)


def test_soft_dtw_forgives_a_delay_that_the_stepwise_distance_punishes():
    early, late = (trace([[5.0 * (step == at)] for step in range(8)]) for at in (2, 5))
    warped, stepwise = (
        temporal_alignment(early, late, late, late, settings=StaerSettings(distance=distance))
        for distance in ("soft-dtw", "stepwise")
    )
    assert warped < stepwise / 5


def test_classes_that_came_after_a_trace_are_left_out():
    def widened(y, value):
        return torch.nn.functional.pad(y, (0, 1), value=value)

    stored = (widened(y, torch.nan) for y in (Y1, Y2, Y4))
    loss = temporal_alignment(widened(X, 9.0), *stored, settings=StaerSettings())
    assert loss.item() == pytest.approx(0.79283872, abs=1e-7)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (1, 4), (3, 2), (4, 8)])
def test_gradcheck(rows, columns):
    rng = np.random.default_rng(rows)
    x, y = (torch.tensor(rng.normal(size=(2, n, 3)), requires_grad=True) for n in (rows, columns))
    assert torch.autograd.gradcheck(lambda a, b: divergence(a, b, 0.7), (x, y))


def test_agrees_with_tslearn():
    from tslearn.metrics import soft_dtw as peer

    rng = np.random.default_rng(0)
    for _ in range(20):
        x, y = (rng.normal(size=(rng.integers(1, 9), 4)) for _ in range(2))
        gamma = rng.uniform(0.05, 3)
        ours = soft_dtw(torch.tensor(x[None]), torch.tensor(y[None]), gamma).item()
        assert ours == pytest.approx(peer(x / np.sqrt(2), y / np.sqrt(2), gamma))


@pytest.mark.parametrize("spread", [0.1, 1, 10])
def test_long_traces_are_aligned_in_c_as_tslearn_aligns_them(spread):
    from tslearn.metrics import soft_dtw_alignment as peer

    rng = np.random.default_rng(0)
    x, y = (rng.normal(0, spread, (19, steps, 5)).astype(np.float32) for steps in (20, 40))
    values, matches = align(x, y, 0.7)
    assert matches.dtype == np.float32  # numpy's form gives float64
    for pair in (0, 15, 18):
        expected, value = peer(*(each[pair].astype(float) / np.sqrt(2) for each in (x, y)), 0.7)
        assert values[pair] == pytest.approx(value, rel=1e-5)
        np.testing.assert_allclose(matches[pair], expected, atol=1e-3)
    np.testing.assert_allclose(soft_dtw(torch.tensor(x), torch.tensor(y), 0.7), values, rtol=1e-6)
