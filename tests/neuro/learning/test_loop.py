"""The training loop's protocol, seen from inside a method."""

import numpy as np
import pytest
import torch

from learners import batch_of, new_learner
from staer_datasets import Split
from staer_neuro.learning.augment import augment
from staer_neuro.learning.learner import learn_task
from staer_neuro.recipe import ResolvedAugmentation

NUMBERED = Split.of(np.arange(12, dtype="u1").repeat(16).reshape(12, 1, 1, 4, 4), list("ab") * 6)


def watched(**settings):
    """What was seen at each step of two tasks."""
    settings |= {"method": "er", "width": 2, "epochs": 3, "batch_size": 4, "device": "cpu"}
    learner, steps = new_learner(**settings), []
    loss = learner.method.loss

    def noting(batch):
        steps.append(
            {
                "samples": batch.samples[:, 0, 0, 0, 0].tolist(),
                "targets": batch.targets.tolist(),
                "rate": learner.optimiser.param_groups[0]["lr"],
                "remembered": len(learner.method.memory),
                "has_moments": bool(learner.optimiser.state),
                "has_gradient": learner.network.head.grad is not None,
            }
        )
        return loss(batch)

    learner.method.loss = noting
    list(learn_task(learner, NUMBERED, ["a", "b"]))
    list(learn_task(learner, NUMBERED, ["a", "b"]))
    return {key: [step[key] for step in steps] for key in steps[0]}


def test_each_task_gets_a_new_optimiser_with_torchs_cosine_schedule_by_epoch():
    peer = torch.optim.SGD([torch.zeros(1)], lr=0.02)
    schedule, rates = torch.optim.lr_scheduler.CosineAnnealingLR(peer, T_max=3), []
    for _ in range(3):
        rates += 3 * schedule.get_last_lr()
        peer.step()
        schedule.step()
    steps = watched(learning_rate=0.02)
    assert steps["rate"] == pytest.approx(2 * rates)
    assert steps["has_moments"] == 2 * [False, *[True] * 8] and not any(steps["has_gradient"])
    assert set(watched(learning_rate=0.02, schedule="constant")["rate"]) == {0.02}


def test_each_epoch_shows_every_sample_once_with_its_label_in_a_new_order():
    steps = watched()
    epochs = np.reshape(steps["samples"], (6, 12))
    assert (np.sort(epochs) == np.arange(12)).all() and len(np.unique(epochs, axis=0)) == 6
    assert (np.reshape(steps["targets"], (6, 12)) == epochs % 2).all()


@pytest.mark.parametrize(("admit", "first"), [("last-epoch", 7), ("every-epoch", 1)])
def test_samples_enter_the_memory_in_the_epochs_asked_for(admit, first):
    assert watched(admit=admit)["remembered"][: first + 2] == [*[0] * first, 4, 8]


def test_images_are_shifted_turned_and_zoomed_as_far_as_asked():
    image = np.zeros((300, 1, 1, 31, 41), np.uint8)
    image[..., 14:17, 29:32] = 255  # ten pixels to the right of the centre

    def spots(**settings):
        moved = augment(image, ResolvedAugmentation(**settings), np.random.default_rng(0))[:, 0, 0]
        places = np.add.outer(1j * np.arange(-15, 16), np.arange(-20, 21))
        return (moved * places).sum(axis=(1, 2)) / moved.sum(axis=(1, 2))

    assert set(spots(shift=1).round(2)) == {10 + x + 1j * y for x in (-1, 0, 1) for y in (-1, 0, 1)}
    turned, zoomed = spots(rotate=30), spots(zoom=0.2)
    assert np.abs(turned) == pytest.approx(10, abs=0.1)
    assert np.sort(np.angle(turned, deg=True))[[0, -1]] == pytest.approx([-30, 30], abs=1)
    assert np.sort(np.abs(zoomed))[[0, -1]] == pytest.approx([10 / 1.2, 10 / 0.8], abs=0.2)


@pytest.mark.parametrize(("replayed", "views"), [(None, 18), ("flip", 2), ("none", 1)])
def test_replayed_samples_can_be_spared_augmentation(replayed, views):
    settings = {"shift": 1, "flip": True, "replayed": replayed}
    method = new_learner(method="er", width=1, augment=settings).method
    samples = np.tile(np.arange(64, dtype=np.uint8).reshape(8, 8), (300, 1, 1, 1, 1))
    batch = batch_of(samples, np.zeros(300, int), np.random.default_rng(0), 1)
    new, old = np.split(method.augmented(batch, {"samples": samples}), 2)
    method.network = lambda shown: shown
    apart = method.respond_apart(batch, {"samples": samples})
    assert [len(np.unique(part, axis=0)) for part in (new, old, apart)] == [18, views, views]
