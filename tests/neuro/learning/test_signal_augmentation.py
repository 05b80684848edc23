import numpy as np
import pytest
import torch

from learners import new_learner
from staer_frontend import MelBank
from staer_neuro.learning.augment import augment
from staer_neuro.recipe import ResolvedAugmentation


def augmented(frames, signal, **settings):
    """500 draws for one sample `[steps, features]`, as `[500, steps, features]`."""
    samples = np.tile(np.asarray(frames, np.uint8)[None, ..., None, None], (500, 1, 1, 1, 1))
    settings = ResolvedAugmentation(signal=signal, **settings)
    return augment(samples, settings, np.random.default_rng(0))[..., 0, 0].astype(int)


@pytest.mark.parametrize("signal", ["sound", "sensor", "spikes"])
def test_with_every_amount_at_zero_nothing_changes(signal):
    frames = np.random.default_rng(0).integers(256, size=(9, 4))
    assert (augmented(frames, signal) == frames).all()


def test_a_shift_moves_the_signal_in_time_and_repeats_its_ends():
    pulse = np.full((21, 1), 50)
    pulse[10] = 250
    moved = augmented(pulse, "sound", shift=3)[..., 0]
    assert set(moved.argmax(axis=1)) == set(range(7, 14)) and moved.min() == 50


def test_a_stretch_keeps_a_movements_start_and_changes_its_speed():
    slopes = augmented(10 * np.arange(20)[:, None], "sensor", stretch=np.log(2))[:, [0, 5], 0] / 50
    assert not slopes[:, 0].any()
    assert (slopes[:, 1].min(), slopes[:, 1].max()) == pytest.approx((0.5, 2), abs=0.03)


def test_a_sounds_gain_is_what_the_front_end_gives_for_a_louder_sound():
    noise = np.random.default_rng(0).normal(0, 300, (3200, 1))
    quiet, loud = (MelBank().frames((gain * noise).astype(np.int16)) for gain in (1, 10))
    loudest = augmented(quiet, "sound", gain=20).max(axis=0)
    assert abs(loudest - loud).max() <= 1


def test_noise_fills_a_sounds_pauses_and_leaves_its_loud_parts():
    noisy = augmented([[0], [200]], "sound", noise=100)
    assert (noisy[:, 1] == 200).all() and 45 < noisy[:, 0].mean() < 55


def test_a_sensors_gain_scales_each_channel_about_its_mean():
    scaled = augmented([[128, 148, 148]], "sensor", gain=12)[:, 0] - 128
    assert not scaled[:, 0].any() and (scaled[:, 1] != scaled[:, 2]).mean() > 0.8
    assert 5 <= scaled[:, 1].min() < 8 and 60 < scaled[:, 1].max() <= 80


def test_single_spikes_survive_a_shift_on_average():
    spike = np.zeros((9, 1))
    spike[4] = 1
    assert augmented(spike, "spikes", shift=2).sum(axis=1).mean() == pytest.approx(1, abs=0.1)


def test_a_mask_blanks_neighbouring_bands_for_the_whole_sound():
    frames = np.tile([0, 200], (3, 8))
    blanked = augmented(frames, "sound", mask=4) != frames
    assert (blanked == blanked[:, :1]).all() and set(blanked[:, 0].sum(axis=1)) == set(range(5))
    assert np.abs(np.diff(blanked[:, 0].astype(int))).sum(axis=1).max() == 2


def test_label_smoothing_spreads_a_share_of_the_label_over_all_classes():
    logits = torch.tensor([[[0.8, 0.2]]]).log()
    loss = new_learner(label_smoothing=0.1).method.cross_entropy(logits, np.array([0]))
    assert loss.item() == pytest.approx(-0.95 * np.log(0.8) - 0.05 * np.log(0.2))
